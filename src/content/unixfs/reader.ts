import { murmur364 } from '@multiformats/murmur3'
import { count } from '../../runtime/words.js'
import type { BlockId, Link } from './block.js'
import { inlineBytes, isInline } from './hashes.js'
import {
  at,
  BadContentError,
  badContent,
  type DirectoryNode,
  type FileNode,
  isRaw,
  readNode,
  type UnixFsNode,
} from './read-node.js'

// Reads UnixFS that may be hostile. Each function throws a `BadContentError` for what it refuses.

export const MOST_PIECES = 4_000_000
/** Of the pieces so small that a whole file of them would be past `MOST_PIECES`. */
const MOST_TINY_PIECES = 4_096
const NAME_HASH_BITS = 64
const MOST_PIECES_AHEAD = 64

/** Any source of nodes. `path` is what the node belongs to, for errors. */
export type LoadNode = (link: Link, path: string) => Promise<UnixFsNode>

/** A block of a file, and the range of the file that it and those below it make up. */
export interface Piece {
  link: Link
  offset: number
  size: number
  /** Shared by all the pieces below a file's first block. */
  counts?: { fileBytes: number; pieces: number; tinyPieces: number }
}

/** @param read Gives a block that has been checked against its hash. */
export function nodesFrom(read: (link: Link, path: string) => Promise<Uint8Array>): LoadNode {
  return async (link, path) => {
    const block = isInline(link.id) ? inlineBytes(link.id) : await read(link, path)
    return at(path, () => readNode(link, block))
  }
}

/** What `names` lead to from `root`. It follows no symbolic link. */
export async function findPath(
  load: LoadNode,
  root: Link,
  names: readonly string[],
): Promise<Link | undefined> {
  let link: Link | undefined = root
  for (const [index, name] of names.entries()) {
    link &&= await findEntry(load, link, name, names.slice(0, index).join('/'))
  }
  return link
}

/** As `findPath`, but it throws if `names` lead nowhere, and names a symbolic link on the way. */
export async function requirePath(
  load: LoadNode,
  root: Link,
  names: readonly string[],
): Promise<Link> {
  const wanted = names.join('/')
  const loadFolder: LoadNode = async (link, path) => {
    const node = await load(link, path)
    if (node.type !== 'symlink' || path === '') return node
    throw new BadContentError(
      `Cannot reach "${wanted}": "${path}" is a symbolic link, which is not followed`,
    )
  }
  const link = await findPath(loadFolder, root, names)
  if (link === undefined) throw new BadContentError(`The content has no "${wanted}"`)
  return link
}

/** In a sharded folder, each level takes its slot from the next bits of the name's hash. */
async function findEntry(load: LoadNode, folder: Link, name: string, path: string) {
  const hash = Buffer.from(await murmur364.encode(Buffer.from(name))).readBigUInt64BE()
  let link: Link | undefined = folder
  for (let bitsLeft = NAME_HASH_BITS; link !== undefined && !isRaw(link) && bitsLeft >= 0; ) {
    const node = await load(link, path)
    if (node.type !== 'directory') break
    const entry = node.entries.find((each) => each.name === name)
    if (entry !== undefined || node.fanout === undefined) return entry?.link
    bitsLeft -= Math.log2(node.fanout)
    const slot = Number((hash >> BigInt(bitsLeft)) % BigInt(node.fanout))
    link = node.shards.find((each) => each.slot === slot)?.link
  }
  return undefined
}

/**
 * Gives `onShard` a folder's first node at once, and each further shard as it comes, with its id.
 * A shard that is not `isWanted` is passed over, with those below it.
 */
export function readDirectory(
  load: LoadNode,
  top: DirectoryNode,
  path: string,
  onShard: (shard: DirectoryNode, id?: BlockId) => void,
  isWanted: (id: BlockId) => boolean = () => true,
): Promise<unknown> {
  const seen = new Set<string>()
  const readBelow = (node: DirectoryNode, level: number, id?: BlockId): Promise<unknown> => {
    if (level > NAME_HASH_BITS) throw badContent(path, 'its shards are nested too deep')
    onShard(node, id)
    const shards = node.shards.map(async ({ link }) => {
      // A name has one place, so no folder has this. A few such blocks unfold into billions.
      if (seen.has(link.id)) throw badContent(path, 'it has the same shard twice')
      seen.add(link.id)
      if (!isWanted(link.id)) return
      const shard = isRaw(link) ? undefined : await load(link, path)
      if (shard?.type !== 'directory' || shard.fanout === undefined)
        throw badContent(path, 'a shard of the folder is no shard')
      return readBelow(shard, level + 1, link.id)
    })
    return Promise.all(shards)
  }
  return readBelow(top, 0)
}

export interface ReadAhead {
  bytes: number
  /** Told once of each block that will soon be loaded, in order. */
  expect(link: Link, path: string): void
}

/** The bytes of a file from `start` up to `end`, in order. It loads only the nodes that they need. */
export async function* readRange(
  load: LoadNode,
  file: FileNode,
  path: string,
  { start = 0, end = file.size, ahead }: { start?: number; end?: number; ahead?: ReadAhead } = {},
): AsyncGenerator<Uint8Array> {
  if (start < Math.min(end, file.data.length)) yield file.data.subarray(start, end)

  function* neededBelow(node: FileNode, parent: Parameters<typeof piecesBelow>[1]) {
    const expected: Piece[] = []
    for (const piece of piecesBelow(node, parent)) {
      if (piece.offset >= end) break
      if (piece.offset + piece.size <= start || piece.size === 0) continue
      const isTooFar = (first: Piece): boolean => piece.offset - first.offset >= (ahead?.bytes ?? 0)
      while (expected.length >= MOST_PIECES_AHEAD || (expected[0] && isTooFar(expected[0])))
        yield expected.shift() as Piece
      expected.push(piece)
      ahead?.expect(piece.link, path)
    }
    yield* expected
  }

  const pieces = new PieceStack(neededBelow(file, { offset: 0 }), neededBelow)
  for (const piece of pieces) {
    const { link, offset, size } = piece
    const node = fitting(await load(link, path), size, path)
    const data = node.data.subarray(Math.max(0, start - offset), end - offset)
    if (data.length > 0) yield data
    pieces.enter(node, piece)
  }
}

/** The node of a piece, if it is as its parent says. So no block can reach past its own range. */
export function fitting(node: UnixFsNode, size: number | undefined, path: string): FileNode {
  if (node.type !== 'file') throw badContent(path, 'a part of the file is no file')
  if (size === undefined || node.size === size) return node
  throw badContent(path, `a part of the file has ${node.size} bytes, not the ${size} stated`)
}

export function* piecesBelow(
  node: FileNode,
  parent: Pick<Piece, 'offset' | 'counts'>,
): Generator<Piece> {
  const { counts = { fileBytes: node.size, pieces: 0, tinyPieces: 0 } } = parent
  let offset = parent.offset + node.data.length
  for (const { link, size } of node.parts) {
    // A few blocks that repeat each other can make millions of pieces, which shows in their size.
    if (size * MOST_PIECES <= counts.fileBytes) counts.tinyPieces++
    if (++counts.pieces > MOST_PIECES || counts.tinyPieces > MOST_TINY_PIECES) throw tooManyPieces()
    yield { link, offset, size, counts }
    offset += size
  }
}

/** Gives pieces in the order of their bytes, with those below each one that is entered. */
export class PieceStack {
  readonly #lists: Iterator<Piece>[]
  readonly #below: typeof piecesBelow

  constructor(first: Iterator<Piece>, below = piecesBelow) {
    this.#lists = [first]
    this.#below = below
  }

  enter(node: FileNode, piece: Piece): void {
    this.#lists.push(this.#below(node, piece))
  }

  *[Symbol.iterator](): Generator<Piece> {
    for (let list = this.#lists.at(-1); list; list = this.#lists.at(-1)) {
      const { done, value } = list.next()
      if (done) this.#lists.pop()
      else yield value
    }
  }
}

export const tooManyPieces = (): BadContentError =>
  badContent('', `its files have more than ${count(MOST_PIECES)} blocks`)
