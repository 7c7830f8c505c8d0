import * as dagPb from '@ipld/dag-pb'
import { type Datastore, Key } from 'interface-datastore'
import type { BlockId, Link, NodeBlock } from '../../content/unixfs/block.js'
import { directoryBlocks } from '../../content/unixfs/directory-layout.js'
import type { DirectoryNode as Listing } from '../../content/unixfs/read-node.js'
import { findPath, nodesFrom } from '../../content/unixfs/reader.js'
import { isText, shaped, VersionedJson } from '../../runtime/versioned-json.js'
import { FormerPaths } from './former-paths.js'
import type { ServedVersion } from './served-version.js'
import { type DirectoryNode, hasFiles, layoutAt } from './tree.js'

const HEAD_KEY = new Key('/softstate/last-version/head')
const LISTINGS = '/softstate/last-version/listings/'
const keyOf = (id: BlockId): Key => new Key(LISTINGS + id, false)
const linkTo = (id: BlockId): Link => ({ id, codec: dagPb.code, totalBytes: 0 })

interface Head {
  root: BlockId
  hasFiles: boolean
}

const HEAD = new VersionedJson<Head>({
  version: 1,
  parse: shaped({
    root: isText,
    hasFiles: (value) => typeof value === 'boolean',
  }),
})

/**
 * The listings of the last version, which outlast a restart. They tell an entry that cannot be read
 * from one that was deleted, and say what it was.
 */
export class LastVersion {
  readonly formerPaths = new FormerPaths()
  readonly #store: Datastore
  #tree: DirectoryNode | undefined
  #head: Head | undefined
  readonly #stored = new Set<BlockId>()
  /** The listings below the unreadable entries. Those are not served, and must stay stored. */
  #below = { of: '', ids: new Set<BlockId>() }
  readonly #load = nodesFrom(async ({ id }) => this.#store.get(keyOf(id)))

  constructor(store: Datastore) {
    this.#store = store
  }

  /** Undefined if no version is stored. */
  get hasFiles(): boolean | undefined {
    return this.#head?.hasFiles
  }

  /** @throws {StoreDamagedError | StoreVersionError} */
  async load(): Promise<void> {
    this.#head = await HEAD.get(this.#store, HEAD_KEY)
    await this.formerPaths.load(this.#store)
    for await (const key of this.#store.queryKeys({ prefix: LISTINGS })) {
      this.#stored.add(key.baseNamespace())
    }
  }

  async linkAt(path: string): Promise<Link | undefined> {
    // What was a file then has no listing, and nothing below it.
    const load: Parameters<typeof findPath>[0] = async (link, at) =>
      this.#stored.has(link.id)
        ? this.#load(link, at)
        : { type: 'directory', entries: [], shards: [] }
    return this.#head && findPath(load, linkTo(this.#head.root), path.split('/'))
  }

  /** One batch, so that a kill leaves the old version or the new. After a failure, call it again. */
  async save(served: ServedVersion, tree: DirectoryNode): Promise<void> {
    if (tree === this.#tree) return
    const head = { root: tree.link.id, hasFiles: hasFiles(tree) }
    const fresh = [...this.#unstoredIn(tree)]
    const below = await this.#listingsBelow([...served.unreadableNodes].map(({ link }) => link.id))
    // The listing around a single file is not served.
    const isKept = (id: BlockId) => served.blocks.has(id) || below.has(id) || id === head.root
    const stale = [...this.#stored].filter((id) => !isKept(id))
    const batch = this.#store.batch()
    for (const { id, bytes } of fresh) batch.put(keyOf(id), bytes)
    batch.put(HEAD_KEY, HEAD.encode(head))
    for (const id of stale) batch.delete(keyOf(id))
    const adoptPaths = this.formerPaths.write(batch, tree)
    await batch.commit()
    adoptPaths()
    this.#tree = tree
    this.#head = head
    for (const { id } of fresh) this.#stored.add(id)
    for (const id of stale) this.#stored.delete(id)
  }

  *#unstoredIn(directory: DirectoryNode): Generator<NodeBlock> {
    if (this.#stored.has(directory.link.id)) return
    const saved = layoutAt(this.#tree, directory.path)
    yield* directoryBlocks(directory.layout, saved).filter(({ id }) => !this.#stored.has(id))
    for (const child of directory.children.values()) {
      if (child.kind === 'directory') yield* this.#unstoredIn(child)
    }
  }

  async #listingsBelow(tops: BlockId[]): Promise<Set<BlockId>> {
    const of = tops.join()
    if (of === this.#below.of) return this.#below.ids
    const ids = new Set(tops.filter((id) => this.#stored.has(id)))
    // The loop also visits what it adds.
    for (const id of ids) {
      const { entries, shards } = (await this.#load(linkTo(id), '')) as Listing
      for (const { link } of [...entries, ...shards])
        if (this.#stored.has(link.id)) ids.add(link.id)
    }
    this.#below = { of, ids }
    return ids
  }
}
