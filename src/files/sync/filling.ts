import { isInline } from '../../content/unixfs/hashes.js'
import { isRaw, readNode, type UnixFsNode } from '../../content/unixfs/read-node.js'
import { at, badContent, type Job, type Step, Walk } from './job.js'
import { MOST_PIECES, type Piece, piecesBelow, tooManyPieces } from './pieces.js'
import type { Part, Staging } from './staging.js'
import type { Entry } from './tree.js'

export interface WantedFile {
  path: string
  entry: Entry
}

/** A file on its way. */
interface Fill extends WantedFile {
  part: Part
  /** Unknown at first for a file of one raw block. */
  size: number | undefined
  writtenBytes: number
  isExecutable: boolean
}

/** Puts files together in the staging folder, from blocks that are held or else fetched. */
export class Filling {
  /** Of the files that were asked for. Equal files count once. */
  readonly progress = { files: 0, wholeFiles: 0, bytes: 0, writtenBytes: 0 }
  readonly walk: Walk
  readonly #job: Job
  readonly #staging: Staging
  /** True once it is whole. */
  readonly #asked = new Map<Part, boolean>()
  #pieces = 0

  constructor(job: Job, staging: Staging) {
    this.#job = job
    this.#staging = staging
    this.walk = new Walk(job)
  }

  isWhole(entry: Entry): boolean {
    return this.#asked.get(this.#staging.partOf(entry)) === true
  }

  isAskedFor(part: Part): boolean {
    return this.#asked.has(part)
  }

  /** Files that were asked for before are passed over. */
  add(files: Iterable<WantedFile>): void {
    const fresh: WantedFile[] = []
    for (const file of files) {
      const part = this.#staging.partOf(file.entry)
      if (this.#asked.has(part)) continue
      this.#asked.set(part, false)
      this.progress.files++
      this.progress.bytes += file.entry.size ?? file.entry.totalBytes
      fresh.push(file)
    }
    if (fresh.length > 0) this.walk.add(this.#files(fresh))
  }

  *#files(files: readonly WantedFile[]): Generator<Step | undefined> {
    for (const { path, entry } of files) {
      const part = this.#staging.partOf(entry)
      const fill = { path, entry, part, size: entry.size, writtenBytes: 0, isExecutable: false }
      yield this.#step(fill, { link: entry, offset: 0, size: entry.size ?? Number.NaN })
    }
  }

  *#steps(fill: Fill, pieces: Iterable<Piece>): Generator<Step | undefined> {
    for (const piece of pieces) yield this.#step(fill, piece)
  }

  /** Undefined if the block's data is where it belongs, or it has none. */
  #step(fill: Fill, piece: Piece): Step | undefined {
    if (++this.#pieces > MOST_PIECES) throw tooManyPieces()
    const { holdings } = this.#job
    const { link, offset } = piece
    const { part, path } = fill
    const place = holdings.placeOf(link.id)
    const isThere =
      place?.file === part && place.offset === offset && place.isFramed !== isRaw(link)
    if (isThere && isRaw(link)) {
      this.#check(fill, piece, place.length)
      this.#count(fill, place.length)
      return undefined
    }
    const known = isInline(link.id) ? undefined : at(path, () => holdings.node(link))
    if (known !== undefined && (isThere || known.type !== 'file' || known.data.length === 0)) {
      if (!isThere) holdings.hold(link.id, null)
      this.#accept(fill, piece, known, false)
      return undefined
    }
    const use = (block: Uint8Array): void => {
      const node = readNode(link, block)
      if (known === undefined) holdings.keepNode(link, block, node)
      this.#accept(fill, piece, node, true)
    }
    return { link, path, use }
  }

  #accept(fill: Fill, piece: Piece, node: UnixFsNode, hasData: boolean): void {
    if (node.type !== 'file') throw badContent(fill.path, 'a part of the file is no file')
    this.#check(fill, piece, node.size)
    const isTop = piece.link === fill.entry
    if (isTop) fill.isExecutable = node.isExecutable
    // Empty parts within empty parts could be repeated without end.
    if (!isTop && node.size === 0 && node.parts.length > 0)
      throw badContent(fill.path, 'an empty part of the file has parts')
    if (hasData) this.#staging.write(fill.part, piece.link, piece.offset, node.data)
    if (node.parts.length > 0) this.walk.add(this.#steps(fill, piecesBelow(node, piece.offset)))
    this.#count(fill, node.data.length)
  }

  /** Before any write, so that no block can reach past its own range. */
  #check(fill: Fill, piece: Piece, size: number): void {
    if (fill.size === undefined) {
      fill.size = size
      fill.entry.size = size
      this.progress.bytes += size - fill.entry.totalBytes
    } else if (size !== piece.size) {
      throw badContent(
        fill.path,
        `a part of the file has ${size} bytes, not the ${piece.size} stated`,
      )
    }
  }

  #count(fill: Fill, bytes: number): void {
    fill.writtenBytes += bytes
    this.progress.writtenBytes += bytes
    if (fill.writtenBytes !== fill.size || this.#asked.get(fill.part)) return
    this.#staging.finish(fill.part, fill.entry, fill.size, fill.isExecutable)
    this.#asked.set(fill.part, true)
    this.progress.wholeFiles++
  }
}
