import assert from 'node:assert/strict'
import { expect, test } from 'vitest'
import { Deduplicator } from '../../packages/core/src/index.js'
import { seededRandom } from '../support/random.js'
import { ExactModel } from './exact-model.js'

/** Ids that are easy to confuse: the same bytes in each type, trailing zeros, lone surrogates. */
const AWKWARD_IDS = [
  ...['a', 'a\0', 'a\0\0', '\0', 'ÿ', 'ā', '\x01\x01', '\ud800', '\udc00', '\ufffd', '😀', 'abcd'],
  ...['x'.repeat(1024), `${'x'.repeat(1023)}y`, `${'x'.repeat(1023)}\u0178`, 'é'.repeat(37)],
  ...[[97], [97, 0], [0], [255], [1, 1], [97, 98, 99, 100]].map((bytes) => Uint8Array.from(bytes)),
  new Uint8Array(1024).fill(120),
]

function replay(seed, { steps, caps, ids }) {
  const random = seededRandom(seed)
  const pick = (choices) => choices[Math.floor(random() * choices.length)]
  const config = () => ({
    maxTrackedMessages: pick(caps),
    retentionMs: pick([20_000, 100_000, 1_000_000, Infinity]),
    expiry: pick(['first-seen', 'last-seen']),
  })
  let nowMs = pick([0, 1.7e12])
  const options = { ...config(), now: () => nowMs }
  const real = new Deduplicator(options)
  const model = new ExactModel(options)
  const entry = () => ({
    id: pick(ids),
    seenAtMs: nowMs + 10_000 * pick([-11, -2, -1, -1, 0, 0, 3]),
  })
  const rare = [
    () => [
      'importSeen',
      Array.from({ length: pick([0, 2, 9]) }, entry),
      pick([undefined, nowMs - 10_000]),
    ],
    () => ['importSeen', Array.from({ length: 4 }, entry)],
    () => [
      'reconfigure',
      Object.fromEntries(Object.entries(config()).filter(() => random() < 0.5)),
    ],
    () => ['markSeenBatch', Array.from({ length: pick([0, 3, 70]) }, () => pick(ids))],
    () => ['exportSeen', pick([0, 1, 3])],
    () => [pick(['cleanupExpired', 'cleanupExpired', 'trackedCount', 'clear'])],
  ]
  const common = ['markSeen', 'markSeen', 'markSeen', 'markSeenLocal', 'isDuplicateMut']
  const both = (method, ...args) =>
    assert.deepEqual(real[method](...args), model[method](...args), `${method}, seed ${seed}`)

  for (let step = 0; step < steps; step++) {
    if (random() < 0.2) nowMs += 10_000 * pick([1, 1, 1, 2, 0.5, -1, -3])
    if (random() < 30 / steps) both(...pick(rare)())
    else both(pick([...common, 'isDuplicate', 'isTracked', 'unmarkSeen']), pick(ids))
    if (random() < 60 / steps) both(pick(['exportSeen', 'stats']))
  }
  both('exportSeen')
  return real
}

test('small sets of awkward ids behave as the model does', () => {
  for (let seed = 0; seed < 400; seed++) {
    replay(seed, { steps: 200, caps: [1, 2, 5, 17, 100], ids: AWKWARD_IDS })
  }
})

test('sets that grow and churn behave as the model does', () => {
  const ids = Array.from({ length: 600 }, (_, at) => `${at}`.padEnd(at % 70, '.'))
  for (let seed = 0; seed < 12; seed++) replay(seed, { steps: 5000, caps: [64, 300], ids })
})

test('an export, imported into an empty set, exports the same', () => {
  for (let seed = 0; seed < 100; seed++) {
    const exported = replay(seed, { steps: 80, caps: [20], ids: AWKWARD_IDS }).exportSeen()
    const copy = new Deduplicator({ retentionMs: Infinity, now: () => 2e12 })
    expect(copy.importSeen(exported)).toBe(exported.length)
    expect(copy.exportSeen()).toEqual(exported)
  }
})
