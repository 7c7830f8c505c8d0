import { expect, onTestFinished, test, vi } from 'vitest'
import { Inbox } from '../../packages/core/src/index.js'

/** Every kind of id that a careless encoding would merge. */
export const LOOKALIKE_IDS = [
  'a',
  new Uint8Array([97]),
  new Uint8Array([97, 0]),
  'a\0',
  '\ud800',
  '\ud801',
  '\ufffd',
  '\xe9',
  'e\u0301',
  '\u01e9',
  '../{a}:b/',
  'YQ',
  new Uint8Array([0xff]),
  new Uint8Array([0xfe]),
  '語'.repeat(1024),
  new Uint8Array(1024).fill(7),
]

/** A handler that runs until it is told how to end. */
export function heldHandler() {
  const [started, ended] = [Promise.withResolvers(), Promise.withResolvers()]
  const handler = () => {
    started.resolve()
    return ended.promise
  }
  return { handler, started: started.promise, finish: ended.resolve, fail: ended.reject }
}

export const nothing = () => {}
export const refuse = () => Promise.reject(new Error('refused'))

/**
 * What holds for every store. `backend()` gives an empty one: `store(namespace)`, `now` if its time
 * is virtual, and `elapse(ms)`. `isDurable` says that its ids outlive the Inbox.
 */
export function inboxContract(backend, { isDurable }) {
  async function setUp(config = {}) {
    const { store, now, elapse } = await backend()
    const open = async (namespace = 'app') => {
      const inbox = await Inbox.open({ ...config, now, store: store(namespace) })
      onTestFinished(() => inbox.close())
      return inbox
    }
    return { inbox: await open(), open, elapse }
  }

  test('a lost acknowledgement means one handling and two acknowledgements', async () => {
    const { inbox } = await setUp()
    const handler = vi.fn()
    expect(await inbox.receive('m1', handler)).toBe('handled')
    expect(await inbox.receive('m1', handler)).toBe('duplicate')
    expect(handler).toHaveBeenCalledOnce()
  })

  test('a message whose handler threw is handled when it is retried', async () => {
    const { inbox } = await setUp()
    await expect(inbox.receive('m1', refuse)).rejects.toThrow('refused')
    await expect(inbox.receive('m1', () => JSON.parse('{'))).rejects.toThrow(SyntaxError)
    expect(await inbox.receive('m1', nothing)).toBe('handled')
    expect(inbox.stats()).toMatchObject({ handled: 1, failed: 2, inFlight: 0 })
  })

  test('a copy is busy while the first may yet fail', async () => {
    const { inbox } = await setUp()
    const held = heldHandler()
    const first = inbox.receive('m1', held.handler)
    await held.started
    expect(await inbox.receive('m1', refuse)).toBe('busy')
    held.fail(new Error('late'))
    await expect(first).rejects.toThrow('late')
    expect(await inbox.receive('m1', nothing)).toBe('handled')
  })

  test('of many copies at once, one is handled', async () => {
    const { inbox } = await setUp()
    const handled = []
    const ids = Array.from({ length: 1000 }, (_, index) => `m${index % 100}`)
    await Promise.all(ids.map((id) => inbox.receive(id, () => handled.push(id))))
    expect(handled.sort()).toEqual(ids.slice(0, 100).sort())
  })

  test('ids that look alike stay apart', async () => {
    const { inbox } = await setUp()
    for (const id of LOOKALIKE_IDS) expect(await inbox.receive(id, nothing)).toBe('handled')
    for (const id of LOOKALIKE_IDS) expect(await inbox.receive(id, refuse)).toBe('duplicate')
  })

  test('the caller may reuse the buffer of an id', async () => {
    const { inbox } = await setUp()
    const buffer = Buffer.from('m1')
    await inbox.receive(buffer, () => buffer.write('m2'))
    await inbox.receiveBatch([buffer], () => buffer.write('m3'))
    const ids = ['m1', 'm2', 'm3'].map((id) => Buffer.from(id))
    expect(await inbox.receiveBatch(ids, nothing)).toEqual(['duplicate', 'duplicate', 'handled'])
  })

  test('a bad id or handler is refused, and changes nothing', async () => {
    const { inbox } = await setUp()
    await expect(inbox.receive('', nothing)).rejects.toThrow(RangeError)
    await expect(inbox.receive(7, nothing)).rejects.toThrow(TypeError)
    await expect(inbox.receive('m1')).rejects.toThrow('handler must be a function')
    await expect(inbox.receiveBatch('m1', nothing)).rejects.toThrow('ids must be an array')
    await expect(inbox.receiveBatch(['m1', 'x'.repeat(1025)], nothing)).rejects.toThrow(RangeError)
    expect(await inbox.receive('m1', nothing)).toBe('handled')
  })

  test('a batch has one handler call, with the new ids and their places', async () => {
    const { inbox } = await setUp()
    await inbox.receive('old', nothing)
    const handler = vi.fn()
    const bytes = Buffer.from('a')
    const outcomes = await inbox.receiveBatch(['a', 'old', 'a', bytes, Buffer.from('a')], handler)
    expect(outcomes).toEqual(['handled', 'duplicate', 'duplicate', 'handled', 'duplicate'])
    expect(await inbox.receiveBatch(['a'], handler)).toEqual(['duplicate'])
    expect(await inbox.receiveBatch([], handler)).toEqual([])
    expect(handler).toHaveBeenCalledExactlyOnceWith(['a', bytes], [0, 3], expect.anything())
  })

  test('a failed batch can be retried whole', async () => {
    const { inbox } = await setUp()
    await expect(inbox.receiveBatch(['a', 'b', 'a'], refuse)).rejects.toThrow('refused')
    expect(await inbox.receiveBatch(['b', 'a'], nothing)).toEqual(['handled', 'handled'])
  })

  test('repeats of a busy id are busy, and an ordered batch stops at it', async () => {
    const { inbox } = await setUp()
    const held = heldHandler()
    const first = inbox.receive('b', held.handler)
    await held.started
    const ordered = await inbox.receiveBatch(['a', 'b', 'c', 'a'], nothing, { ordered: true })
    expect(ordered).toEqual(['handled', 'busy', 'busy', 'duplicate'])
    expect(await inbox.receiveBatch(['b', 'c', 'b'], nothing)).toEqual(['busy', 'handled', 'busy'])
    held.finish()
    await first
  })

  test.each([
    ['first-seen', 5],
    ['last-seen', 1],
  ])('retention 120 s, a copy every 50 s for 600 s: %s handles %i', async (expiry, times) => {
    const { inbox, elapse } = await setUp({ retentionMs: 120_000, expiry })
    const handler = vi.fn()
    for (let atMs = 0; atMs <= 600_000; atMs += 50_000) {
      await inbox.receive('m1', handler)
      await elapse(50_000)
    }
    expect(handler).toHaveBeenCalledTimes(times)
  })

  test.each([false, true])('an echo is a duplicate at once (durable: %s)', async (durable) => {
    const { inbox } = await setUp()
    const marked = inbox.markSent('mine', { durable })
    expect(await inbox.receive('mine', refuse)).toBe('duplicate')
    await marked
  })

  test('reconfigure keeps the ids, and applies to new ones', async () => {
    const { inbox, elapse } = await setUp({ retentionMs: 60_000 })
    await inbox.receive('before', nothing)
    await inbox.reconfigure({ retentionMs: Infinity, maxTrackedMessages: 10 })
    expect(await inbox.receive('before', refuse)).toBe('duplicate')
    await inbox.receive('after', nothing)
    await elapse(600_000)
    await expect(inbox.reconfigure({ mode: 'bloom' })).rejects.toThrow('Changing mode')
    await expect(inbox.reconfigure({ retention: 1 })).rejects.toThrow('Unknown setting: retention')
    expect(await inbox.receive('after', refuse)).toBe('duplicate')
  })

  test('close waits for work in flight, and refuses more', async () => {
    const { inbox } = await setUp()
    const held = heldHandler()
    const outcome = inbox.receive('m1', held.handler)
    await held.started
    const closed = inbox.close().then(() => inbox.stats())
    await expect(inbox.receive('m2', nothing)).rejects.toMatchObject({ name: 'InboxClosedError' })
    await expect(inbox.markSent('m2')).rejects.toMatchObject({ name: 'InboxClosedError' })
    held.finish()
    expect(await closed).toMatchObject({ handled: 1, inFlight: 0 })
    expect(await outcome).toBe('handled')
  })

  if (!isDurable) return

  test('what was handled is stored without a close, and what failed is not', async () => {
    const { inbox, open } = await setUp()
    await inbox.receiveBatch(LOOKALIKE_IDS, nothing)
    await inbox.receive('failed', refuse).catch(nothing)
    const next = await open()
    for (const id of LOOKALIKE_IDS) expect(await next.receive(id, refuse)).toBe('duplicate')
    expect(await next.receive('failed', nothing)).toBe('handled')
  })

  test.each(['first-seen', 'last-seen'])(
    'only a durable sent id is stored (%s)',
    async (expiry) => {
      const { inbox, open } = await setUp({ expiry })
      await inbox.markSent('local')
      await inbox.receive('local', refuse)
      await inbox.markSent('promoted')
      await inbox.markSent('promoted', { durable: true })
      await inbox.markSent('durable', { durable: true })
      await inbox.reconfigure({ maxTrackedMessages: 50 })
      const outcomes = await (await open()).receiveBatch(['local', 'promoted', 'durable'], nothing)
      expect(outcomes).toEqual(['handled', 'duplicate', 'duplicate'])
    },
  )

  test.each([
    ['first-seen', 'handled'],
    ['last-seen', 'duplicate'],
  ])('a restart keeps the age of an id (%s)', async (expiry, outcome) => {
    const { inbox, open, elapse } = await setUp({ retentionMs: 120_000, expiry })
    await inbox.receive('m1', nothing)
    await elapse(100_000)
    await inbox.receive('m1', refuse)
    const next = await open()
    await elapse(100_000)
    expect(await next.receive('m1', nothing)).toBe(outcome)
  })

  test('namespaces do not drop each other’s messages', async () => {
    const { open } = await setUp()
    const namespaces = ['a', 'a/b', 'a:s', 'a%2Fb', '..', 'ü']
    for (const expected of ['handled', 'duplicate']) {
      for (const namespace of namespaces) {
        const outcomes = await (await open(namespace)).receiveBatch(['m', 's:m'], nothing)
        expect(outcomes).toEqual([expected, expected])
      }
    }
  })

  test('Bloom mode is refused, with the reason', async () => {
    await expect(setUp({ mode: 'bloom' })).rejects.toThrow('a Bloom filter keeps no ids')
  })
}
