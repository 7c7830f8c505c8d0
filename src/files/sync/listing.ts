import type { BlockId, Link, NamedLink } from '../../content/unixfs/block.js'
import {
  at,
  BadContentError,
  badContent,
  type DirectoryNode,
  isRaw,
  type UnixFsNode,
} from '../../content/unixfs/read-node.js'
import { findPath, type LoadNode, readDirectory } from '../../content/unixfs/reader.js'
import { joinPath } from '../io/walk.js'
import { type Job, type Step, StepQueue } from './job.js'
import { hasRoomFor, outOfRoom } from './room.js'
import type { Staging } from './staging.js'
import {
  checkName,
  DEEPEST_FOLDER,
  type Entry,
  LONGEST_PATH_BYTES,
  MOST_ENTRIES,
  tooDeep,
  tooManyEntries,
} from './tree.js'

/** A folder whose entries are being read. */
interface Open {
  folder: Entry
  path: string
  depth: number
  /** Only the names that folding changes. */
  folded: Set<string>
}

/** Reads a version's folders, and the first block of each file, into a tree of checked names. */
export class Listing {
  /** The blocks that belong to no file. */
  readonly nodeIds = new Set<BlockId>()
  readonly queue: StepQueue
  /** The top of the tree is made up, to hold the content under a name. */
  isWrapped = false
  readonly #job: Job
  readonly #staging: Staging
  readonly #entries = new Map<BlockId, Entry>()
  #links = 0
  #rootId: BlockId | undefined

  readonly #load: LoadNode = (link, path) =>
    new Promise((resolve) => this.queue.add(this.#steps(link, path, resolve)))

  constructor(job: Job, staging: Staging) {
    this.#job = job
    this.#staging = staging
    this.queue = new StepQueue(job)
  }

  /**
   * The top of the tree, which fills until `queue` is done.
   *
   * @param name What the content is called in the folder, if it is no folder or `isNested`.
   */
  async start(root: Link, path: readonly string[], name: string, isNested = false): Promise<Entry> {
    this.#rootId = root.id
    const link = await this.#whenDone(findPath(this.#load, root, path))
    if (link === undefined) throw new BadContentError(`The content has no "${path.join('/')}"`)
    const node = isRaw(link) ? undefined : await this.#whenDone(this.#load(link, path.at(-1) ?? ''))
    const top: Entry = { ...link, type: 'directory', children: new Map() }
    const open = { folder: top, path: '', depth: 0, folded: new Set<string>() }
    this.isWrapped = isNested || node?.type !== 'directory'
    if (this.isWrapped) this.queue.add(this.#addEntries(open, [{ name, link }]))
    else this.#addFolder(open, node as DirectoryNode)
    return top
  }

  /** The first block of some entry. */
  has(id: BlockId): boolean {
    return this.#entries.has(id)
  }

  /** A node that never comes leaves `work` pending, so this rejects with the job's failure. */
  async #whenDone<Result>(work: Promise<Result>): Promise<Result> {
    this.queue.include(work)
    await this.queue.done()
    return work
  }

  *#steps(link: Link, path: string, use: Step['use']): Generator<Step | undefined> {
    const { holdings } = this.#job
    const known = at(path, () => holdings.node(link))
    const accept = (node: UnixFsNode): void => {
      if (node.type !== 'file') {
        this.nodeIds.add(link.id)
        holdings.hold(link.id, null)
      } else if (!known && node.data.length > 0) {
        // A file's first block may carry data, which is not to be fetched twice.
        if (!hasRoomFor(this.#staging.path, node.data.length)) throw outOfRoom(this.#staging.path)
        this.#staging.write(this.#staging.partOf(link), link, 0, node.data)
      }
      use(node)
    }
    if (known) accept(known)
    yield known ? undefined : { link, path, use: accept }
  }

  #addFolder(open: Open, node: DirectoryNode): void {
    const { folder } = open
    let unread = 1
    folder.lacksShards = true
    const reading = readDirectory(this.#load, node, open.path, ({ entries, shards }) => {
      // Shards count too, or many folders could share the same empty ones.
      this.#links += entries.length + shards.length / 2
      if (this.#links > 2 * MOST_ENTRIES) throw tooManyEntries()
      unread += shards.length
      this.queue.add(this.#addShard(open, entries, () => (folder.lacksShards = --unread > 0)))
    })
    this.queue.include(reading)
  }

  *#addShard(open: Open, links: NamedLink[], onAdded: () => void): Generator<Step | undefined> {
    yield* this.#addEntries(open, links)
    onAdded()
  }

  *#addEntries(open: Open, links: readonly NamedLink[]): Generator<Step | undefined> {
    for (const { name, link } of links) {
      this.#claimName(open, name)
      const known = isRaw(link) ? undefined : this.#entries.get(link.id)
      const { id, codec, totalBytes } = link
      const entry = known ?? { id, codec, totalBytes, type: isRaw(link) ? 'file' : 'unknown' }
      open.folder.children?.set(name, entry)
      if (known !== undefined || isRaw(link)) continue
      this.#entries.set(id, entry)
      const path = joinPath(open.path, name)
      yield* this.#steps(link, path, (node) => this.#describe(entry, node, path, open.depth + 1))
    }
  }

  #claimName({ folder, path, folded }: Open, name: string): void {
    checkName(path, name)
    if (folder.children?.has(name)) throw badContent(path, `it has the name "${name}" twice`)
    const key = this.#staging.fold(name)
    if (folded.has(key) || folder.children?.has(key))
      throw badContent(path, `this disk takes "${name}" and another of its names for the same`)
    if (key !== name) folded.add(key)
  }

  #describe(entry: Entry, node: UnixFsNode, path: string, depth: number): void {
    entry.type = node.type
    // The top of a whole tree has the mode of the folder that someone happened to publish from.
    const isTopFolder = node.type === 'directory' && entry.id === this.#rootId
    if (node.type !== 'symlink' && !isTopFolder) entry.mode = node.mode
    if (node.type === 'file') {
      entry.size = node.size
    } else if (node.type === 'symlink') {
      const { target } = node
      const isTooLong = Buffer.byteLength(target) > LONGEST_PATH_BYTES
      if (target === '' || target.includes('\0') || isTooLong)
        throw badContent(path, 'no symbolic link can have its target')
      entry.target = target
    } else {
      if (depth > DEEPEST_FOLDER) throw tooDeep()
      entry.children = new Map()
      this.#addFolder({ folder: entry, path, depth, folded: new Set() }, node)
    }
  }
}
