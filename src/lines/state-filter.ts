import { type DeduplicatorConfig, Inbox } from '@softstate/core'
import { type Datastore, Key } from 'interface-datastore'
import { datastoreStore } from '../stores/datastore/index.js'
import { openStateDatastore } from '../stores/state-datastore.js'
import { InvalidOptionsError } from './errors.js'
import type { Filter } from './filter.js'
import { passThrough } from './inbox-pass.js'

const SETTINGS = new Key('/softstate/dedupe/settings')
const VERSION = 1

interface Settings {
  version: number
  /** Null for whole lines. */
  key: string | null
  max: number
}

export async function stateFilter(
  folder: string,
  config: DeduplicatorConfig,
  flags: { key?: string; max: number },
): Promise<Filter> {
  const settings: Settings = { version: VERSION, key: flags.key ?? null, max: flags.max }
  const datastore = await openStateDatastore(folder)
  try {
    const recorded = await readSettings(datastore, folder)
    if (recorded && recorded.key !== settings.key) {
      throw new InvalidOptionsError(
        `The state folder ${folder} was made ${describeKey(recorded)}, and cannot be used ${describeKey(settings)}`,
      )
    }
    const store = datastoreStore(datastore, { namespace: 'dedupe' })
    const inbox = await Inbox.open({ ...config, store })
    const wasCutDown = flags.max < (recorded?.max ?? 0) && inbox.stats().totalTracked === flags.max
    const pass = passThrough(inbox)
    let saved: unknown
    return {
      async pass(...args) {
        // Not before there is an id, so that a mistyped --key does not claim a new folder.
        saved ??= datastore.put(SETTINGS, Buffer.from(JSON.stringify(settings)))
        await saved
        await pass(...args)
      },
      hasForgotten: () => wasCutDown || inbox.evictedLive > 0,
      close: () => inbox.close().finally(() => datastore.close()),
    }
  } catch (error) {
    await datastore.close()
    throw error
  }
}

async function readSettings(datastore: Datastore, folder: string): Promise<Settings | undefined> {
  if (!(await datastore.has(SETTINGS))) return undefined
  const settings = parseJson(await datastore.get(SETTINGS))
  if (Number(settings?.version) > VERSION) {
    throw new Error(`The state folder ${folder} is from a newer softstate: upgrade it`)
  }
  const hasKey = settings?.key === null || typeof settings?.key === 'string'
  if (settings?.version !== VERSION || !hasKey || typeof settings.max !== 'number') {
    throw new Error(`The state folder ${folder} is damaged (${SETTINGS}) and was left as it is`)
  }
  return settings as Settings
}

function parseJson(bytes: Uint8Array): Partial<Settings> | undefined {
  try {
    return JSON.parse(new TextDecoder().decode(bytes))
  } catch {
    return undefined
  }
}

function describeKey({ key }: Settings): string {
  return key === null ? 'without --key' : `with --key ${key}`
}
