import type { BlockRequest } from '../../content/fetch/dispatcher.js'
import type { Fetcher } from '../../content/fetch/fetcher.js'
import { type BlockId, cidOf, type Link, NO_CONTENT } from '../../content/unixfs/block.js'
import { isInline } from '../../content/unixfs/hashes.js'
import { type LoadNode, nodesFrom, type ReadAhead } from '../../content/unixfs/reader.js'
import { duration } from '../../runtime/words.js'
import type { HolderSearch } from './holder-search.js'
import { isEmptyBlock, likelyBytes } from './job.js'

const CHECK_MS = 100
export const AHEAD_BYTES = 8 * 1024 * 1024

/** No holder sent a block in time. */
export class BlockTimeoutError extends Error {
  override name = 'BlockTimeoutError'
}

interface OnDemandInit {
  fetcher: Fetcher
  /** It must be running, and know the root. */
  search: Pick<HolderSearch, 'problem'>
  /** A wait ends after this long if every holder lacks the block, or none has sent any since. */
  timeoutMs: number
  /** Gets each verified block once, however many wait for it. It is valid only during the call. */
  onBlock?(link: Link, block: Uint8Array): void
}

interface Waiter {
  sinceMs: number
  path: string
  resolve(block: Uint8Array): void
  reject(error: unknown): void
}

/** Fetches single blocks as readers need them. Readers of one block share its fetch. */
export class OnDemandBlocks {
  readonly #init: OnDemandInit
  readonly #fetches = new Map<BlockId, { request: BlockRequest; waiters: Set<Waiter> }>()
  #timer: NodeJS.Timeout | undefined

  constructor(init: OnDemandInit) {
    this.#init = init
  }

  /**
   * Gives what `take` makes of the verified block, which is valid only during that call. The fetch
   * ends when the last who waits for it has aborted.
   * @throws {BlockTimeoutError} Or the signal's reason.
   */
  async fetch<Result>(
    link: Link,
    { path, signal }: { path: string; signal: AbortSignal },
    take: (block: Uint8Array) => Result,
  ): Promise<Result> {
    const { fetcher } = this.#init
    if (isEmptyBlock(link)) return take(new Uint8Array())
    while (fetcher.room <= 0 && !signal.aborted) await fetcher.whenRoom()
    signal.throwIfAborted()
    const fetch = this.#fetches.get(link.id) ?? this.#begin(link, path)
    return new Promise((resolve, reject) => {
      const onAbort = (): void => waiter.reject(signal.reason)
      const waiter: Waiter = {
        sinceMs: performance.now(),
        path,
        resolve(block) {
          signal.removeEventListener('abort', onAbort)
          resolve(take(block))
        },
        reject: (error) => {
          signal.removeEventListener('abort', onAbort)
          reject(error)
          if (!fetch.waiters.delete(waiter) || fetch.waiters.size > 0) return
          this.#fetches.delete(link.id)
          fetcher.cancel(fetch.request)
        },
      }
      signal.addEventListener('abort', onAbort)
      fetch.waiters.add(waiter)
    })
  }

  /**
   * For one reader that keeps nothing: what is read ahead waits in memory until it is loaded.
   * `signal` must allow many listeners, as a `Lifetime`'s does.
   */
  reader(signal: AbortSignal): { load: LoadNode; ahead: ReadAhead } {
    const expected = new Map<BlockId, Promise<Uint8Array>>()
    const read = (link: Link, path: string): Promise<Uint8Array> =>
      expected.get(link.id) ?? this.fetch(link, { path, signal }, (block) => Buffer.from(block))
    return {
      load: nodesFrom((link, path) => read(link, path).finally(() => expected.delete(link.id))),
      ahead: {
        bytes: AHEAD_BYTES,
        expect(link, path) {
          if (isInline(link.id)) return
          const block = read(link, path)
          expected.set(link.id, block)
          block.catch(() => expected.delete(link.id))
        },
      },
    }
  }

  #begin(link: Link, path: string) {
    const waiters = new Set<Waiter>()
    const onBlock = (block: Uint8Array): void => {
      this.#fetches.delete(link.id)
      this.#init.onBlock?.(link, block)
      for (const waiter of waiters) waiter.resolve(block)
    }
    const fetch = { request: { link, path, bytes: likelyBytes(link), onBlock }, waiters }
    this.#fetches.set(link.id, fetch)
    this.#init.fetcher.request(fetch.request)
    this.#timer ??= setTimeout(() => this.#endLongWaits(), CHECK_MS)
    return fetch
  }

  #endLongWaits(): void {
    const { fetcher, search, timeoutMs } = this.#init
    const dueMs = performance.now() - timeoutMs
    for (const [id, { request, waiters }] of this.#fetches) {
      if (fetcher.fetched.lastAtMs > dueMs && !fetcher.wants.isMissing(id)) continue
      for (const { sinceMs, path, reject } of waiters) {
        if (sinceMs > dueMs) continue
        const what = path === '' ? `${cidOf(request.link)}` : `a block of "${path}"`
        const why =
          id === NO_CONTENT.id ? 'It is still being written at the origin.' : search.problem
        const message = `No provider sent ${what} within ${duration(timeoutMs)}. ${why ?? ''}`
        reject(new BlockTimeoutError(message.trim()))
      }
    }
    this.#timer = this.#fetches.size > 0 ? this.#timer?.refresh() : undefined
  }
}
