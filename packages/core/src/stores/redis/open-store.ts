import type { MessageId } from '../../dedup/config.js'
import { parseKeptResult, stringifyKeptResult } from '../../inbox/kept-results.js'
import type {
  Claim,
  KeptResult,
  OpenStore,
  StoreSettings,
  Verdict,
} from '../../inbox/seen-store.js'
import { StoreFailedError, StoreVersionError } from '../../inbox/store-errors.js'
import {
  CLAIM_PREFIX,
  damagedKey,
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
import { Retention, readSetting } from './retention.js'
import { FORGET, RAISE_FORMAT, STORE } from './scripts.js'

/**
 * One key for each id. A new id costs two plain commands and a duplicate one; scripts run only for
 * a result, a renewal, or a handler that fails or is slow.
 */
export class OpenRedisStore implements OpenStore<undefined> {
  readonly keepsResults = true
  readonly keepsBytes = true
  readonly #pipeline: Pipeline
  readonly #namespace: string
  readonly #leaseMs: number
  readonly #retention: Retention
  #settings: StoreSettings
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
    this.#retention = new Retention(pipeline, encodedNamespace, defaults.retentionMs)
    this.#settings = defaults
  }

  get settings(): StoreSettings {
    const retentionMs = this.#retention.inForceMs
    if (retentionMs !== this.#settings.retentionMs)
      this.#settings = { ...this.#settings, retentionMs }
    return this.#settings
  }

  async open(given: Partial<StoreSettings>): Promise<void> {
    await this.#findOrCreate(given)
    // Release 0.1 did not record the retention, and any guess at it could let repeats through.
    const hasSettings = (await this.#get(hasSettingsKey(this.#namespace))) !== null
    const retentionMs = hasSettings ? this.#settings.retentionMs : Infinity
    this.#settings = { ...this.#settings, retentionMs, ...(await this.#readSettings()) }
    this.#retention.ownMs = this.#settings.retentionMs
    await this.#retention.finishRaise()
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
    await this.#store(idKey(this.#namespace, id), HANDLED)
  }

  async forget(id: MessageId): Promise<boolean> {
    const key = idKey(this.#namespace, id)
    const [value] = await this.#pipeline.evaluate(FORGET, [key])
    return verdictOf(value, key) === 'duplicate'
  }

  async has(id: MessageId): Promise<boolean> {
    const key = idKey(this.#namespace, id)
    return verdictOf(await this.#get(key), key) === 'duplicate'
  }

  /** A key for each setting, so that consumers which give different ones undo none of them. */
  async reconfigure({ retentionMs, ...others }: Partial<StoreSettings>): Promise<void> {
    if (retentionMs !== undefined) await this.#retention.store(retentionMs)
    for (const [name, value] of Object.entries(others)) {
      await this.#pipeline.one('SET', settingKey(this.#namespace, name), JSON.stringify(value))
    }
    this.#settings = { ...this.#settings, ...others }
  }

  close(): void {}

  async #readSettings(): Promise<Partial<StoreSettings>> {
    const stored = Object.keys(this.#settings).map((name) =>
      readSetting(this.#pipeline, settingKey(this.#namespace, name), name),
    )
    return Object.assign({}, ...(await Promise.all(stored)))
  }

  /**
   * A new namespace gets its mark first, so that only one of release 0.1 is seen without, and its
   * retention, so that consumers which start together do not take that for a raise.
   */
  async #findOrCreate({ retentionMs }: Partial<StoreSettings>): Promise<void> {
    const key = formatKey(this.#namespace)
    const isNew = (await this.#get(key)) === null
    if (isNew) await this.#setIfAbsent(hasSettingsKey(this.#namespace), '1')
    if (isNew && retentionMs !== undefined) {
      const retentionKey = settingKey(this.#namespace, 'retentionMs')
      await this.#setIfAbsent(retentionKey, JSON.stringify(retentionMs))
    }
    const format = await this.#setIfAbsent(key, PLAIN_FORMAT)
    if (format === null || format === PLAIN_FORMAT || format === FORMAT) return
    if (!(Number(format) > Number(FORMAT))) throw damagedKey(key)
    throw new StoreVersionError(
      `${key} says format ${format}, and this softstate reads format ${FORMAT}: upgrade it`,
    )
  }

  #get(key: string): Promise<unknown> {
    return this.#pipeline.one('GET', key)
  }

  /** Returns the value that was there. */
  #setIfAbsent(key: string, value: string): Promise<unknown> {
    return this.#pipeline.one('SET', key, value, 'NX', 'GET').catch((error: Error) => {
      // Older servers do not take NX and GET together.
      if (!error.message.includes('syntax error')) throw error
      throw new StoreFailedError('The server must be Redis 7.0 or later', error.cause)
    })
  }

  async #take(
    lease: Lease,
    keys: string[],
    results: (KeptResult | undefined)[],
  ): Promise<Verdict[]> {
    try {
      const [values] = await Promise.all([lease.take(), this.#retention.refresh()])
      const found = values.map((value, at) => {
        results.push(resultOf(value, keys[at]))
        return verdictOf(value, keys[at])
      })
      if (this.#settings.expiry === 'last-seen') {
        const repeated = keys.filter((_, at) => found[at] === 'duplicate')
        await this.#retention.stamp(repeated, () => this.#retention.extend(repeated))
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
      if (result) earlier = await this.#storeResult(keys[0], result)
      else {
        await this.#retention.stamp(keys, (expiry) =>
          this.#pipeline.each(keys, (key) => ['SET', key, HANDLED, ...expiry]),
        )
      }
    } catch (error) {
      void lease.release()
      throw error
    }
    lease.end()
    return earlier
  }

  async #storeResult(key: string, result: KeptResult): Promise<KeptResult | undefined> {
    if (!this.#isFormatRaised)
      await this.#pipeline.evaluate(RAISE_FORMAT, [formatKey(this.#namespace)])
    this.#isFormatRaised = true
    return this.#store(key, RESULT_PREFIX + stringifyKeptResult(result))
  }

  /** Returns the result that was there, which stays. */
  async #store(key: string, value: string): Promise<KeptResult | undefined> {
    const [earlier] = await this.#retention.stamp([key], (expiry) =>
      this.#pipeline.evaluate(STORE, [key], value, ...expiry),
    )
    return resultOf(earlier, key)
  }
}

function verdictOf(value: unknown, key: string): Verdict {
  if (value === null) return 'claimed'
  if (value === HANDLED) return 'duplicate'
  if (String(value).startsWith(CLAIM_PREFIX)) return 'busy'
  if (String(value).startsWith(RESULT_PREFIX)) return 'duplicate'
  throw damagedKey(key)
}

function resultOf(value: unknown, key: string): KeptResult | undefined {
  if (typeof value !== 'string' || !value.startsWith(RESULT_PREFIX)) return undefined
  const result = parseKeptResult(value.slice(RESULT_PREFIX.length))
  if (result === undefined) throw damagedKey(key)
  return result
}
