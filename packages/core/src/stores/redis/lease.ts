import { CLAIM_PREFIX } from './layout.js'
import type { Pipeline } from './pipeline.js'

const IF_OURS = "if redis.call('GET', KEYS[1]) == ARGV[1] then"
const RELEASE = `${IF_OURS} redis.call('DEL', KEYS[1]) end`
const RENEW = `${IF_OURS} redis.call('PEXPIRE', KEYS[1], ARGV[2]) end`
const RENEWALS_PER_LEASE = 3

/** A hold on some keys under one token, renewed until each of them is released or forgotten. */
export class Lease {
  readonly #pipeline: Pipeline
  readonly #durationMs: string
  readonly #token = CLAIM_PREFIX + crypto.randomUUID()
  readonly #renewals: NodeJS.Timeout
  #keys: string[]
  #isRenewing = false

  constructor(pipeline: Pipeline, durationMs: number, keys: string[]) {
    this.#pipeline = pipeline
    this.#durationMs = `${durationMs}`
    this.#keys = keys
    this.#renewals = setInterval(() => this.#renew(), durationMs / RENEWALS_PER_LEASE).unref()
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

  forget(keys: string[]): void {
    const gone = keys.length === this.#keys.length ? undefined : new Set(keys)
    this.keepOnly(gone ? this.#keys.filter((key) => !gone.has(key)) : [])
  }

  /** It never fails: a claim that cannot be released ends with its lease. */
  release(keys: string[]): Promise<void> {
    this.forget(keys)
    return this.#run(RELEASE, keys)
  }

  /** After a failure the next renewal tries again; a server that stays down fails the commit. */
  async #renew(): Promise<void> {
    if (this.#isRenewing) return
    this.#isRenewing = true
    await this.#run(RENEW, this.#keys)
    this.#isRenewing = false
  }

  async #run(script: string, keys: string[]): Promise<void> {
    await this.#pipeline
      .each(keys, (key) => ['EVAL', script, '1', key, this.#token, this.#durationMs])
      .catch(() => {})
  }
}
