import type { MessageId } from '../../dedup/config.js'
import { parseKeptResult } from '../../inbox/kept-results.js'
import type {
  Claim,
  KeptResult,
  OpenStore,
  StoreSettings,
  Verdict,
} from '../../inbox/seen-store.js'
import { readStoreSettings } from '../../inbox/settings.js'
import { StoreDamagedError, StoreFailedError, StoreVersionError } from '../../inbox/store-errors.js'
import {
  CLAIM_PREFIX,
  FORMAT,
  formatKey,
  HANDLED,
  hasSettingsKey,
  idKey,
  PLAIN_FORMAT,
  RESULT_PREFIX,
  settingKey,
} from './layout.js'
import { Lease } from './lease.js'
import type { Pipeline } from './pipeline.js'
import { FORGET, RAISE_FORMAT, RENEW, STORE } from './scripts.js'

/**
 * One key for each id. A new id costs two plain commands and a duplicate one; scripts run only for
 * a result, a renewal, or a handler that fails or is slow.
 */
export class OpenRedisStore implements OpenStore<undefined> {
  readonly keepsResults = true
  settings: StoreSettings
  readonly #pipeline: Pipeline
  readonly #namespace: string
  readonly #leaseMs: number
  #isFormatRaised = false

  constructor(
    pipeline: Pipeline,
    encodedNamespace: string,
    leaseMs: number,
    defaults: StoreSettings,
  ) {
    this.#pipeline = pipeline
    this.#namespace = encodedNamespace
    this.#leaseMs = leaseMs
    this.settings = defaults
  }

  async open(given: Partial<StoreSettings>): Promise<void> {
    await this.#findOrCreate()
    // Release 0.1 did not record the retention, and any guess at it could let repeats through.
    const hasSettings = (await this.#get(hasSettingsKey(this.#namespace))) !== null
    const retentionMs = hasSettings ? this.settings.retentionMs : Infinity
    this.settings = { ...this.settings, retentionMs, ...(await this.#readSettings()) }
    await this.reconfigure(given)
  }

  async claim(ids: MessageId[], { ordered }: { ordered: boolean }): Promise<Claim<undefined>> {
    const keys = ids.map((id) => idKey(this.#namespace, id))
    const lease = new Lease(this.#pipeline, this.#leaseMs, keys)
    const results: (KeptResult | undefined)[] = []
    const found = await this.#take(lease, keys, results)
    const firstBusy = ordered ? found.indexOf('busy') : -1
    const isLate = (_: unknown, at: number): boolean =>
      firstBusy !== -1 && at > firstBusy && found[at] === 'claimed'
    if (firstBusy !== -1) await lease.release(keys.filter(isLate))
    const verdicts = found.map((verdict, at) => (isLate(verdict, at) ? 'busy' : verdict))
    const claimed = keys.filter((_, at) => verdicts[at] === 'claimed')
    lease.keepOnly(claimed)
    return {
      verdicts,
      results,
      get signal() {
        return lease.signal
      },
      commit: async (result) => {
        const earlier = await this.#commit(lease, claimed, result)
        if (earlier) results[0] = earlier
      },
      release: () => lease.release(),
    }
  }

  async record(id: MessageId): Promise<void> {
    await this.#run(STORE, [idKey(this.#namespace, id)], HANDLED, ...this.#expiry)
  }

  async forget(id: MessageId): Promise<boolean> {
    const key = idKey(this.#namespace, id)
    const [value] = await this.#run(FORGET, [key])
    return verdictOf(value, key) === 'duplicate'
  }

  async has(id: MessageId): Promise<boolean> {
    const key = idKey(this.#namespace, id)
    return verdictOf(await this.#get(key), key) === 'duplicate'
  }

  /** A key for each setting, so that consumers which give different ones undo none of them. */
  async reconfigure(changes: Partial<StoreSettings>): Promise<void> {
    for (const [name, value] of Object.entries(changes)) {
      const key = settingKey(this.#namespace, name)
      await this.#pipeline.each([key], () => ['SET', key, JSON.stringify(value)])
    }
    this.settings = { ...this.settings, ...changes }
  }

  close(): void {}

  async #readSettings(): Promise<Partial<StoreSettings>> {
    const names = Object.keys(this.settings)
    const keys = names.map((name) => settingKey(this.#namespace, name))
    const values = await this.#pipeline.each(keys, (key) => ['GET', key])
    const stored = values.map((json, at) => {
      try {
        return json === null ? {} : readStoreSettings({ [names[at]]: JSON.parse(`${json}`) })
      } catch {
        throw damaged(keys[at])
      }
    })
    return Object.assign({}, ...stored)
  }

  /** A new namespace gets its mark first, so that only one of release 0.1 is seen without. */
  async #findOrCreate(): Promise<void> {
    const key = formatKey(this.#namespace)
    const isNew = (await this.#get(key)) === null
    if (isNew) await this.#setIfAbsent(hasSettingsKey(this.#namespace), '1')
    const format = await this.#setIfAbsent(key, PLAIN_FORMAT)
    if (format === null || format === PLAIN_FORMAT || format === FORMAT) return
    if (!(Number(format) > Number(FORMAT))) throw damaged(key)
    throw new StoreVersionError(
      `${key} says format ${format}, and this softstate reads format ${FORMAT}: upgrade it`,
    )
  }

  async #get(key: string): Promise<unknown> {
    const [value] = await this.#pipeline.each([key], () => ['GET', key])
    return value
  }

  /** Returns the value that was there. */
  async #setIfAbsent(key: string, value: string): Promise<unknown> {
    const [earlier] = await this.#pipeline
      .each([key], () => ['SET', key, value, 'NX', 'GET'])
      .catch((error: Error) => {
        // Older servers do not take NX and GET together.
        if (!error.message.includes('syntax error')) throw error
        throw new StoreFailedError('The server must be Redis 7.0 or later', error.cause)
      })
    return earlier
  }

  async #take(
    lease: Lease,
    keys: string[],
    results: (KeptResult | undefined)[],
  ): Promise<Verdict[]> {
    try {
      const found = (await lease.take()).map((value, at) => {
        results.push(resultOf(value, keys[at]))
        return verdictOf(value, keys[at])
      })
      if (this.settings.expiry === 'last-seen') {
        await this.#renew(keys.filter((_, at) => found[at] === 'duplicate'))
      }
      return found
    } catch (error) {
      // Not awaited, since a stalled server would double the wait.
      void lease.release()
      throw error
    }
  }

  /**
   * It needs no token: the handler did finish, whoever holds the claim by now. Returns the result of
   * one that finished sooner.
   */
  async #commit(
    lease: Lease,
    keys: string[],
    result?: KeptResult,
  ): Promise<KeptResult | undefined> {
    let earlier: KeptResult | undefined
    try {
      const expiry = this.#expiry
      if (result) earlier = await this.#storeResult(keys[0], result)
      else await this.#pipeline.each(keys, (key) => ['SET', key, HANDLED, ...expiry])
    } catch (error) {
      void lease.release()
      throw error
    }
    lease.end()
    return earlier
  }

  async #storeResult(key: string, result: KeptResult): Promise<KeptResult | undefined> {
    if (!this.#isFormatRaised) await this.#run(RAISE_FORMAT, [formatKey(this.#namespace)])
    this.#isFormatRaised = true
    const value = RESULT_PREFIX + JSON.stringify(result)
    const [earlier] = await this.#run(STORE, [key], value, ...this.#expiry)
    return resultOf(earlier, key)
  }

  /** It never shortens a life, which may stem from a retention that was not stored. */
  async #renew(keys: string[]): Promise<void> {
    await this.#run(RENEW, keys, ...this.#expiry.slice(1))
  }

  #run(script: string, keys: string[], ...args: string[]): Promise<unknown[]> {
    return this.#pipeline.each(keys, (key) => ['EVAL', script, '1', key, ...args])
  }

  /** As options of SET. */
  get #expiry(): string[] {
    const retentionMs = Math.ceil(this.settings.retentionMs)
    return Number.isSafeInteger(retentionMs) ? ['PX', `${retentionMs}`] : []
  }
}

function verdictOf(value: unknown, key: string): Verdict {
  if (value === null) return 'claimed'
  if (value === HANDLED) return 'duplicate'
  if (String(value).startsWith(CLAIM_PREFIX)) return 'busy'
  if (String(value).startsWith(RESULT_PREFIX)) return 'duplicate'
  throw damaged(key)
}

function resultOf(value: unknown, key: string): KeptResult | undefined {
  if (typeof value !== 'string' || !value.startsWith(RESULT_PREFIX)) return undefined
  const result = parseKeptResult(value.slice(RESULT_PREFIX.length))
  if (result === undefined) throw damaged(key)
  return result
}

function damaged(key: string): Error {
  return new StoreDamagedError(`The Redis key ${key} holds an unknown value, and was left as it is`)
}
