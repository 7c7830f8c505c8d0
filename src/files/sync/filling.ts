import type { OlderFile } from '../../content/patch/search.js'
import { isInline } from '../../content/unixfs/hashes.js'
import { at, badContent, isRaw, type UnixFsNode } from '../../content/unixfs/read-node.js'
import {
  fitting,
  MOST_PIECES,
  type Piece,
  piecesBelow,
  tooManyPieces,
} from '../../content/unixfs/reader.js'
import { type Job, type Step, StepQueue } from './job.js'
import { hasRoomFor } from './room.js'
import type { Part, Staging } from './staging.js'
import type { Entry, WantedFile } from './tree.js'

/** A file on its way. */
interface Fill extends WantedFile {
  part: Part
  older: OlderFile | undefined
  writtenBytes: number
}

/** Puts files together in the staging folder, from blocks that are held or else fetched. */
export class Filling {
  /** Of the files that were asked for. Equal files count once. */
  readonly progress = { files: 0, wholeFiles: 0, bytes: 0, writtenBytes: 0 }
  readonly queue: StepQueue
  readonly #job: Job
  readonly #staging: Staging
  /** True once it is whole. */
  readonly #asked = new Map<Part, boolean>()
  #pieces = 0

  constructor(job: Job, staging: Staging) {
    this.#job = job
    this.#staging = staging
    this.queue = new StepQueue(job)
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
    if (fresh.length > 0) this.queue.add(this.#files(fresh))
  }

  *#files(files: readonly WantedFile[]): Generator<Step | undefined> {
    for (const { path, entry } of files) {
      const part = this.#staging.partOf(entry)
      const older = this.#job.olderFiles.find(path, entry.size ?? entry.totalBytes)
      const fill = { path, entry, part, older, writtenBytes: 0 }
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
    // Of another length, it is read, and refused.
    if (isThere && isRaw(link) && (place.length === piece.size || fill.entry.size === undefined)) {
      this.#count(fill, place.length)
      return undefined
    }
    const known = isInline(link.id) ? undefined : at(path, () => holdings.node(link))
    if (known !== undefined && (isThere || known.type !== 'file' || known.data.length === 0)) {
      if (!isThere) holdings.hold(link.id, null)
      this.#accept(fill, piece, known, false)
      return undefined
    }
    const use = (node: UnixFsNode): void => this.#accept(fill, piece, node, true)
    return { link, path, place: fill.older && { older: fill.older, offset }, use }
  }

  #accept(fill: Fill, piece: Piece, found: UnixFsNode, hasData: boolean): void {
    const isTop = piece.link === fill.entry
    const node = fitting(found, isTop ? fill.entry.size : piece.size, fill.path)
    if (fill.entry.size === undefined) this.#requireRoom(fill, node.data.length)
    const writing =
      hasData && this.#staging.writeSoon(fill.part, piece.link, piece.offset, node.data)
    if (node.parts.length > 0) this.queue.add(this.#steps(fill, piecesBelow(node, piece)))
    const count = (): void => this.#count(fill, node.data.length)
    if (writing) this.queue.include(writing.then(count))
    else count()
  }

  /** Room was reckoned from what the links state, and nothing checks that for a file of one block. */
  #requireRoom({ entry, path }: Fill, bytes: number): void {
    const toComeBytes = this.progress.bytes - this.progress.writtenBytes
    if (bytes <= entry.totalBytes || hasRoomFor(this.#staging.path, toComeBytes + bytes)) return
    throw badContent(path, 'it is larger than its link states, and the disk has no room for more')
  }

  #count(fill: Fill, bytes: number): void {
    const { entry, part } = fill
    // The size of a file of one raw block is known only now.
    if (entry.size === undefined) this.progress.bytes += bytes - entry.totalBytes
    entry.size ??= bytes
    fill.writtenBytes += bytes
    this.progress.writtenBytes += bytes
    if (fill.writtenBytes !== entry.size || this.#asked.get(part)) return
    this.#staging.finish(part, entry, entry.size)
    this.#asked.set(part, true)
    this.progress.wholeFiles++
  }
}
