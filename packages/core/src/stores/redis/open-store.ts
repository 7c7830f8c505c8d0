import type { MessageId } from '../../dedup/config.js'
import type { Claim, OpenStore, StoreSettings, Verdict } from '../../inbox/seen-store.js'
import { readStoreSettings } from '../../inbox/settings.js'
import { StoreDamagedError, StoreFailedError, StoreVersionError } from '../../inbox/store-errors.js'
import { CLAIM_PREFIX, FORMAT, formatKey, HANDLED, idKey, settingKey } from './layout.js'
import { Lease } from './lease.js'
import type { Pipeline } from './pipeline.js'

/**
 * One key for each id. A new id costs two plain commands and a duplicate one; scripts run only when
 * a handler fails or is slow.
 */
export class OpenRedisStore implements OpenStore<undefined> {
  settings: StoreSettings
  readonly #pipeline: Pipeline
  readonly #namespace: string
  readonly #leaseMs: number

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
    await this.#checkFormat()
    this.settings = { ...this.settings, ...(await this.#readSettings()) }
    await this.reconfigure(given)
  }

  async claim(ids: MessageId[], { ordered }: { ordered: boolean }): Promise<Claim<undefined>> {
    const keys = ids.map((id) => idKey(this.#namespace, id))
    const lease = new Lease(this.#pipeline, this.#leaseMs, keys)
    const found = await this.#take(lease, keys)
    const firstBusy = ordered ? found.indexOf('busy') : -1
    const isLate = (_: unknown, at: number): boolean =>
      firstBusy !== -1 && at > firstBusy && found[at] === 'claimed'
    if (firstBusy !== -1) await lease.release(keys.filter(isLate))
    const verdicts = found.map((verdict, at) => (isLate(verdict, at) ? 'busy' : verdict))
    const claimed = keys.filter((_, at) => verdicts[at] === 'claimed')
    lease.keepOnly(claimed)
    return {
      verdicts,
      get signal() {
        return lease.signal
      },
      commit: () => this.#commit(lease, claimed),
      release: () => lease.release(),
    }
  }

  record(id: MessageId): Promise<void> {
    return this.#record([idKey(this.#namespace, id)])
  }

  async has(id: MessageId): Promise<boolean> {
    const key = idKey(this.#namespace, id)
    const [value] = await this.#pipeline.each([key], () => ['GET', key])
    return verdictOf(value, key) === 'duplicate'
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

  async #checkFormat(): Promise<void> {
    const key = formatKey(this.#namespace)
    const [format] = await this.#pipeline
      .each([key], () => ['SET', key, FORMAT, 'NX', 'GET'])
      .catch((error: Error) => {
        // Older servers do not take NX and GET together.
        if (!error.message.includes('syntax error')) throw error
        throw new StoreFailedError('The server must be Redis 7.0 or later', error.cause)
      })
    if (format === null || format === FORMAT) return
    if (!(Number(format) > Number(FORMAT))) throw damaged(key)
    throw new StoreVersionError(
      `${key} says format ${format}, and this softstate reads format ${FORMAT}: upgrade it`,
    )
  }

  async #take(lease: Lease, keys: string[]): Promise<Verdict[]> {
    try {
      const found = (await lease.take()).map((value, at) => verdictOf(value, keys[at]))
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

  /** It needs no token: the handler did finish, whoever holds the claim by now. */
  async #commit(lease: Lease, keys: string[]): Promise<void> {
    try {
      await this.#record(keys)
    } catch (error) {
      void lease.release()
      throw error
    }
    lease.end()
  }

  async #record(keys: string[]): Promise<void> {
    const lifeMs = this.#lifeMs
    const expiry = lifeMs ? ['PX', lifeMs] : []
    await this.#pipeline.each(keys, (key) => ['SET', key, HANDLED, ...expiry])
  }

  /** It never shortens a life, which may stem from a retention that was not stored. */
  async #renew(keys: string[]): Promise<void> {
    const lifeMs = this.#lifeMs
    if (lifeMs) await this.#pipeline.each(keys, (key) => ['PEXPIRE', key, lifeMs, 'GT'])
    else await this.#record(keys)
  }

  get #lifeMs(): string | undefined {
    const retentionMs = Math.ceil(this.settings.retentionMs)
    return Number.isSafeInteger(retentionMs) ? `${retentionMs}` : undefined
  }
}

function verdictOf(value: unknown, key: string): Verdict {
  if (value === null) return 'claimed'
  if (value === HANDLED) return 'duplicate'
  if (String(value).startsWith(CLAIM_PREFIX)) return 'busy'
  throw damaged(key)
}

function damaged(key: string): Error {
  return new StoreDamagedError(`The Redis key ${key} holds an unknown value, and was left as it is`)
}
