import { murmur364 } from '@multiformats/murmur3'
import type { BlockId, Link, NamedLink } from '../../content/unixfs/block.js'
import {
  BadContentError,
  type DirectoryNode,
  type FileNode,
  isRaw,
  readNode,
  type UnixFsNode,
} from '../../content/unixfs/read-node.js'
import { at, badContent, type Job, type Step, type Steps, Walk } from './job.js'
import {
  checkName,
  DEEPEST_FOLDER,
  type Entry,
  type Folding,
  joinPath,
  MOST_ENTRIES,
  tooDeep,
  tooManyEntries,
} from './tree.js'

const NAME_HASH_BITS = 64
const LONGEST_TARGET_BYTES = process.platform === 'darwin' ? 1_023 : 4_095

interface ListingInit {
  job: Job
  fold: Folding
  /** A file's first block may carry data, which is not to be fetched twice. */
  onData(link: Link, node: FileNode): void
}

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
  readonly walk: Walk
  /** The top of the tree is made up, to hold the content under a name. */
  isWrapped = false
  readonly #init: ListingInit
  readonly #entries = new Map<BlockId, Entry>()
  #links = 0

  constructor(init: ListingInit) {
    this.#init = init
    this.walk = new Walk(init.job)
  }

  /**
   * The top of the tree, which fills until `walk` is done.
   *
   * @param name What the content is called in the folder, if it is no folder or `isNested`.
   */
  async start(
    root: Link,
    path: readonly string[],
    name: string,
    isNested: boolean,
  ): Promise<Entry> {
    let link = root
    for (const [index, next] of path.entries()) {
      const found = await this.#find(link, next, path.slice(0, index).join('/'))
      if (found === undefined)
        throw new BadContentError(`The content has no "${path.slice(0, index + 1).join('/')}"`)
      link = found
    }
    const isFolder =
      !isRaw(link) && (await this.#load(link, path.at(-1) ?? '')).type === 'directory'
    const top: Entry = { ...link, type: 'directory', children: new Map() }
    const open = { folder: top, path: '', depth: 0, folded: new Set<string>() }
    this.isWrapped = isNested || !isFolder
    if (this.isWrapped) this.walk.add(this.#addEntries(open, [{ name, link }]))
    else this.#read(link, '', (node) => this.#addShard(open, node))
    return top
  }

  async #load(link: Link, path: string): Promise<UnixFsNode> {
    let loaded: UnixFsNode | undefined
    this.#read(link, path, (node) => {
      loaded = node
    })
    await this.walk.done()
    return loaded as UnixFsNode
  }

  /** In a sharded folder, each level takes its slot from the next bits of the name's hash. */
  async #find(folder: Link, name: string, path: string): Promise<Link | undefined> {
    const hash = Buffer.from(await murmur364.encode(Buffer.from(name))).readBigUInt64BE()
    let link: Link | undefined = folder
    for (let bitsLeft = NAME_HASH_BITS; link !== undefined && !isRaw(link) && bitsLeft >= 0; ) {
      const node = await this.#load(link, path)
      if (node.type !== 'directory') break
      const entry = node.entries.find((each) => each.name === name)
      if (entry !== undefined || node.fanout === undefined) return entry?.link
      bitsLeft -= Math.log2(node.fanout)
      const slot = Number((hash >> BigInt(bitsLeft)) % BigInt(node.fanout))
      link = node.shards.find((each) => each.slot === slot)?.link
    }
    return undefined
  }

  #read(link: Link, path: string, use: (node: UnixFsNode) => void): void {
    this.walk.add(this.#steps(link, path, use))
  }

  *#steps(link: Link, path: string, use: (node: UnixFsNode) => void): Generator<Step | undefined> {
    const { job, onData } = this.#init
    const accept = (node: UnixFsNode): void => {
      if (node.type !== 'file') this.nodeIds.add(link.id)
      use(node)
    }
    const known = at(path, () => job.holdings.node(link))
    if (known !== undefined) {
      if (known.type !== 'file') job.holdings.hold(link.id, null)
      accept(known)
      yield
      return
    }
    const useBlock = (block: Uint8Array): void => {
      const node = readNode(link, block)
      job.holdings.keepNode(link, block, node)
      if (node.type === 'file' && node.data.length > 0) onData(link, node)
      accept(node)
    }
    yield { link, path, use: useBlock }
  }

  #addShard(open: Open, node: UnixFsNode, level = 0): void {
    if (node.type !== 'directory' || (level > 0 && node.fanout === undefined))
      throw badContent(open.path, 'a shard of the folder is no shard')
    if (level > NAME_HASH_BITS) throw badContent(open.path, 'its shards are nested too deep')
    // Shards count too, or empty ones could be repeated without end.
    this.#links += node.entries.length + node.shards.length / 2
    if (this.#links > 2 * MOST_ENTRIES) throw tooManyEntries()
    this.walk.add(this.#addEntries(open, node.entries))
    this.walk.add(this.#addShards(open, node.shards, level + 1))
  }

  *#addShards(open: Open, shards: DirectoryNode['shards'], level: number): Steps {
    for (const { link } of shards) {
      if (isRaw(link)) throw badContent(open.path, 'a shard of the folder is no shard')
      yield* this.#steps(link, open.path, (node) => this.#addShard(open, node, level))
    }
  }

  *#addEntries(open: Open, links: readonly NamedLink[]): Steps {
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
    const key = this.#init.fold(name)
    if (folded.has(key) || folder.children?.has(key))
      throw badContent(path, `this disk takes "${name}" and another of its names for the same`)
    if (key !== name) folded.add(key)
  }

  #describe(entry: Entry, node: UnixFsNode, path: string, depth: number): void {
    entry.type = node.type
    if (node.type === 'file') {
      entry.size = node.size
    } else if (node.type === 'symlink') {
      const { target } = node
      if (
        target === '' ||
        target.includes('\0') ||
        Buffer.byteLength(target) > LONGEST_TARGET_BYTES
      )
        throw badContent(path, 'no symbolic link can have its target')
      entry.target = target
    } else {
      if (depth > DEEPEST_FOLDER) throw tooDeep()
      entry.children = new Map()
      this.#addShard({ folder: entry, path, depth, folded: new Set() }, node)
    }
  }
}
