import { readdir, stat } from 'node:fs/promises'
import { relative, sep } from 'node:path'
import * as dagPb from '@ipld/dag-pb'
import { type Datastore, Key } from 'interface-datastore'
import type { BlockId, Link, NodeBlock } from '../../content/unixfs/block.js'
import { directoryBlocks } from '../../content/unixfs/directory-layout.js'
import type { DirectoryNode as Listing } from '../../content/unixfs/read-node.js'
import { findPath, nodesFrom } from '../../content/unixfs/reader.js'
import { isNumber, isText, shaped, VersionedJson } from '../../runtime/versioned-json.js'
import { UnmountedError } from '../io/faults.js'
import { isWithin } from '../io/mounts.js'
import { identityOf } from '../io/stamps.js'
import { FormerPaths } from './former-paths.js'
import type { ServedVersion } from './served-version.js'
import { type DirectoryNode, hasFiles, isUnreadableAt, layoutAt, nodeAt } from './tree.js'

const HEAD_KEY = new Key('/softstate/last-version/head')
const LISTINGS = '/softstate/last-version/listings/'
const keyOf = (id: BlockId): Key => new Key(LISTINGS + id, false)
const linkTo = (id: BlockId): Link => ({ id, codec: dagPb.code, totalBytes: 0 })

interface Mount {
  /** Real and absolute. */
  path: string
  /** The inode and time of birth of the mounted directory. */
  identity: string
  /** When this run, or an earlier one, first saw it mounted. */
  seenAtMs: number
}

interface Head {
  root: BlockId
  hasFiles: boolean
  mounts: Mount[]
}

const asMount = shaped<Mount>({ path: isText, identity: isText, seenAtMs: isNumber })
const HEAD = new VersionedJson<Head>({
  version: 1,
  parse: shaped({
    root: isText,
    hasFiles: (value) => typeof value === 'boolean',
    mounts: (value): value is Mount[] => Array.isArray(value) && value.every(asMount),
  }),
})

/**
 * The listings and mount points of the last version, which outlast a restart. They tell an entry
 * that cannot be read from one that was deleted, and say what it was.
 */
export class LastVersion {
  readonly formerPaths = new FormerPaths()
  readonly #store: Datastore
  #tree: DirectoryNode | undefined
  #head: Head | undefined
  readonly #stored = new Set<BlockId>()
  readonly #mounts = new Map<string, Mount>()
  readonly #seenMounted = new Set<string>()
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
    for (const mount of this.#head?.mounts ?? []) this.#mounts.set(mount.path, mount)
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

  /** A folder was renamed, or one above it. The mount points at and below it went along. */
  moveMounts(from: string, to: string): void {
    for (const mount of this.#head?.mounts ?? []) {
      const path = to + mount.path.slice(from.length)
      if (isWithin(mount.path, from)) this.#mounts.set(path, { ...mount, path })
    }
  }

  /**
   * Call it for each directory before it is listed.
   *
   * @throws {UnmountedError} If it is the bare mount point of a disk that was shared.
   */
  async checkMount(path: string, isMounted: boolean, mayBeBare = false): Promise<void> {
    const known = this.#mounts.get(path)
    if (isMounted ? known && this.#seenMounted.has(path) : !known) return
    const stats = await stat(path, { bigint: true })
    const identity = identityOf(stats)
    if (isMounted || !known) {
      // The first identity stays: if the disk went a moment ago, this one is the bare directory's.
      this.#mounts.set(path, { path, identity, ...known, seenAtMs: Date.now() })
      this.#seenMounted.add(path)
      return
    }
    this.#seenMounted.delete(path)
    // A sandbox mounts a directory on itself. One that is new and has entries took the disk's place.
    const isReplaced = stats.birthtimeMs > known.seenAtMs && (await readdir(path)).length > 0
    if (identity !== known.identity && !isReplaced && !mayBeBare) throw new UnmountedError()
    this.#mounts.delete(path)
  }

  /** One batch, so that a kill leaves the old version or the new. After a failure, call it again. */
  async save(served: ServedVersion, tree: DirectoryNode, folder: string): Promise<void> {
    for (const absolute of this.#mounts.keys()) {
      const path = relative(folder, absolute).replaceAll(sep, '/')
      if (!nodeAt(tree, path) && !isUnreadableAt(tree, path)) this.#mounts.delete(absolute)
    }
    const head = {
      root: tree.link.id,
      hasFiles: hasFiles(tree),
      mounts: [...this.#mounts.values()],
    }
    if (tree === this.#tree && JSON.stringify(head) === JSON.stringify(this.#head)) return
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
