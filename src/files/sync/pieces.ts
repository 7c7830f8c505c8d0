import * as dagPb from '@ipld/dag-pb'
import { UnixFS } from 'ipfs-unixfs'
import { LARGEST_MESSAGE_BYTES } from '../../content/bitswap/messages.js'
import type { Link } from '../../content/unixfs/block.js'
import { isBlock } from '../../content/unixfs/hashes.js'
import { type FileNode, isRaw, readNode } from '../../content/unixfs/read-node.js'
import { count } from '../../runtime/words.js'
import { breathe, readAt } from '../io/disk.js'
import type { BlockIndex, HeldFile } from './holdings.js'
import { badContent, type Job, withBlock } from './job.js'

export const MOST_PIECES = 4_000_000

/** A block of a file, and the range of the file that it and those below it make up. */
export interface Piece {
  link: Link
  offset: number
  size: number
}

export const tooManyPieces = (): Error =>
  badContent('', `its files have more than ${count(MOST_PIECES)} blocks`)

export function* piecesBelow(node: FileNode, start: number): Generator<Piece> {
  let offset = start + node.data.length
  for (const { link, size } of node.parts) {
    yield { link, offset, size }
    offset += size
  }
}

/**
 * Goes through the blocks of a file on disk, as far as its nodes are known.
 *
 * @param visit Gets each block with the length of its own data, or undefined for a node that is
 * unknown or does not fit. Returning false ends the visit.
 * @param learn May make an unknown node known.
 */
async function visitPieces(
  { holdings, signal }: Pick<Job, 'holdings' | 'signal'>,
  file: Piece,
  visit: (piece: Piece, length: number | undefined) => boolean,
  learn?: (piece: Piece) => Promise<void>,
): Promise<boolean> {
  const lists: Iterator<Piece>[] = [[file].values()]
  for (let visited = 0; lists.length > 0; visited++) {
    if (visited > 2 * MOST_PIECES) throw tooManyPieces()
    await breathe(signal)
    const { done, value: piece } = lists[lists.length - 1].next()
    if (done) {
      lists.pop()
    } else if (isRaw(piece.link)) {
      if (!visit(piece, piece.size)) return false
    } else {
      const node =
        holdings.node(piece.link) ?? (await learn?.(piece).then(() => holdings.node(piece.link)))
      const fits = node?.type === 'file' && node.size === piece.size
      if (!visit(piece, fits ? node.data.length : undefined)) return false
      if (fits) lists.push(piecesBelow(node, piece.offset))
    }
  }
  return true
}

/** Adds the blocks that `file` holds of `link` to `index`. Unless it `isTrusted`, each is checked. */
export async function indexFile(
  job: Pick<Job, 'holdings' | 'signal'>,
  index: BlockIndex,
  found: { file: HeldFile; link: Link; sizeOnDisk: number; isTrusted: boolean },
): Promise<void> {
  const { file, link, sizeOnDisk, isTrusted } = found
  const root = isRaw(link) ? undefined : job.holdings.node(link)
  const size = root?.type === 'file' ? root.size : sizeOnDisk
  await visitPieces(job, { link, offset: 0, size }, ({ link, offset }, length) => {
    if (length === undefined) return true
    const place = { file, offset, length, isFramed: !isRaw(link) }
    if (place.isFramed && length === 0) index.set(link.id, null)
    else if (isTrusted || job.holdings.isAt(link.id, place)) index.set(link.id, place)
    return true
  })
}

/** Whether the file at `path` has the content of `file`. With `mayFetch`, unknown nodes are fetched. */
export function hasContent(
  job: Job,
  path: string,
  file: Piece,
  mayFetch?: { path: string },
): Promise<boolean> {
  const { holdings } = job
  const isThere = ({ link, offset }: Piece, length: number | undefined): boolean =>
    length !== undefined &&
    ((length === 0 && !isRaw(link)) ||
      holdings.isAt(link.id, { file: { path }, offset, length, isFramed: !isRaw(link) }))
  const learn = async (piece: Piece): Promise<void> => {
    const { link } = piece
    const use = (block: Uint8Array): void => holdings.keepNode(link, block, readNode(link, block))
    const guessed = guessLeaf(path, piece)
    if (guessed) use(guessed)
    else if (mayFetch) await withBlock(job, { link, path: mayFetch.path, use })
  }
  return visitPieces(job, file, isThere, learn)
}

/** A DAG-PB leaf is nearly always its data in one of two wrappings, so it need not be fetched. */
function guessLeaf(path: string, { link, offset, size }: Piece): Uint8Array | undefined {
  if (size > LARGEST_MESSAGE_BYTES) return undefined
  const data = new Uint8Array(size)
  if (!readAt(path, offset, data)) return undefined
  for (const type of ['file', 'raw'] as const) {
    const block = dagPb.encode({ Data: new UnixFS({ type, data }).marshal(), Links: [] })
    if (isBlock(link.id, block)) return block
  }
  return undefined
}
