import assert from 'node:assert/strict'
import { isDelivery } from '../packages/core/src/republish/machine/flight.js'
import type { Machine } from '../packages/core/src/republish/machine/machine.js'

/** Throws unless the tables of a running Republisher agree. Call it between two turns. */
export function checkInvariants({
  hashes,
  sendQueues,
  connectivity,
  context,
  deadlineMs,
}: Machine): void {
  const { scheduler, flights, failing, queued, lookupQueue, urgentCount } = hashes
  const { settings, timing, nowMs } = context
  assert(context.actions.length === 0, 'Every action has been carried out')
  assert(deadlineMs <= nowMs + 30_000, 'The machine is woken within 30 s')
  assert(scheduler.announcedCount <= scheduler.size, 'Only held hashes are announced')
  assert(urgentCount <= settings.maxQueuedEvents, 'The event queue keeps its bound')
  assert(flights.size - urgentCount <= settings.maxInFlight, 'The window keeps its bound')
  assert(!connectivity.isOutage || failing.size > 0, 'An outage has a hash to probe with')
  for (const { hash } of failing.values()) {
    assert(scheduler.dueAt(hash) !== undefined, 'A failing hash has a due time')
  }

  const waitingRecords = new Map<unknown, number>()
  let sending = 0
  for (const { state, urgent, due } of sendQueues.byReceiver.values()) {
    if (state === 'sending') sending++
    assert(state !== 'idle' || urgent.length + due.length === 0, 'No record waits in an idle queue')
    for (const flight of [...urgent, ...due]) {
      waitingRecords.set(flight, (waitingRecords.get(flight) ?? 0) + 1)
    }
  }
  assert(sending <= settings.maxConcurrentSends, 'Sends keep their bound')

  let urgent = 0
  for (const flight of flights.values()) {
    const { hash, key, phase, isUrgent } = flight
    if (isUrgent) urgent++
    assert(phase.name !== 'over', 'A flight that is over is gone')
    assert(scheduler.dueAt(hash) !== undefined, 'A hash in flight has its next due time')
    assert(queued.has(flight) === (phase.name === 'queued'), 'Only a queued flight is in the queue')
    if (!isDelivery(phase)) continue
    const { name, pending, accepted, unreachable, tried } = phase
    assert(name === 'routing' || pending > 0, 'A flight waits for something')
    assert(pending + accepted + unreachable <= tried.length, 'A receiver answers once')
    assert(pending + accepted <= timing.replicas, 'A hash goes to no more than its replicas')
    assert(new Set(tried).size === tried.length, 'A receiver is tried once')
    const waiting = waitingRecords.get(flight) ?? 0
    assert(waiting <= pending && pending <= waiting + sending, 'A pending record is queued or sent')
    if (accepted > 0) {
      assert(scheduler.isAnnounced(hash) && !failing.has(key), 'An accepted hash is announced')
    }
  }
  assert(urgent === urgentCount, 'The urgent flights are counted')
  for (const flight of [...queued, ...lookupQueue.lines[0], ...lookupQueue.lines[1]]) {
    assert(flights.get(flight.key) === flight, 'No line holds a flight that is over')
  }
}
