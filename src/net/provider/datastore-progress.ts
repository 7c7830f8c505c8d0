import type { ContentHash, Cursor, ProgressStore } from '@softstate/core'
import { withDefaults } from '@softstate/core/internal'
import type { Batch, Datastore } from 'interface-datastore'
import { Key } from 'interface-datastore/key'
import { isNumber, isText, shaped, VersionedJson } from '../../runtime/versioned-json.js'
import { HashKeys } from './hash-keys.js'

const EPOCH = /^\d+-\d+$/
const MARK = /^(\d+-\d+)(?: (-?\d+))?$/
/** Small enough that building one batch does not hold up the event loop. */
const WRITES_PER_BATCH = 2_000

type Mark = { key: Key; dueAtMs: number }

export interface DatastoreProgressOptions {
  /** Names the network and the node's addresses. Progress saved under another does not count. */
  scope: string
  /** Where in the datastore it lives. Default: `/softstate/progress`. */
  prefix?: string
}

/** Version 1 has the same head. Its marks have no due times. */
const HEAD = new VersionedJson({
  version: 2,
  parse: shaped({
    scope: isText,
    /** Drawn for each fresh start. Only marks that hold it count, so old ones need no wiping. */
    epoch: (value): value is string => isText(value) && EPOCH.test(value),
    cursor: isCursor,
  }),
})

/**
 * Keeps a `Republisher`'s progress in a datastore. If what is there is damaged or has a newer
 * version, every method rejects (`StoreDamagedError`, `StoreVersionError`) and nothing is written.
 *
 * @example datastoreProgress(datastore, { scope: `${protocol} ${addresses.join(' ')}` })
 * @throws {TypeError} Without a scope.
 */
export function datastoreProgress(
  datastore: Datastore,
  options: DatastoreProgressOptions,
): Required<ProgressStore> {
  const { scope, prefix } = withDefaults({ scope: '', prefix: '/softstate/progress' }, options)
  if (typeof scope !== 'string' || scope === '') {
    throw new TypeError('scope must be a string that names the network and the addresses')
  }
  const headKey = new Key(`${prefix}/head`)
  const markKeys = new HashKeys(`${prefix}/accepted`)

  async function readHead(): Promise<{ epoch: string; cursor: Cursor } | undefined> {
    const head = await HEAD.get(datastore, headKey)
    return head?.scope === scope ? head : undefined
  }

  /** Lists the marks that count, and deletes those that another epoch or timing left behind. */
  async function* marksOf(timing: 'sweep' | 'jitter'): AsyncGenerator<Mark> {
    const head = await readHead()
    if (head === undefined) return
    const text = new TextDecoder()
    for await (const { key, value } of datastore.query({ prefix: markKeys.prefix })) {
      const [, epoch, dueAtMs] = MARK.exec(text.decode(value)) ?? []
      const writtenBy = dueAtMs === undefined ? 'sweep' : 'jitter'
      if (epoch === head.epoch && writtenBy === timing) yield { key, dueAtMs: Number(dueAtMs) }
      else if (epoch !== undefined) await datastore.delete(key)
    }
  }

  async function write(
    hashes: readonly ContentHash[],
    change: (batch: Batch, key: Key, index: number) => void,
  ): Promise<void> {
    for (let start = 0; start < hashes.length; start += WRITES_PER_BATCH) {
      const batch = datastore.batch()
      const end = Math.min(hashes.length, start + WRITES_PER_BATCH)
      for (let index = start; index < end; index++)
        change(batch, markKeys.keyOf(hashes[index]), index)
      await batch.commit()
    }
  }

  return {
    async cursor() {
      return (await readHead())?.cursor
    },
    async *accepted() {
      const marks = marksOf('sweep')
      async function* keys(): AsyncGenerator<Key> {
        for await (const { key } of marks) yield key
      }
      yield* markKeys.hashesOf(keys())
    },
    async *dueTimes() {
      for await (const { key, dueAtMs } of marksOf('jitter')) {
        for await (const hash of markKeys.hashesOf([key])) yield { hash, dueAtMs }
      }
    },
    async save({ cursor, accepted, dueAtMs, forgotten }) {
      const head = await readHead()
      // A node that starts before it has all its addresses must not lose its progress to that moment.
      if (head === undefined && accepted.length === 0) return
      const epoch = head?.epoch ?? crypto.getRandomValues(new Uint32Array(2)).join('-')
      const text = new TextEncoder()
      const plainMark = text.encode(epoch)
      await write(forgotten, (batch, key) => batch.delete(key))
      await write(accepted, (batch, key, index) =>
        batch.put(key, dueAtMs ? text.encode(`${epoch} ${Math.floor(dueAtMs[index])}`) : plainMark),
      )
      const { position, atMs } = cursor
      const next = { scope, epoch, cursor: { position, atMs } }
      await HEAD.put(datastore, headKey, next)
    },
  }
}

function isCursor(value: unknown): value is Cursor {
  const { position, atMs } = Object(value)
  return isNumber(atMs) && isNumber(position) && position >= 0 && position < 1
}
