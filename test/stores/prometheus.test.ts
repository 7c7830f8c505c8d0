import { Registry } from 'prom-client'
import { expect, onTestFinished, test, vi } from 'vitest'
import { Inbox, Outbox, PermanentError } from '../../packages/core/src/index.js'
import { registerInboxMetrics, registerOutboxMetrics } from '../../src/stores/prometheus.js'
import { nothing, refuse } from '../inbox/contract.js'

test('counts and latencies of several Inboxes share a registry', async () => {
  vi.useFakeTimers()
  onTestFinished(() => void vi.useRealTimers())
  const [orders, mail, registry] = [await Inbox.open(), await Inbox.open(), new Registry()]
  registerInboxMetrics(orders, registry, { name: 'orders' })
  const unregister = registerInboxMetrics(mail, registry)
  expect(() => registerInboxMetrics(mail, registry)).toThrow("named 'default'")
  const slow = () => new Promise((resolve) => setTimeout(resolve, 2000))
  const calls = [orders.receive('a', slow), orders.receive('a', refuse, { waitMs: 500 })]
  await Promise.all([...calls, vi.advanceTimersByTimeAsync(2000)])
  await orders.receiveBatch(['a', 'b'], nothing)
  await mail.receive('a', refuse).catch(nothing)
  await registry.metrics()
  expect((await registry.metrics()).split('\n')).toEqual(
    expect.arrayContaining([
      'softstate_inbox_messages_total{inbox="orders",outcome="handled"} 2',
      'softstate_inbox_messages_total{inbox="orders",outcome="duplicate"} 1',
      'softstate_inbox_messages_total{inbox="orders",outcome="busy"} 1',
      'softstate_inbox_messages_total{inbox="default",outcome="failed"} 1',
      'softstate_inbox_ids_in_memory{inbox="orders"} 2',
      'softstate_inbox_call_seconds_sum{inbox="orders"} 2.5',
      'softstate_inbox_call_seconds_count{inbox="orders"} 3',
      'softstate_inbox_handler_seconds_sum{inbox="orders"} 2',
      'softstate_inbox_handler_seconds_count{inbox="orders"} 2',
    ]),
  )
  unregister()
  expect(await registry.metrics()).not.toContain('default')
})

test('an Outbox’s backlog and sends stand beside an Inbox’s', async () => {
  const [outbox, registry] = [await Outbox.open(), new Registry()]
  onTestFinished(() => outbox.close())
  const inbox = await Inbox.open()
  registerInboxMetrics(inbox, registry)
  expect(() => registerOutboxMetrics(inbox, registry)).toThrow('outbox must')
  const unregister = registerOutboxMetrics(outbox, registry, { name: 'orders' })
  expect(() => registerOutboxMetrics(outbox, registry, { name: 'orders' })).toThrow('already')
  await outbox.add([{ body: 'good' }, { body: 'bad' }, { body: 'later', delayMs: 3_600_000 }])
  outbox.deliver(({ body }) => {
    if (body === 'bad') throw new PermanentError('refused')
  })
  await expect.poll(() => outbox.stats()).toMatchObject({ pending: 1, dead: 1 })
  const stats = vi.spyOn(outbox, 'stats')
  expect((await registry.metrics()).split('\n')).toEqual(
    expect.arrayContaining([
      'softstate_outbox_messages{outbox="orders",state="pending"} 1',
      'softstate_outbox_messages{outbox="orders",state="dead"} 1',
      expect.stringMatching(/^softstate_outbox_oldest_age_seconds{outbox="orders"} [\d.]+$/),
      'softstate_outbox_store_up{outbox="orders"} 1',
      'softstate_outbox_sends_total{outbox="orders",outcome="sent"} 1',
      'softstate_outbox_sends_total{outbox="orders",outcome="failed"} 0',
      'softstate_outbox_sends_total{outbox="orders",outcome="dead"} 1',
      'softstate_outbox_send_seconds_count{outbox="orders"} 2',
      'softstate_inbox_in_flight{inbox="default"} 0',
    ]),
  )
  expect(stats).toHaveBeenCalledOnce()
  unregister()
  expect(await registry.metrics()).not.toContain('orders')
})

test.each([
  ['fails', refuse],
  ['hangs', () => new Promise(nothing)],
])('a store that %s costs a scrape only its own backlog', async (_, stats) => {
  vi.useFakeTimers()
  onTestFinished(() => void vi.useRealTimers())
  const [broken, registry] = [await Outbox.open(), new Registry()]
  registerOutboxMetrics(broken, registry, { name: 'broken' })
  registerOutboxMetrics(await Outbox.open(), registry)
  await registry.metrics()
  vi.spyOn(broken, 'stats').mockImplementation(stats)
  const [text] = await Promise.all([registry.metrics(), vi.advanceTimersByTimeAsync(5000)])
  expect(text).toContain('softstate_outbox_store_up{outbox="broken"} 0')
  expect(text).toContain('softstate_outbox_messages{outbox="default",state="pending"} 0')
  expect(text).not.toContain('softstate_outbox_messages{outbox="broken"')
})
