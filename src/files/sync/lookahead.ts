import { LRUCache } from 'lru-cache'
import type { BlockRequest } from '../../content/fetch/dispatcher.js'
import type { Fetcher } from '../../content/fetch/fetcher.js'
import { SMALLEST_PATCHED_BYTES } from '../../content/patch/patcher.js'
import type { BlockId } from '../../content/unixfs/block.js'
import { isInline } from '../../content/unixfs/hashes.js'
import { isRaw, linkTo, readNode } from '../../content/unixfs/read-node.js'
import { piecesBelow } from '../../content/unixfs/reader.js'
import { recent } from '../../runtime/recent.js'
import { joinPath } from '../io/walk.js'
import type { Holdings } from './holdings.js'
import { likelyBytes } from './job.js'
import type { OlderFiles } from './older-files.js'
import type { Version } from './source.js'

const MOST_PER_VERSION = { blocks: 512, bytes: 8 * 1024 * 1024 }
const MOST_KEPT = { blocks: 4_096, bytes: 32 * 1024 * 1024 }

/** `names` lead from `link` to what is copied. `path` is inside that. */
interface Branch extends Pick<BlockRequest, 'link' | 'path' | 'place'> {
  names: readonly string[]
  isInFile?: boolean
}

/**
 * Fetches into memory what is new in a version, as soon as the version is heard of. Listing and
 * comparing a large folder takes seconds, and by then the origin may have overwritten a file again.
 */
export class Lookahead {
  /** Verified. */
  readonly blocks = new LRUCache<BlockId, Uint8Array>({
    max: MOST_KEPT.blocks,
    maxSize: MOST_KEPT.bytes,
    sizeCalculation: ({ length }) => Math.max(length, 1),
  })
  readonly #fetcher: Fetcher
  readonly #holdings: Holdings
  readonly #olderFiles: OlderFiles
  /** The first state in which each was seen. */
  readonly #newFiles = recent<string, BlockId>(MOST_KEPT.blocks)
  #version: Version | undefined
  #left = { ...MOST_PER_VERSION }

  constructor(fetcher: Fetcher, holdings: Holdings, olderFiles: OlderFiles) {
    this.#olderFiles = olderFiles
    this.#fetcher = fetcher
    this.#holdings = holdings
  }

  start(version: Version): void {
    this.#version = version
    this.#left = { ...MOST_PER_VERSION }
    this.#visitAll(() => [{ link: linkTo(version.root), path: '', names: version.path }])
  }

  /** Call it when the work on `version` has ended, and every want was cancelled with it. */
  goOnAfter(version: Version): void {
    if (this.#version && !this.#version.root.equals(version.root)) {
      this.start(this.#version)
    } else {
      this.#version = undefined
      this.blocks.clear()
    }
  }

  #visitAll(branches: () => Branch[]): void {
    try {
      for (const branch of branches()) this.#visit(branch)
    } catch {
      // The listing meets the same bad content, and reports it.
    }
  }

  #visit(found: Branch): void {
    const { link, path } = found
    const [kept, bytes] = [this.blocks.get(link.id), likelyBytes(link)]
    const isHeld = !kept && (isInline(link.id) || this.#holdings.has(link.id))
    if (isHeld || this.#left.blocks === 0 || this.#left.bytes < bytes) return
    const branch = isRaw(link) && !found.isInFile ? this.#asFile(found, link.totalBytes) : found
    if (branch === undefined) return
    this.#left.blocks--
    this.#left.bytes -= bytes
    const onBlock = (block: Uint8Array): void => {
      if (!kept) this.blocks.set(link.id, Buffer.from(block))
      this.#visitAll(() => this.#branchesBelow(branch, block))
    }
    if (kept) onBlock(kept)
    else this.#fetcher.request({ link, path, place: branch.place, bytes, onBlock })
  }

  #branchesBelow(branch: Branch, block: Uint8Array): Branch[] {
    const { link, path, names } = branch
    const node = readNode(link, block)
    if (node.type === 'symlink') return []
    if (node.type === 'file') {
      const top =
        branch.isInFile || node.parts.length === 0 ? branch : this.#asFile(branch, node.size)
      if (top === undefined) return []
      const older = top.place?.older
      return Array.from(
        piecesBelow(node, { offset: top.place?.offset ?? 0 }),
        ({ link, offset }) => ({
          ...top,
          link,
          place: older && { older, offset },
        }),
      )
    }
    const entries = node.entries
      .filter(({ name }) => names.length === 0 || name === names[0])
      .map(({ name, link }) => ({
        link,
        path: names.length === 0 ? joinPath(path, name) : '',
        names: names.slice(1),
      }))
    return [...entries, ...node.shards.map(({ link }) => ({ link, path, names }))]
  }

  /**
   * Undefined for a file that may be another one renamed, which only the comparison can tell. If it
   * changes again before it is placed, there is no time for that.
   */
  #asFile(branch: Branch, size: number): Branch | undefined {
    const path = branch.path || (this.#version as Version).name
    const older = this.#olderFiles.find(path, size)
    if (older === undefined && size >= SMALLEST_PATCHED_BYTES) {
      if (!this.#newFiles.has(path)) this.#newFiles.set(path, branch.link.id)
      if (this.#newFiles.get(path) === branch.link.id) return undefined
    }
    return { ...branch, isInFile: true, place: older && { older, offset: 0 } }
  }
}
