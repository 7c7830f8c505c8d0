import { expect, test } from 'vitest'
import { Schedule } from '../../packages/core/src/inbox/consume/schedule.js'
import { seededRandom } from '../support/random.js'

const FAILURES = ['busy', 'outage', 'failed', 'failed-for-good']

/** As the Inbox answers: a group commits up to a busy id, or not at all. */
function resultsFor(turn, random) {
  if (random() < 0.6) return turn.map(() => 'done')
  const failure = turn[0].isDead ? 'outage' : FAILURES[Math.floor(random() * FAILURES.length)]
  const at = Math.floor(random() * turn.length)
  return turn.map((_, index) => {
    if (failure === 'outage' || index === at) return failure
    if (index > at) return 'skipped'
    return failure === 'busy' ? 'done' : 'undone'
  })
}

test('whatever fails, each message ends once, in its key’s order, within the limits', () => {
  for (let seed = 1; seed <= 200; seed++) {
    const random = seededRandom(seed)
    const upTo = (most) => 1 + Math.floor(random() * most)
    const options = { concurrency: upTo(4), groupSize: upTo(8), maxAttempts: upTo(3) }
    const schedule = new Schedule({ ...options, backoffMs: (count) => 10 * count, random })
    const [added, done, running] = [[], [], []]
    for (let nowMs = 0; done.length < 60 && nowMs < 100_000; nowMs++) {
      for (let count = upTo(5); count > 1 && added.length < 60; count--) {
        const item = { key: random() < 0.2 ? undefined : `${upTo(5)}`, number: added.length }
        added.push(item)
        schedule.add(item, item.key)
      }
      for (let turn = schedule.take(nowMs); turn.length > 0; turn = schedule.take(nowMs)) {
        const busyKeys = running.flat().flatMap(({ item }) => item.key ?? [])
        const isAllowed =
          running.push(turn) <= options.concurrency &&
          turn.length <= (turn.some(({ isDead }) => isDead) ? 1 : options.groupSize) &&
          !turn.some(({ item }) => busyKeys.includes(item.key))
        if (!isAllowed) expect.fail(`Seed ${seed} broke a limit at ${nowMs}`)
      }
      if (running.length === 0 || random() < 0.3) continue
      const [turn] = running.splice(upTo(running.length) - 1, 1)
      const results = resultsFor(turn, random)
      done.push(...turn.filter((_, at) => results[at] === 'done').map(({ item }) => item))
      schedule.settle(turn, results, nowMs)
    }
    const byKey = (items) =>
      items.toSorted((a, b) => (a.key ?? `~${a.number}`).localeCompare(b.key ?? `~${b.number}`))
    expect(byKey(done), `seed ${seed}`).toEqual(byKey(added))
  }
})
