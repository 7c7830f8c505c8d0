import type { BlockId, Link, NamedLink } from '../../content/unixfs/block.js'
import {
  at,
  badContent,
  type DirectoryNode,
  isRaw,
  linkTo,
  type UnixFsNode,
} from '../../content/unixfs/read-node.js'
import { type LoadNode, readDirectory, requirePath } from '../../content/unixfs/reader.js'
import { joinPath } from '../io/walk.js'
import { type Job, type Step, StepQueue } from './job.js'
import { hasRoomFor, outOfRoom } from './room.js'
import type { Version } from './source.js'
import type { Staging } from './staging.js'
import {
  checkName,
  DEEPEST_FOLDER,
  type Entry,
  isSameLink,
  LONGEST_PATH_BYTES,
  MOST_ENTRIES,
  type Shard,
  type Tree,
  tooDeep,
  tooManyEntries,
} from './tree.js'

/** A folder whose entries are being read. */
interface Open {
  folder: Entry
  /** What the previous version has at that path. */
  before: Entry | undefined
  path: string
  depth: number
  /** Only the names that folding changes. */
  folded: Set<string>
}

/**
 * Reads a version's folders, and the first block of each file, into a tree of checked names. It takes
 * over each entry and shard that the previous version has in the same place.
 */
export class Listing {
  readonly queue: StepQueue
  /** How many blocks have been read that belong to no file. */
  nodes = 0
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
   * The tree, which fills until `queue` is done.
   *
   * @param before The top of the previous version, which is whole.
   */
  async start({ root, path, name, isNested }: Version, before?: Entry): Promise<Tree> {
    const rootLink = at('', () => linkTo(root))
    this.#rootId = rootLink.id
    const way = new Set<BlockId>()
    const loadOnWay: LoadNode = (link, path) => {
      way.add(link.id)
      return this.#load(link, path)
    }
    const link = await this.#whenDone(requirePath(loadOnWay, rootLink, path))
    const node = isRaw(link) ? undefined : await this.#whenDone(this.#load(link, path.at(-1) ?? ''))
    const top: Entry = { ...link, type: 'directory', children: new Map() }
    const open = { folder: top, before, path: '', depth: 0, folded: new Set<string>() }
    const isWrapped = isNested || node?.type !== 'directory'
    const entries = [{ name, link }]
    this.#addFolder(open, isWrapped ? { type: 'directory', entries, shards: [] } : node)
    return { top, way, isWrapped }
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
        this.nodes++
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
    const first: Shard = { id: folder.id, slot: 0, entries: [], below: [] }
    const awaited = new Map<BlockId | undefined, { shard: Shard; above?: Shard; before?: Shard }>()
    awaited.set(undefined, { shard: first, before: open.before?.shard })
    let unread = 1
    folder.shard = first
    folder.lacksShards = true
    const onShard = ({ entries, shards }: DirectoryNode, id?: BlockId): void => {
      const { shard = first, above, before } = awaited.get(id) ?? {}
      above?.below.push(shard)
      // Shards count too, or many folders could share the same empty ones.
      this.#count(entries.length + shards.length / 2)
      const earlier = new Map(before?.below.map((each) => [each.slot, each]))
      for (const { slot, link } of shards) {
        const before = earlier.get(slot)
        if (before?.id === link.id && !isRaw(link)) {
          shard.below.push(before)
          this.#takeOver(open, before)
        } else {
          const next = { id: link.id, slot, entries: [], below: [] }
          awaited.set(link.id, { shard: next, above: shard, before })
          unread++
        }
      }
      const onAdded = () => (folder.lacksShards = --unread > 0)
      this.queue.add(this.#addEntries(open, shard, entries, onAdded))
    }
    this.queue.include(readDirectory(this.#load, node, open.path, onShard, (id) => awaited.has(id)))
  }

  #count(links: number): void {
    this.#links += links
    if (this.#links > 2 * MOST_ENTRIES) throw tooManyEntries()
  }

  #takeOver(open: Open, { entries, below }: Shard): void {
    this.#count(entries.length + below.length / 2)
    for (const { name, entry } of entries) this.#addChild(open, name, entry)
    for (const shard of below) this.#takeOver(open, shard)
  }

  *#addEntries(
    open: Open,
    shard: Shard,
    links: readonly NamedLink[],
    onAdded: () => void,
  ): Generator<Step | undefined> {
    for (const { name, link } of links) {
      const before = open.before?.children?.get(name)
      if (before === undefined) checkName(open.path, name)
      const { id, codec, totalBytes } = link
      const twin = isRaw(link) ? undefined : this.#entries.get(id)
      const known = isSameLink(before, link) ? before : twin
      const entry = known ?? { id, codec, totalBytes, type: isRaw(link) ? 'file' : 'unknown' }
      this.#addChild(open, name, entry)
      shard.entries.push({ name, entry })
      if (known !== undefined || isRaw(link)) continue
      this.#entries.set(id, entry)
      const place = { before, path: joinPath(open.path, name), depth: open.depth + 1 }
      yield* this.#steps(link, place.path, (node) => this.#describe(entry, node, place))
    }
    onAdded()
  }

  #addChild({ folder, path, folded }: Open, name: string, entry: Entry): void {
    if (folder.children?.has(name)) throw badContent(path, `it has the name "${name}" twice`)
    const key = this.#staging.fold(name)
    if (folded.has(key) || (key !== name && folder.children?.has(key)))
      throw badContent(path, `this disk takes "${name}" and another of its names for the same`)
    if (key !== name) folded.add(key)
    folder.children?.set(name, entry)
  }

  #describe(entry: Entry, node: UnixFsNode, place: Omit<Open, 'folder' | 'folded'>): void {
    const { path, depth } = place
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
      this.#addFolder({ ...place, folder: entry, folded: new Set() }, node)
    }
  }
}
