import { posix } from 'node:path'
import * as dagPb from '@ipld/dag-pb'
import { UnixFS } from 'ipfs-unixfs'
import { LARGEST_MESSAGE_BYTES } from '../../content/bitswap/messages.js'
import type { Link } from '../../content/unixfs/block.js'
import { isBlock } from '../../content/unixfs/hashes.js'
import { BadContentError, isRaw } from '../../content/unixfs/read-node.js'
import { type Piece, PieceStack } from '../../content/unixfs/reader.js'
import { readAt, statOf } from '../io/disk.js'
import { stampOf } from '../io/stamps.js'
import { shareThread } from '../io/walk.js'
import type { BlockIndex, HeldFile, Place } from './holdings.js'
import { type Job, StepQueue } from './job.js'
import { linkOfForm, type Placed } from './records.js'
import type { Destination } from './staging.js'

// Finds the blocks of content in files that are on disk.

type Indexing = Pick<Job, 'holdings' | 'signal'> & { index: BlockIndex }

/**
 * Goes through the blocks of a file, as far as its nodes are known.
 *
 * @param visit Gets each block with its place: null if it has no data, and undefined for a node that
 * is unknown or does not fit. Returning false ends the visit.
 * @param learn May make an unknown node known.
 */
async function visitPieces(
  { holdings, signal }: Pick<Job, 'holdings' | 'signal'>,
  file: HeldFile,
  top: Piece,
  visit: (link: Link, place: Place | null | undefined) => boolean,
  learn?: (piece: Piece) => Promise<unknown>,
): Promise<boolean> {
  const pieces = new PieceStack([top].values())
  for (const piece of pieces) {
    await shareThread(signal)
    const { link, offset, size } = piece
    let place: Place | null | undefined
    if (isRaw(link)) {
      place = { file, offset, length: size, isFramed: false }
    } else {
      const node = holdings.node(link) ?? (await learn?.(piece).then(() => holdings.node(link)))
      if (node?.type === 'file' && node.size === size) {
        const { length } = node.data
        place = length === 0 ? null : { file, offset, length, isFramed: true }
        pieces.enter(node, piece)
      }
    }
    if (!visit(link, place)) return false
  }
  return true
}

/** Adds the blocks that `file` holds of `link` to the index. Unless it `isTrusted`, each is checked. */
export async function indexFile(
  job: Indexing,
  found: { file: HeldFile; link: Link; sizeOnDisk: number; isTrusted?: boolean },
): Promise<void> {
  const { file, link, sizeOnDisk, isTrusted } = found
  const root = isRaw(link) ? undefined : job.holdings.node(link)
  const size = root?.type === 'file' ? root.size : sizeOnDisk
  await visitPieces(job, file, { link, offset: 0, size }, ({ id }, place) => {
    if (place === undefined) return true
    const known = job.holdings.placeOf(id)
    const isKnown = isTrusted || (known?.file === file && known.offset === place?.offset)
    if (place === null || isKnown || job.holdings.isAt(id, place)) job.index.set(id, place)
    return true
  }).catch((error) => {
    // What a refused version left in the staging folder must not stop the next one.
    if (!(error instanceof BadContentError)) throw error
  })
}

/** Gives the blocks at each of these placed paths, and forgets those that hold nothing any more. */
export async function indexPaths(
  { holdings, signal }: Omit<Indexing, 'index'>,
  into: Destination,
  paths: AsyncIterable<[path: string, Placed]> | Iterable<[path: string, Placed | undefined]>,
  onPath: (path: string, index: BlockIndex) => void,
): Promise<void> {
  const { folder, records, requireFolder, ignores } = into
  const known = new Map([['.', true]])
  /** A path that leads through a symbolic link is not in the folder. */
  const isRealFolder = (path: string): boolean => {
    const isReal =
      known.get(path) ??
      (isRealFolder(posix.dirname(path)) && statOf(`${folder}/${path}`)?.isDirectory() === true)
    known.set(path, isReal)
    return isReal
  }
  for await (const [path, placed] of paths) {
    await shareThread(signal)
    const file = { path: `${folder}/${path}` }
    const isOwn = placed && !ignores?.(path) && isRealFolder(posix.dirname(path))
    const stats = isOwn ? statOf(file.path) : undefined
    if (placed && stats === undefined) {
      requireFolder()
      records.setPlaced(path, undefined)
    }
    const job = { holdings, signal, index: new Map() }
    if (placed && stats?.isFile()) {
      const isTrusted = stampOf(stats) === placed.stamp
      for (const link of (isTrusted ? placed.forms.slice(0, 1) : placed.forms).map(linkOfForm)) {
        if (link) await indexFile(job, { file, link, sizeOnDisk: Number(stats.size), isTrusted })
      }
    }
    onPath(path, job.index)
  }
}

/** Holds the blocks that another file at the same path has in the same places, so they are not fetched. */
export async function borrowBlocks(job: Job, absolute: string, link: Link): Promise<void> {
  const stats = isRaw(link) ? undefined : statOf(absolute)
  if (!stats?.isFile()) return
  const index: BlockIndex = new Map()
  const found = { file: { path: absolute }, link, sizeOnDisk: Number(stats.size) }
  await indexFile({ ...job, index }, found)
  for (const [id, place] of index) if (!job.holdings.has(id)) job.holdings.hold(id, place)
}

/** Whether the file at `path` has the content of `top`. With `fetchAs`, unknown nodes are fetched. */
export function hasContent(job: Job, path: string, top: Piece, fetchAs?: string): Promise<boolean> {
  const isThere = ({ id }: Link, place: Place | null | undefined): boolean =>
    place === null || (place !== undefined && job.holdings.isAt(id, place))
  const learn = async (piece: Piece): Promise<unknown> => {
    const rebuilt = rebuildLeaf(path, piece)
    if (rebuilt) return job.holdings.keepNode(piece.link, rebuilt)
    if (fetchAs === undefined) return
    const queue = new StepQueue(job)
    queue.add([{ link: piece.link, path: fetchAs, use() {} }].values())
    return queue.done()
  }
  return visitPieces(job, { path }, top, isThere, learn)
}

/** A DAG-PB leaf is nearly always its data in one of two wrappings, so it need not be fetched. */
function rebuildLeaf(path: string, { link, offset, size }: Piece): Uint8Array | undefined {
  if (size > LARGEST_MESSAGE_BYTES) return undefined
  const data = new Uint8Array(size)
  if (!readAt(path, offset, data)) return undefined
  return (['file', 'raw'] as const)
    .map((type) => dagPb.encode({ Data: new UnixFS({ type, data }).marshal(), Links: [] }))
    .find((block) => isBlock(link.id, block))
}
