import { onTestFinished } from 'vitest'
import { Republisher } from '../../packages/core/src/index.js'
import { hashOfKey, keyOfHash } from '../../sim/keys.js'
import { VirtualClock } from '../../sim/virtual-clock.js'
import { seededRandom } from '../support/random.js'

export { hashOfKey as hash }

export const range = (count, first = 0) => Array.from({ length: count }, (_, at) => first + at)
export const never = () => new Promise(() => {})

export function deferred() {
  return Promise.withResolvers()
}

/** A store that jitter can use too. */
export function timedProgress() {
  const store = memoryProgress()
  const { save } = store
  const times = new Map()
  store.dueTimes = () =>
    [...store.keys].map((key) => ({ hash: hashOfKey(key), dueAtMs: times.get(key) }))
  store.save = (update) => {
    for (const [at, hash] of update.accepted.entries())
      times.set(keyOfHash(hash), update.dueAtMs[at])
    return save(update)
  }
  return store
}

export function memoryProgress() {
  const store = {
    saved: undefined,
    keys: new Set(),
    cursor: async () => store.saved,
    accepted: () => [...store.keys].map((key) => hashOfKey(key)),
    async save({ cursor, accepted, forgotten }) {
      for (const hash of accepted) store.keys.add(keyOfHash(hash))
      for (const hash of forgotten) store.keys.delete(keyOfHash(hash))
      store.saved = cursor
    },
  }
  return store
}

/**
 * A Republisher on virtual time, with keys as numbers. Its ports call the returned object's
 * methods, so a test may swap any of them at any moment.
 */
export function setUp({
  cached = [],
  origin = [],
  peers = ['a', 'b'],
  clock,
  audit,
  ...options
} = {}) {
  const rig = {
    clock: clock ?? new VirtualClock(),
    cached: new Set(cached),
    origin: new Set(origin),
    peers,
    sends: [],
    events: [],
    listCached: () => [...rig.cached].map((key) => hashOfKey(key)),
    listOrigin: () => [...rig.origin].map((key) => hashOfKey(key)),
    coverage: (key) => Uint8Array.of(rig.cached.has(key) || rig.origin.has(key) ? 1 : 0),
    receivers: async (_key, count) => rig.peers.slice(0, count),
    answer: async (_receiver, keys) => keys.map(() => true),
    add(...keys) {
      for (const key of keys) {
        rig.cached.add(key)
        rig.republisher.added(hashOfKey(key))
      }
    },
    evict(key) {
      rig.cached.delete(key)
      rig.republisher.evicted(hashOfKey(key))
    },
    inspect: (key) => rig.republisher.inspect(hashOfKey(key)),
    keysSentTo: (receiver) =>
      rig.sends.filter((send) => send.receiver === receiver).flatMap((send) => send.keys),
    timesSent: (key, receiver = 'a') =>
      rig.sends
        .filter((send) => send.receiver === receiver && send.keys.includes(key))
        .map((send) => send.atMs),
    eventsOf: (type) => rig.events.filter((event) => event.type === type),
    run: (durationMs, isDone) => rig.clock.run(durationMs, isDone),
    async start() {
      rig.republisher.start()
      await rig.run(0)
      return rig
    },
  }
  rig.republisher = new Republisher({
    holdings: {
      cached: () => rig.listCached(),
      origin: () => rig.listOrigin(),
      coverage: (hash) => rig.coverage(keyOfHash(hash)),
    },
    network: {
      receivers: (hash, count) => rig.receivers(keyOfHash(hash), count),
      knownReceivers: (hash, count) => rig.knownReceivers?.(keyOfHash(hash), count),
      hasPeers: () => rig.hasPeers ?? true,
      audit: audit && ((hash) => audit(keyOfHash(hash))),
      send(receiver, records, { signal }) {
        const keys = records.map(({ hash }) => keyOfHash(hash))
        rig.sends.push({ receiver, keys, records, signal, atMs: rig.clock.elapsedMs })
        return rig.answer(receiver, keys)
      },
    },
    onEvent: (event) => rig.events.push(event),
    clock: rig.clock,
    random: seededRandom(1),
    ...options,
  })
  onTestFinished(() => rig.republisher.stop())
  return rig
}
