import { setMaxListeners } from 'node:events'
import type { BlockRequest } from '../../content/fetch/dispatcher.js'
import type { Fetcher } from '../../content/fetch/fetcher.js'
import type { BlockId, Link } from '../../content/unixfs/block.js'
import { isBlock } from '../../content/unixfs/hashes.js'
import { at, isRaw, readNode, type UnixFsNode } from '../../content/unixfs/read-node.js'
import { Pause } from '../../runtime/loop.js'
import { shareThread } from '../io/walk.js'
import type { Holdings } from './holdings.js'
import type { OlderFiles } from './older-files.js'

const LARGEST_USUAL_BLOCK_BYTES = 1024 * 1024 + 1024
const USUAL_NODE_BYTES = 16 * 1024
const NO_BYTES = new Uint8Array()

/** One attempt at one version. Its first failure aborts `signal`. */
export interface Job {
  /** Without one, a block that is not on disk fails the job with a `NotOnDiskError`. */
  supply: Fetcher | undefined
  holdings: Holdings
  /** The verified blocks that came before they were needed. */
  early: { get(id: BlockId): Uint8Array | undefined }
  olderFiles: OlderFiles
  signal: AbortSignal
  fail(error: unknown): void
}

export class NotOnDiskError extends Error {}

/** A block that is needed. */
export interface Step extends Pick<BlockRequest, 'link' | 'path' | 'place'> {
  /** A file's data is valid only during the call. It may add more steps, or throw. */
  use(node: UnixFsNode): void
}

/** Gives `work` a controller that `stopped` aborts, as does the end of the work. */
export async function withController<Result>(
  stopped: AbortSignal,
  work: (controller: AbortController) => Promise<Result>,
): Promise<Result> {
  stopped.throwIfAborted()
  const controller = new AbortController()
  const passOn = (): void => controller.abort(stopped.reason)
  setMaxListeners(0, controller.signal)
  stopped.addEventListener('abort', passOn)
  return work(controller).finally(() => {
    stopped.removeEventListener('abort', passOn)
    controller.abort()
  })
}

/** Takes steps, the latest list first, with blocks from the disk or else from the network. */
export class StepQueue {
  readonly #job: Job
  readonly #lists: Iterator<Step | undefined>[] = []
  readonly #pause = new Pause()
  #unfinished = 0

  constructor(job: Job) {
    this.#job = job
  }

  get isDone(): boolean {
    return this.#unfinished === 0
  }

  /** It can do nothing more until a block comes. */
  get isIdle(): boolean {
    return this.#lists.length === 0 || (this.#job.supply?.room ?? 1) <= 0
  }

  /** Undefined stands for work that needed no block. */
  add(steps: Iterator<Step | undefined>): void {
    if (this.#lists.push(steps) === 1) this.include(this.#takeAll())
  }

  /** The queue is not done before `work` is, and its failure is the job's. */
  include(work: Promise<unknown>): void {
    this.#unfinished++
    work.catch(this.#job.fail).then(this.#finishOne)
  }

  /** False if it takes longer. Rejects with the job's failure. */
  async done(mostMs = Infinity): Promise<boolean> {
    if (!this.isDone) await this.#pause.wait(mostMs, this.#job)
    this.#job.signal.throwIfAborted()
    return this.isDone
  }

  readonly #finishOne = (): void => {
    if (--this.#unfinished === 0) this.#pause.wake()
  }

  async #takeAll(): Promise<void> {
    const { supply, signal } = this.#job
    // It awaits first, since the caller of `add` may still use a block that the next step replaces.
    while (this.#lists.length > 0) {
      await (supply && supply.room <= 0 ? supply.whenRoom() : shareThread())
      signal.throwIfAborted()
      const top = this.#lists.length - 1
      const { done, value: step } = this.#lists[top].next()
      if (done) this.#lists.splice(top, 1)
      else if (step) this.#take(step)
    }
  }

  #take({ link, path, place, use }: Step): void {
    const { holdings, supply, signal, fail } = this.#job
    const held = isEmptyBlock(link) ? NO_BYTES : holdings.peek(link.id)
    if (held !== undefined) return void at(path, () => use(readNode(link, held)))
    if (!supply) throw new NotOnDiskError('A block is not on disk')
    this.#unfinished++
    const onBlock = (block: Uint8Array): void => {
      try {
        if (!signal.aborted) at(path, () => use(holdings.keepNode(link, block)))
      } catch (error) {
        fail(error)
      }
      this.#finishOne()
    }
    const early = this.#job.early.get(link.id)
    if (early) onBlock(early)
    else supply.request({ link, path, place, bytes: likelyBytes(link), onBlock })
  }
}

/** It is never asked for: Kubo does not send a block of no bytes. */
export function isEmptyBlock(link: Link): boolean {
  return isRaw(link) && link.totalBytes === 0 && isBlock(link.id, NO_BYTES)
}

/** A link gives the size of all that is below it, which is the block's own only for a leaf. */
export function likelyBytes(link: Link): number {
  if (link.totalBytes === 0) return USUAL_NODE_BYTES
  if (link.totalBytes <= LARGEST_USUAL_BLOCK_BYTES) return link.totalBytes
  return isRaw(link) ? LARGEST_USUAL_BLOCK_BYTES : USUAL_NODE_BYTES
}
