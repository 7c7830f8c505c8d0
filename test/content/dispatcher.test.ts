import { expect, test } from 'vitest'
import { Dispatcher } from '../../src/content/fetch/dispatcher.js'

const NO_BYTES = new Uint8Array()

/**
 * Runs a download in virtual time. A holder answers each want `afterMs` later, `perTick` at most. A
 * cancel removes the task, as in Kubo, unless its answers are `sent` already and only slow to arrive.
 */
function download(blocks, holders, mostMs) {
  let nowMs = 0
  const dispatcher = new Dispatcher(() => nowMs)
  const tasks = holders.map(() => new Map())
  const verdicts = { wanted: 0, late: 0, false: 0 }
  for (const index of holders.keys()) dispatcher.addHolder(`${index}`)
  for (let next = 0; nowMs < mostMs; nowMs += 100) {
    for (; next < blocks && dispatcher.room > 0; next++) {
      const link = { id: `${next}`, codec: 0x55, totalBytes: 100 }
      dispatcher.request({ link, bytes: 100, path: '', onBlock() {} })
    }
    dispatcher.tick()
    for (const [peer, entries] of dispatcher.dispatch()) {
      for (const { link, turn } of entries) {
        if (turn !== undefined) tasks[peer].set(link.id, tasks[peer].get(link.id) ?? nowMs)
        else if (!holders[peer].sent) tasks[peer].delete(link.id)
      }
    }
    for (const [index, { afterMs = 0, perTick = Infinity, lacks }] of holders.entries()) {
      let answers = 0
      for (const [id, askedAtMs] of tasks[index]) {
        if (nowMs < askedAtMs + afterMs || answers++ >= perTick) break
        tasks[index].delete(id)
        dispatcher.heard(`${index}`)
        if (lacks) dispatcher.lacks(`${index}`, id)
        else verdicts[dispatcher.delivered(`${index}`, id, NO_BYTES)]++
      }
    }
  }
  return { verdicts, dispatcher }
}

test.each([
  ['alone, after 6 s', [{ afterMs: 6_000 }]],
  ['alone, after 40 s', [{ afterMs: 40_000 }]],
  ['beside another like it', [{ afterMs: 6_000 }, { afterMs: 6_000 }]],
  ['beside one that lacks all', [{ lacks: true }, { afterMs: 6_000 }]],
])('a holder that answers late, %s, ends the download', (_, holders) => {
  expect(download(20, holders, 50_000).verdicts.wanted).toBe(20)
})

test.each([60_000, 300_000])(
  'a slow holder beside a fast one is not accused, in %i blocks',
  (blocks) => {
    const { verdicts } = download(blocks, [{ perTick: 2, sent: true }, {}], 90_000)
    expect(verdicts).toMatchObject({ wanted: blocks, false: 0 })
    expect(verdicts.late).toBeGreaterThan(100)
  },
)

test('a block that nobody asked for is false, after any number of others', () => {
  const { dispatcher } = download(60_000, [{}], 15_000)
  expect(dispatcher.delivered('0', 'unknown', NO_BYTES)).toBe('false')
})

test('silence is no denial, and does not delay that of the owner', () => {
  const { dispatcher } = download(3, [{ lacks: true }, { afterMs: Infinity }], 7_000)
  expect([undefined, '0', '1'].map((owner) => dispatcher.denial(owner))).toEqual([
    undefined,
    'by-owner',
    undefined,
  ])
  dispatcher.removeHolder('1')
  expect(dispatcher.denial('1')).toBe('by-all')
})
