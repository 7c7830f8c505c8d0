import type { StoreSettings } from '../../inbox/seen-store.js'
import { readStoreSettings } from '../../inbox/settings.js'
import { damagedKey, idKeyPattern, raisingKey, settingKey } from './layout.js'
import type { Pipeline } from './pipeline.js'
import { DELETE_IF_EQUAL, RENEW } from './scripts.js'
import { requireScan } from './server-checks.js'

/** A write that ends later than this after the stored retention was last read checks it again. */
const TRUSTED_MS = 1000
/** For clocks that run at different rates, and timers that fire early. */
const MARGIN_MS = 50

/**
 * One namespace's retention, which Redis holds as each key's time to live. Whoever raises it extends
 * the ids that were stored until `TRUSTED_MS` later, and each consumer sees to its own from then on.
 */
export class Retention {
  readonly #pipeline: Pipeline
  readonly #namespace: string
  readonly #key: string
  /** What this consumer opened with, or was given since. */
  ownMs: number
  #storedMs = 0
  #readAtMs = -Infinity
  #reading: Promise<void> | undefined

  constructor(pipeline: Pipeline, encodedNamespace: string, ownMs: number) {
    this.#pipeline = pipeline
    this.#namespace = encodedNamespace
    this.#key = settingKey(encodedNamespace, 'retentionMs')
    this.ownMs = ownMs
  }

  /** Never less than its own, so that a restart elsewhere with an old setting changes nothing here. */
  get inForceMs(): number {
    return Math.max(this.ownMs, this.#storedMs)
  }

  /** Reads the stored retention, unless that was begun lately. */
  refresh(): Promise<void> | undefined {
    const nowMs = performance.now()
    if (nowMs - this.#readAtMs < TRUSTED_MS) return this.#reading
    this.#readAtMs = nowMs
    this.#reading = this.#read(this.#key).then(
      (storedMs = 0) => {
        this.#storedMs = storedMs
        if (this.#readAtMs === nowMs) this.#reading = undefined
      },
      (error) => {
        this.#readAtMs = -Infinity
        throw error
      },
    )
    return this.#reading
  }

  /** Runs `write`, which gives `keys` a life by these options of SET, and follows a raise it missed. */
  async stamp<Reply>(keys: string[], write: (expiry: string[]) => Promise<Reply>): Promise<Reply> {
    const usedMs = this.inForceMs
    const reply = await write(expiryOptions(usedMs))
    await this.refresh()
    if (this.inForceMs > usedMs) await this.extend(keys)
    return reply
  }

  /** Gives those of `keys` that are handled at least this long to live. */
  async extend(keys: string[], lifeMs = this.inForceMs): Promise<void> {
    await this.#pipeline.evaluate(RENEW, keys, ...expiryOptions(lifeMs).slice(1))
  }

  /** With none stored, the ids have some consumer's default, so any retention may be a raise. */
  async store(retentionMs: number): Promise<void> {
    const json = JSON.stringify(retentionMs)
    const isRaise = retentionMs > ((await this.#read(this.#key)) ?? 0)
    if (isRaise) await requireScan(this.#pipeline)
    if (isRaise) await this.#pipeline.one('SET', raisingKey(this.#namespace), json)
    await this.#pipeline.one('SET', this.#key, json)
    this.ownMs = retentionMs
    this.#storedMs = retentionMs
    if (isRaise) await this.#extendAll(retentionMs)
  }

  /** Completes a raise that is under way, since its process may have died. */
  async finishRaise(): Promise<void> {
    const retentionMs = await this.#read(raisingKey(this.#namespace))
    if (retentionMs === undefined) return
    await requireScan(this.#pipeline)
    await this.#extendAll(retentionMs)
  }

  /** A key does not tell its age, so each gets the whole retention. That also makes a rerun safe. */
  async #extendAll(retentionMs: number): Promise<void> {
    const pattern = idKeyPattern(this.#namespace)
    let haveAllLearned = false
    const learning = new Promise((resolve) => setTimeout(resolve, TRUSTED_MS + MARGIN_MS)).then(
      () => {
        haveAllLearned = true
      },
    )
    // The first pass saves ids that would expire during the wait.
    for await (const keys of this.#pipeline.scan(pattern)) {
      await this.extend(keys, retentionMs)
      if (haveAllLearned) break
    }
    await learning
    for await (const keys of this.#pipeline.scan(pattern)) await this.extend(keys, retentionMs)
    const mark = raisingKey(this.#namespace)
    await this.#pipeline.evaluate(DELETE_IF_EQUAL, [mark], JSON.stringify(retentionMs))
  }

  async #read(key: string): Promise<number | undefined> {
    return (await readSetting(this.#pipeline, key, 'retentionMs')).retentionMs
  }
}

/** Empty if the key is absent. */
export async function readSetting(
  pipeline: Pipeline,
  key: string,
  name: string,
): Promise<Partial<StoreSettings>> {
  const json = await pipeline.one('GET', key)
  try {
    return json === null ? {} : readStoreSettings({ [name]: JSON.parse(`${json}`) })
  } catch {
    throw damagedKey(key)
  }
}

function expiryOptions(lifeMs: number): string[] {
  const wholeMs = Math.ceil(lifeMs)
  return Number.isSafeInteger(wholeMs) ? ['PX', `${wholeMs}`] : []
}
