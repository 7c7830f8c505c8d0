import { Registry } from 'prom-client'
import { expect, onTestFinished, test, vi } from 'vitest'
import { Inbox } from '../../packages/core/src/index.js'
import { registerInboxMetrics } from '../../src/stores/prometheus.js'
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
