import { once } from 'node:events'
import type { BlockSupply } from '../../content/fetch/fetcher.js'
import type { Link } from '../../content/unixfs/block.js'
import { isBlock } from '../../content/unixfs/hashes.js'
import { BadContentError, isRaw } from '../../content/unixfs/read-node.js'
import { breathe } from '../io/disk.js'
import type { Holdings } from './holdings.js'

const LARGEST_USUAL_BLOCK_BYTES = 1024 * 1024 + 1024
const USUAL_NODE_BYTES = 16 * 1024
const NO_BYTES = new Uint8Array()

/** One attempt at one version. Its first failure aborts `signal`. */
export interface Job {
  supply: BlockSupply
  holdings: Holdings
  signal: AbortSignal
  fail(error: unknown): void
}

export class NotOnDiskError extends Error {}

/** The supply of a job that must not wait for the network. */
export const DISK_ALONE: BlockSupply = {
  room: 1,
  async whenRoom() {},
  request() {
    throw new NotOnDiskError('A block is not on disk')
  },
  cancelAll() {},
}

/** A block that is needed. */
export interface Step {
  link: Link
  /** Inside the folder. */
  path: string
  /** The block is valid only during the call. It may add more steps, or throw. */
  use(block: Uint8Array): void
}

/** Undefined stands for work that needed no block. */
export type Steps = Iterator<Step | undefined>

export function badContent(path: string, problem: string): BadContentError {
  return new BadContentError(`Refusing ${path === '' ? 'the content' : `"${path}"`}: ${problem}`)
}

/** Names the path in an error about content. */
export function at<Result>(path: string, read: () => Result): Result {
  try {
    return read()
  } catch (error) {
    const isBare = error instanceof BadContentError && !error.message.startsWith('Refusing')
    throw isBare ? badContent(path, error.message) : error
  }
}

/** Takes steps, the latest list first, with blocks from the disk or else from the network. */
export class Walk {
  readonly #job: Job
  readonly #lists: Steps[] = []
  readonly #events = new EventTarget()
  #requests = 0
  #isTaking = false

  constructor(job: Job) {
    this.#job = job
  }

  get isDone(): boolean {
    return !this.#isTaking && this.#requests === 0
  }

  add(steps: Steps): void {
    this.#lists.push(steps)
    if (this.#isTaking) return
    this.#isTaking = true
    this.#takeAll().catch(this.#job.fail)
  }

  /** Rejects with the job's failure. */
  async done(): Promise<void> {
    const { signal } = this.#job
    while (!this.isDone && !signal.aborted) await this.#nextReport()
    signal.throwIfAborted()
  }

  /** The same, but false if it takes longer. */
  async doneWithin(mostMs: number): Promise<boolean> {
    const timer = setTimeout(() => this.#events.dispatchEvent(new Event('report')), mostMs)
    if (!this.isDone) await this.#nextReport()
    clearTimeout(timer)
    this.#job.signal.throwIfAborted()
    return this.isDone
  }

  #nextReport(): Promise<unknown> {
    return once(this.#events, 'report', { signal: this.#job.signal }).catch(() => {})
  }

  async #takeAll(): Promise<void> {
    const { supply, signal } = this.#job
    // Not within `add`, whose caller may still be using a block that the next step would replace.
    await undefined
    while (this.#lists.length > 0) {
      await (supply.room > 0 ? breathe(signal) : supply.whenRoom())
      signal.throwIfAborted()
      const top = this.#lists.length - 1
      const { done, value: step } = this.#lists[top].next()
      if (done) this.#lists.splice(top, 1)
      else if (step) this.#take(step)
    }
    this.#isTaking = false
    this.#report()
  }

  #take({ link, path, use }: Step): void {
    const { holdings, supply, signal, fail } = this.#job
    const held = isEmptyBlock(link) ? NO_BYTES : holdings.peek(link.id)
    if (held !== undefined) {
      at(path, () => use(held))
      return
    }
    this.#requests++
    const onBlock = (block: Uint8Array): void => {
      try {
        if (!signal.aborted) at(path, () => use(block))
      } catch (error) {
        fail(error)
      }
      this.#requests--
      this.#report()
    }
    supply.request({ link, path, bytes: likelyBytes(link), onBlock })
  }

  #report(): void {
    if (this.isDone) this.#events.dispatchEvent(new Event('report'))
  }
}

/** It is never asked for: Kubo does not send a block of no bytes. */
function isEmptyBlock(link: Link): boolean {
  return isRaw(link) && link.totalBytes === 0 && isBlock(link.id, NO_BYTES)
}

/** A link gives the size of all that is below it, which is the block's own only for a leaf. */
function likelyBytes(link: Link): number {
  if (link.totalBytes === 0) return USUAL_NODE_BYTES
  if (link.totalBytes <= LARGEST_USUAL_BLOCK_BYTES) return link.totalBytes
  return isRaw(link) ? LARGEST_USUAL_BLOCK_BYTES : USUAL_NODE_BYTES
}

/** For the few blocks that are needed one after the other. */
export async function withBlock(job: Job, step: Step): Promise<void> {
  const walk = new Walk(job)
  walk.add([step].values())
  await walk.done()
}
