import { CLAIM_PREFIX } from './layout.js'
import type { Pipeline } from './pipeline.js'
import { DELETE_IF_EQUAL } from './scripts.js'

const RENEW =
  "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('PEXPIRE', KEYS[1], ARGV[2]) end"
const RENEWALS_PER_LEASE = 3

/** A hold on some keys under one token, renewed until it is ended or released. */
export class Lease {
  readonly #pipeline: Pipeline
  readonly #durationMs: string
  readonly #token = CLAIM_PREFIX + crypto.randomUUID()
  readonly #renewals: NodeJS.Timeout
  #keys: string[]
  #isRenewing = false
  #unansweredRenewals = 0
  #lost: AbortController | undefined

  constructor(pipeline: Pipeline, durationMs: number, keys: string[]) {
    this.#pipeline = pipeline
    this.#durationMs = `${durationMs}`
    this.#keys = keys
    this.#renewals = setInterval(() => this.#renew(), durationMs / RENEWALS_PER_LEASE).unref()
  }

  /** Fires when a key is found to have been lost, or a whole lease has passed with no renewal. */
  get signal(): AbortSignal {
    this.#lost ??= new AbortController()
    return this.#lost.signal
  }

  /** Takes the keys that are free, for which it returns null; for the others, their values. */
  take(): Promise<unknown[]> {
    return this.#pipeline.each(this.#keys, (key) => [
      'SET',
      key,
      this.#token,
      'NX',
      'PX',
      this.#durationMs,
      'GET',
    ])
  }

  keepOnly(keys: string[]): void {
    this.#keys = keys
    if (keys.length === 0) clearInterval(this.#renewals)
  }

  end(): void {
    this.keepOnly([])
  }

  /** It never fails: a claim that cannot be released ends with its lease. */
  async release(keys = this.#keys): Promise<void> {
    const gone = new Set(keys)
    this.keepOnly(this.#keys.filter((key) => !gone.has(key)))
    await this.#run(DELETE_IF_EQUAL, keys)
  }

  /** After a failure the next renewal tries again; a server that stays down fails the commit. */
  async #renew(): Promise<void> {
    if (++this.#unansweredRenewals >= RENEWALS_PER_LEASE) this.#lose()
    if (this.#isRenewing) return
    this.#isRenewing = true
    const keys = this.#keys
    const replies = await this.#run(RENEW, keys)
    this.#isRenewing = false
    if (replies !== undefined) this.#unansweredRenewals = 0
    // If the keys have changed since, those that were not ours had never been, or are handled.
    if (keys === this.#keys && replies?.includes(null)) this.#lose()
  }

  #lose(): void {
    this.#lost ??= new AbortController()
    this.#lost.abort(new Error('The lease was lost, so another consumer may handle the message'))
  }

  #run(script: string, keys: string[]): Promise<unknown[] | undefined> {
    return this.#pipeline
      .evaluate(script, keys, this.#token, this.#durationMs)
      .catch(() => undefined)
  }
}
