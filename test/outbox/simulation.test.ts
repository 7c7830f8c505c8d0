// Several senders' cores on one store, in virtual time. Requests and replies are slow or lost, sends
// fail or hang, and senders stall and are killed.
import { expect, test } from 'vitest'
import { Dispatch } from '../../packages/core/src/outbox/dispatch.js'
import { MemoryOutboxStore } from '../../packages/core/src/outbox/memory-store.js'
import { newMessages } from '../../packages/core/src/outbox/messages.js'
import { seededRandom } from '../support/random.js'
import { range } from './trial.js'

const MESSAGES = 300
const FAULTS_END_MS = 300_000
const POLICY = {
  concurrency: 3,
  maxAttempts: Infinity,
  backoff: { firstMs: 200, maxMs: 2000 },
  timeoutMs: 40_000,
  ackTimeoutMs: undefined,
}

function simulate(seed: number) {
  const random = seededRandom(seed)
  const pick = (list) => list[Math.floor(random() * list.length)]
  let nowMs = 0
  const chance = (odds) => nowMs < FAULTS_END_MS && random() < odds
  const store = new MemoryOutboxStore(() => nowMs)
  const events = []
  function at(timeMs, run) {
    events.splice(events.findLastIndex((event) => event.timeMs <= timeMs) + 1, 0, { timeMs, run })
  }
  const faults = []
  const seen = { lost: 0, late: 0 }
  const succeeded = new Set()
  const lastStarted = new Map()
  const added = []
  const senders = range(3).map(newSender)

  function newSender() {
    const dispatch = new Dispatch(`${random()}`, POLICY, random)
    const sender = { flights: new Set(), resumeAtMs: 0 }
    let wakeAtMs = 0
    /** Nothing happens in a process while it is stalled. */
    const later = (delayMs, run) =>
      at(nowMs + delayMs, () => {
        if (sender.resumeAtMs === Infinity) return
        if (nowMs < sender.resumeAtMs) return later(sender.resumeAtMs - nowMs, run)
        if (run() !== 'stale') step()
      })
    function abort(flights, kind) {
      seen[kind] += flights.length
      for (const flight of flights) sender.flights.delete(flight)
    }

    function send(flight) {
      const { id, key, body } = flight.message
      const number = Number(body)
      const rivals = senders
        .filter(({ resumeAtMs }) => resumeAtMs < nowMs)
        .flatMap(({ flights }) => [...flights])
      if (rivals.some(({ message }) => (key ? message.key === key : message.id === id))) {
        faults.push(`${number} overlaps another send`)
      }
      if (key && lastStarted.get(key) > number) faults.push(`${number} follows a later one`)
      if (key && added.slice(0, number).some((each, at) => each === key && !succeeded.has(at))) {
        faults.push(`${number} passes an earlier one`)
      }
      lastStarted.set(key, number)
      sender.flights.add(flight)
      later(chance(0.04) ? pick([5000, 30_000, 50_000]) : pick([0, 1, 30]), () => {
        sender.flights.delete(flight)
        if (chance(0.2)) return dispatch.onFailed(flight, 'no', false)
        succeeded.add(number)
        dispatch.onSent(flight)
      })
    }

    function ask(request) {
      const delayMs = () => (chance(0.003) ? pick([9000, 25_000]) : pick([1, 5]))
      at(nowMs + delayMs(), () => {
        const reply = chance(0.03) ? undefined : store.exchange(request)
        later(delayMs(), () => {
          if (!reply || chance(0.03)) dispatch.onStoreFailure(nowMs)
          else abort(dispatch.onReply(reply, nowMs), 'lost')
        })
      })
    }

    function step() {
      // As in the driver, a send that ends starts the next before any timer has run.
      for (let flight = dispatch.start(nowMs); flight; flight = dispatch.start(nowMs)) send(flight)
      const { lost, late } = dispatch.expire(nowMs)
      abort(lost, 'lost')
      abort(late, 'late')
      for (const flight of late) dispatch.onFailed(flight, 'late', false)
      const request = dispatch.request(nowMs)
      if (request) ask(request)
      const timeMs = late.length > 0 ? nowMs : Math.ceil(Math.max(nowMs, dispatch.wakeAtMs))
      if (timeMs === Infinity || (timeMs === wakeAtMs && timeMs > nowMs)) return
      wakeAtMs = timeMs
      later(timeMs - nowMs, () => timeMs === wakeAtMs || 'stale')
    }

    later(1, () => {})
    return sender
  }

  for (const _ of range(MESSAGES / 10)) {
    at(random() * FAULTS_END_MS, () => {
      const keys = range(10).map(() => pick([undefined, 'a', 'b', 'c', 'd']))
      store.add(newMessages(keys.map((key) => ({ key, body: added.push(key) - 1 }))), undefined)
    })
  }
  for (const _ of range(12)) {
    at(random() * FAULTS_END_MS, () => {
      const index = pick([0, 1, 2])
      const stallMs = pick([2000, 17_000, 30_000, Infinity])
      senders[index].resumeAtMs = Math.max(senders[index].resumeAtMs, nowMs + stallMs)
      if (stallMs === Infinity) senders[index] = newSender()
    })
  }
  const isDone = () => nowMs > FAULTS_END_MS && store.stats().pending === 0
  while (nowMs < FAULTS_END_MS + 120_000 && !isDone()) {
    const { timeMs, run } = events.shift()
    nowMs = timeMs
    run()
  }
  return { faults, succeeded: succeeded.size, ...store.stats(), ...seen }
}

test('every message is sent, and those of a key one at a time and in order', () => {
  const runs = range(Number(process.env.SEEDS ?? 30)).map((seed) => ({ seed, ...simulate(seed) }))
  for (const run of runs) {
    expect(run).toMatchObject({ seed: run.seed, faults: [], succeeded: MESSAGES, pending: 0 })
  }
  expect(runs.some(({ lost }) => lost > 0) && runs.some(({ late }) => late > 0)).toBe(true)
})
