// What an Outbox does on every store. Memory, PostgreSQL, PGlite and SQLite all run it.
import { describe, expect, test } from 'vitest'
import { PermanentError } from '../../packages/core/src/index.js'
import { portCases } from './port-cases.js'
import {
  type Backend,
  gate,
  HOUR_MS,
  idsOf,
  NEVER,
  openOutbox,
  QUICK,
  range,
  refuse,
  startTrial,
  until,
  withIds,
} from './trial.js'

/** `backend`'s methods are first called inside a test, so they may use what a `beforeAll` sets up. */
export function outboxCases(backend: Backend): void {
  describe('adding', () => addingCases(backend))
  if (backend.transact) describe('in a transaction', () => transactionCases(backend))
  describe('delivering', () => deliveringCases(backend))
  describe('keys', () => keyCases(backend))
  describe('acknowledgements', () => acknowledgementCases(backend))
  describe('for operators', () => operatorCases(backend))
  describe('the store', () => portCases(backend))
}

function addingCases(backend: Backend): void {
  test('takes 10,000 at once, with ids of their own, and sends each once', async () => {
    const { outbox, deliver, sent, counted } = await startTrial(backend)
    const ids = await outbox.add(range(10_000).map((body) => ({ body })))
    expect(new Set(ids).size).toBe(10_000)
    expect(ids[0]).toMatch(/^[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$/)
    deliver()
    // Each count reads all rows, and on one connection would take most of the sender's time.
    await until(() => expect(sent.length).toBeGreaterThanOrEqual(10_000))
    await counted({ pending: 0 })
    expect(sent.map(({ id, body }) => `${id} ${body}`).sort()).toEqual(
      ids.map((id, body) => `${id} ${body}`).sort(),
    )
    expect(await outbox.add([])).toEqual([])
  })

  test('adds no id that is pending or dead, and adds one that is done', async () => {
    const { outbox, deliver, sent, counted } = await startTrial(backend)
    await outbox.addDead({ id: 'dead', body: 0 }, { attempts: 1, error: 'no' })
    expect(await outbox.add({ id: 'a', body: 1 })).toBe('a')
    const again = ['a', 'b', 'b', 'dead'].map((id, at) => ({ id, key: 'k', body: 2 + at }))
    expect(await outbox.add(again)).toEqual(['a', 'b', 'b', 'dead'])
    deliver()
    await counted({ pending: 0, dead: 1 })
    await outbox.add({ id: 'a', body: 9 })
    await counted({ pending: 0 })
    expect(sent.map(({ body }) => body).sort()).toEqual([1, 3, 9])
  })

  test('gives back JSON forms, bytes and names, whatever their characters', async () => {
    const { outbox, deliver, sent, counted } = await startTrial(backend)
    const longest = String.fromCharCode(...range(1024).map((at) => 0x800 + ((at * at) % 0xc000)))
    const names = ['a\0b', '\ud800', '\udfff', '\'\\"{},$1 NULL', '😀é', longest]
    const same = [null, '', 0, false, { '\0': ['\ud800\0'] }, 'x'.repeat(2 ** 20 - 2)]
    const bytes = [new Uint8Array(0), Uint8Array.from(range(256)), Uint8Array.of(34, 34)]
    const messages = [
      ...names.map((name) => ({ id: name, key: name, to: name, body: name })),
      ...[...same, ...bytes].map((body, at) => ({ id: `${at}`, body })),
    ]
    await outbox.add([...messages, { id: 'date', body: { at: new Date(0), none: undefined } }])
    const expected = [...messages, { id: 'date', body: { at: '1970-01-01T00:00:00.000Z' } }].map(
      (message) => ({ ...message, attempts: 0 }),
    )
    expect(await outbox.list({ state: 'pending' })).toEqual(expected)
    deliver()
    await counted({ pending: 0 })
    expect(expected.map(({ id }) => sent.find((each) => each.id === id))).toEqual(expected)
  })

  test('keeps a body as it was added, whatever is done to it later', async () => {
    const { outbox, deliver, counted } = await startTrial(backend)
    const body = Buffer.from([1, 2])
    const added = outbox.add({ body })
    body.fill(0)
    await added
    const seen = []
    deliver((message) => {
      seen.push([...message.body])
      message.body.fill(9)
      if (message.attempts === 0) refuse()
    }, QUICK)
    await counted({ pending: 0 })
    expect(seen.flat()).toEqual([1, 2, 1, 2])
  })

  test('stores none of a list that has a bad message', async () => {
    const { outbox } = await startTrial(backend)
    await expect(outbox.add([{ body: 1 }, { body: { tags: new Set('a') } }])).rejects.toThrow(
      /messages\[1\]\.body\.tags is an instance of Set/,
    )
    expect(await outbox.stats()).toEqual({ pending: 0, dead: 0, oldestAgeMs: 0 })
  })

  test('keeps namespaces apart', async () => {
    const { outbox, deliver, counted, namespace } = await startTrial(backend)
    const other = await openOutbox(backend.store(`${namespace}.other`))
    await other.add({ id: 'a', key: 'k', to: 't', body: 'other', delayMs: HOUR_MS })
    await outbox.add({ id: 'a', key: 'k', body: 'own' })
    deliver()
    await counted({ pending: 0 })
    const answers = [outbox.discard('a'), outbox.retry('a'), outbox.sendNow('t')]
    expect(await Promise.all(answers)).toEqual([false, false, 0])
    expect(await other.list({ state: 'pending' })).toMatchObject([{ body: 'other' }])
  })
}

function transactionCases(backend: Backend): void {
  const transact = async (work) => backend.transact?.(work)

  test('sends what was committed, in the order of adding, and nothing of a rollback', async () => {
    const { outbox, deliver, sent, counted } = await startTrial(backend)
    deliver()
    const add = (ids, transaction) => outbox.add(withIds(ids, { key: 'k' }), { transaction })
    const inTurn = (first, second) =>
      backend.isSynchronous ? [first(), second()] : first().then(second)
    await expect(transact((on) => inTurn(() => add(['undone'], on), refuse))).rejects.toThrow(
      'refused',
    )
    await transact((on) =>
      inTurn(
        () => add(['z', 'y'], on),
        () => add(['x'], on),
      ),
    )
    await counted({ pending: 0 })
    expect(idsOf(sent)).toEqual(['z', 'y', 'x'])
  })

  if (backend.isSynchronous) {
    test('writes and throws synchronously', async () => {
      const { outbox } = await startTrial(backend)
      await transact((transaction) => {
        expect(outbox.add({ id: 'a', body: 1 }, { transaction })).toBe('a')
        expect(() => outbox.add({ body: new Map() }, { transaction })).toThrow(TypeError)
      })
      expect(await outbox.stats()).toMatchObject({ pending: 1 })
    })
  }

  if (!backend.hasConcurrentTransactions) return

  test('does not skip a transaction that commits late', async () => {
    const { outbox, deliver, sent } = await startTrial(backend)
    deliver()
    await transact(async (transaction) => {
      await outbox.add([...withIds(['late']), ...withIds(['keyed'], { key: 'k' })], { transaction })
      await outbox.add([...withIds(['a'], { key: 'k' }), ...withIds(['b'])])
      await until(() => expect(idsOf(sent).sort()).toEqual(['a', 'b']))
    })
    await until(() => expect(idsOf(sent).sort()).toEqual(['a', 'b', 'keyed', 'late']))
  })

  test('keeps a late transaction behind the message in flight, and in its own order', async () => {
    const { outbox, open, deliver, sent, counted, settle } = await startTrial(backend)
    const slow = gate()
    const send = ({ id }) => id === 'first' && slow.opened
    deliver(send)
    deliver(send, {}, await open())
    await transact(async (transaction) => {
      await outbox.add(withIds(['late-1'], { key: 'k' }), { transaction })
      await outbox.add(withIds(['first'], { key: 'k' }))
      await until(() => expect(idsOf(sent)).toEqual(['first']))
      await outbox.add(withIds(['late-2'], { key: 'k' }), { transaction })
    })
    await outbox.add(withIds(['after'], { key: 'k' }))
    await settle()
    const whileInFlight = idsOf(sent)
    slow.open()
    await counted({ pending: 0 })
    expect(whileInFlight).toEqual(['first'])
    expect(idsOf(sent)).toEqual(['first', 'late-1', 'late-2', 'after'])
  })

  test('makes no writer wait for another that has the same keys', async () => {
    const { outbox, deliver, sent, counted } = await startTrial(backend)
    const add = (key, transaction) => outbox.add({ key, body: null }, { transaction })
    await transact((first) =>
      transact(async (second) => {
        await Promise.all([add('a', first), add('b', second)])
        await Promise.all([add('b', first), add('a', second)])
      }),
    )
    deliver()
    await counted({ pending: 0 })
    expect(sent).toHaveLength(4)
  })
}

function deliveringCases(backend: Backend): void {
  test('has at most `concurrency` sends in flight, and leaves the rest to other senders', async () => {
    const { outbox, open, deliver, sent, counted } = await startTrial(backend)
    await outbox.add(range(20).map((body) => ({ body })))
    const slow = gate()
    deliver(() => slow.opened, { concurrency: 3 })
    await until(() => expect(sent).toHaveLength(3))
    deliver(undefined, {}, await open())
    await counted({ pending: 3 }).finally(slow.open)
    await counted({ pending: 0 })
    expect(new Set(idsOf(sent)).size).toBe(sent.length)
  })

  test('sends what has waited longest first', async () => {
    const { outbox, deliver, sent, counted } = await startTrial(backend)
    const ids = await outbox.add(range(50).map((body) => ({ body })))
    deliver(undefined, { concurrency: 1 })
    await counted({ pending: 0 })
    expect(idsOf(sent)).toEqual(ids)
  })

  test.each(['stop', 'close'])('%s lets the sends in flight end, and starts none', async (how) => {
    const { outbox, open, deliver, sent } = await startTrial(backend)
    await outbox.add(range(5).map((body) => ({ body })))
    const slow = gate()
    const events = []
    const own = await open()
    const send = async (_, { signal }) => {
      await slow.opened
      events.push(signal.aborted ? 'aborted' : 'sent')
    }
    const sender = deliver(send, { concurrency: 2 }, own)
    await until(() => expect(sent).toHaveLength(2))
    const ending = (how === 'stop' ? sender.stop() : own.close()).then(() => events.push('ended'))
    await outbox.stats()
    slow.open()
    await ending
    expect(events).toEqual(['sent', 'sent', 'ended'])
    expect(await outbox.stats()).toMatchObject({ pending: 3 })
    expect(sent).toHaveLength(2)
  })

  test('tries a failure again under the same id, and tells onError', async () => {
    const { outbox, deliver, sent, counted } = await startTrial(backend)
    const id = await outbox.add({ body: 1 })
    const errors = []
    const onError = (error, message) => errors.push([error.message, message.id])
    deliver(({ attempts }) => attempts < 12 && refuse(), { ...QUICK, onError })
    await counted({ pending: 0, dead: 0 })
    expect(sent).toMatchObject(range(13).map((attempts) => ({ id, attempts })))
    expect(sent[1].lastError).toBe('refused')
    expect(errors).toEqual(Array(12).fill(['refused', id]))
  })

  test('keeps a message as dead past maxAttempts, or on a permanent failure', async () => {
    const { outbox, deliver, sent, counted } = await startTrial(backend)
    await outbox.add([
      { id: 'a', key: 'k', to: 't', body: { n: 1 } },
      { id: 'b', body: 2 },
    ])
    const send = ({ id }) => Promise.reject(id === 'a' ? 'a\0\ud800' : new PermanentError('gone'))
    deliver(send, { ...QUICK, maxAttempts: 3 })
    await counted({ pending: 0, dead: 2, oldestAgeMs: 0 })
    expect(await outbox.list({ state: 'dead' })).toEqual([
      { id: 'a', key: 'k', to: 't', body: { n: 1 }, attempts: 3, lastError: 'a\ufffd\ufffd' },
      { id: 'b', body: 2, attempts: 1, lastError: 'gone' },
    ])
    expect(idsOf(sent).sort()).toEqual(['a', 'a', 'a', 'b'])
  })

  test('fires the signal at the deadline, and tries again though the send never ends', async () => {
    const { outbox, deliver, sent, counted } = await startTrial(backend)
    await outbox.add({ body: 1 })
    const signals = []
    const send = ({ attempts }, { signal }) =>
      signals.push(signal) && attempts === 0 && gate().opened
    deliver(send, { ...QUICK, timeoutMs: 100 })
    await counted({ pending: 0 })
    expect(signals.map(({ reason }) => reason?.name)).toEqual(['TimeoutError', undefined])
    expect(sent[1].lastError).toMatch(/took over 100 ms/)
  })

  test('sends a delayed message no sooner than its time', async () => {
    const { outbox, deliver, sent } = await startTrial(backend)
    let sentAtMs = 0
    deliver(() => {
      sentAtMs = performance.now()
    })
    const startMs = performance.now()
    await outbox.add({ body: 1, delayMs: 250.5 })
    await until(() => expect(sent).toHaveLength(1))
    expect(sentAtMs - startMs).toBeGreaterThan(245)
  })
}

function keyCases(backend: Backend): void {
  test('sends one at a time and in order, across senders and through failures', async () => {
    const { outbox, open, deliver, counted } = await startTrial(backend)
    const inFlight = new Set()
    const done = { 0: [], 1: [], 2: [], 3: [], 4: [] }
    let overlaps = 0
    async function send({ key, body, attempts }) {
      if (inFlight.has(key)) overlaps++
      inFlight.add(key)
      await new Promise((resolve) => setImmediate(resolve))
      inFlight.delete(key)
      if (body % 7 === 0 && attempts === 0) refuse()
      done[key].push(body)
    }
    for (const each of [outbox, await open(), await open()]) {
      deliver(send, { ...QUICK, concurrency: 2 }, each)
    }
    for (const round of range(10)) {
      await outbox.add(range(10).map((at) => ({ key: `${at % 5}`, body: 10 * round + at })))
    }
    await counted({ pending: 0 })
    expect(overlaps).toBe(0)
    expect(Object.values(done)).toEqual(range(5).map((key) => range(20).map((at) => 5 * at + key)))
  })

  test.each([
    ['delayed', HOUR_MS, () => {}],
    ['failing', 0, refuse],
    ['dead', 0, () => Promise.reject(new PermanentError('no'))],
  ])('a %s message holds back its own backlog, and no other key', async (_, delayMs, fail) => {
    const { outbox, deliver, sent, settle } = await startTrial(backend)
    await outbox.add({ id: 'head', key: 'stuck', body: null, delayMs })
    await outbox.add(range(5000).map((body) => ({ id: `behind-${body}`, key: 'stuck', body })))
    await outbox.add(withIds(['a', 'b'], { key: 'free' }))
    deliver(({ id }) => id === 'head' && fail(), { ...NEVER, concurrency: 1 })
    await until(() => expect(idsOf(sent)).toContain('b'))
    await settle()
    expect(idsOf(sent).filter((id) => id !== 'head')).toEqual(['a', 'b'])
    sent.length = 0
    await outbox.discard('head')
    await until(() => expect(idsOf(sent).slice(0, 2)).toEqual(['behind-0', 'behind-1']))
  })

  test('a message that is discarded in flight holds its key until its send ends', async () => {
    const { outbox, open, deliver, sent, settle } = await startTrial(backend)
    const slow = gate()
    await outbox.add(withIds(['a', 'b'], { key: 'k' }))
    deliver(({ id }) => id === 'a' && slow.opened.then(refuse), QUICK)
    await until(() => expect(sent).toHaveLength(1))
    expect(await (await open()).discard('a')).toBe(true)
    await settle()
    const whileInFlight = [idsOf(sent), idsOf(await outbox.list({ state: 'pending' }))]
    slow.open()
    expect(whileInFlight).toEqual([['a'], ['b']])
    await until(() => expect(idsOf(sent)).toEqual(['a', 'b']))
  })
}

function acknowledgementCases(backend: Backend): void {
  test('sends again until it is acknowledged, and only then moves its key on', async () => {
    const { outbox, open, deliver, sent, counted } = await startTrial(backend)
    await outbox.add(withIds(['a', 'b'], { key: 'k' }))
    deliver(undefined, { ackTimeoutMs: 10 })
    await until(() => expect(idsOf(sent).slice(0, 3)).toEqual(['a', 'a', 'a']))
    const other = await open()
    const answers = ['a', 'a', 'unknown'].map((id) => other.acknowledge(id))
    expect(await Promise.all(answers)).toEqual([true, false, false])
    await until(() => expect(idsOf(sent)).toContain('b'))
    await other.acknowledge('b')
    await counted({ pending: 0, dead: 0 })
  })

  test('takes an acknowledgement that comes before the send has resolved', async () => {
    const { outbox, deliver, sent, counted } = await startTrial(backend)
    await outbox.add([...withIds(['a', 'b'], { key: 'k' }), ...withIds(['c'])])
    deliver(({ id }) => outbox.acknowledge(id), { ackTimeoutMs: HOUR_MS })
    await counted({ pending: 0, dead: 0 })
    expect(idsOf(sent).sort()).toEqual(['a', 'b', 'c'])
  })

  test('gives the last try its time to be acknowledged, and then keeps it as dead', async () => {
    const { outbox, deliver, sent, counted } = await startTrial(backend)
    await outbox.add({ id: 'a', body: 1 })
    deliver(undefined, { ackTimeoutMs: HOUR_MS, maxAttempts: 1 })
    await until(async () =>
      expect(await outbox.list({ state: 'pending' })).toMatchObject([{ attempts: 1 }]),
    )
    await outbox.retry('a')
    await counted({ dead: 1 })
    expect((await outbox.list({ state: 'dead' }))[0].lastError).toMatch(/not acknowledged/)
    expect(sent).toHaveLength(1)
  })

  test("sendNow makes one recipient's messages due", async () => {
    const { outbox, deliver, sent, settle } = await startTrial(backend)
    await outbox.add([...withIds(['a', 'b'], { to: 'back' }), ...withIds(['c'], { to: 'away' })])
    await outbox.add(withIds(['d'], { to: 'back', delayMs: HOUR_MS }))
    deliver(({ id }) => id === 'b' && refuse(), { ...NEVER, ackTimeoutMs: HOUR_MS })
    await until(async () => {
      const pending = await outbox.list({ state: 'pending' })
      expect(pending.map(({ attempts }) => attempts)).toEqual([1, 1, 1, 0])
    })
    sent.length = 0
    expect(await outbox.sendNow('back')).toBe(3)
    await until(() => expect(sent).toHaveLength(3))
    await settle()
    expect(idsOf(sent).sort()).toEqual(['a', 'b', 'd'])
  })
}

function operatorCases(backend: Backend): void {
  test('lists in pages, also while those listed are discarded', async () => {
    const { outbox } = await startTrial(backend)
    const ids = await outbox.add(range(250).map((body) => ({ key: `${body % 2}`, body })))
    const pages = []
    let after: string | undefined
    do {
      const page = await outbox.list({ state: 'pending', after })
      pages.push(idsOf(page))
      await Promise.all(page.map(({ id }) => outbox.discard(id)))
      after = page.next
    } while (after !== undefined)
    expect(pages).toEqual([ids.slice(0, 100), ids.slice(100, 200), ids.slice(200)])
    expect(await outbox.list({ state: 'pending' })).toEqual([])
  })

  test('retry revives a dead message, ahead of the rest of its key', async () => {
    const { outbox, deliver, sent, counted } = await startTrial(backend)
    await outbox.add(withIds(['a', 'b'], { key: 'k' }))
    deliver(() => sent.length === 1 && refuse(), { maxAttempts: 1 })
    await counted({ pending: 1, dead: 1 })
    expect([await outbox.retry('a'), await outbox.retry('unknown')]).toEqual([true, false])
    await counted({ pending: 0, dead: 0 })
    expect(sent).toMatchObject(['a', 'a', 'b'].map((id) => ({ id, attempts: 0 })))
  })

  test('keeps several dead letters of one key, each once, and refuses to retry them', async () => {
    const { outbox, deliver, sent, counted, settle } = await startTrial(backend)
    for (const id of ['a', 'b', 'a']) {
      await outbox.addDead({ id, key: 'k', body: id }, { attempts: 4, error: new Error('bad') })
    }
    expect(await outbox.list({ state: 'dead' })).toEqual(
      ['a', 'b'].map((id) => ({ id, key: 'k', body: id, attempts: 4, lastError: 'bad' })),
    )
    deliver()
    await expect(outbox.retry('a')).rejects.toThrow(/"a" is a dead letter.*inbox\.receive/)
    await outbox.discard('a')
    await settle()
    await expect(outbox.retry('b')).rejects.toThrow(/dead letter/)
    await counted({ pending: 0, dead: 1 })
    expect(sent).toEqual([])
  })

  test('a dead letter keeps a body that add would refuse', async () => {
    const { outbox } = await startTrial(backend)
    const bytes = Uint8Array.from(range(20_000))
    const bodies = [
      'x'.repeat(2 ** 20 + 9),
      JSON.parse('{"a":1e999,"b":[-1e999]}'),
      { bytes, count: 2n ** 70n, map: new Map([[1, new Set([Number.NaN])]]) },
      { plain: 1, '~': 'bigint', contents: { '~': 'number', contents: '1' } },
      '~',
      Buffer.from('hello'),
      { text: Buffer.from('hello'), at: new Date(5), never: new Date(Number.NaN) },
    ]
    for (const body of bodies) await outbox.addDead({ body }, { attempts: 1, error: 'no' })
    expect((await outbox.list({ state: 'dead' })).map(({ body }) => body)).toStrictEqual(bodies)
  })

  test('refuses a dead letter whose id another message has', async () => {
    const { outbox } = await startTrial(backend)
    const bury = (id, to) => outbox.addDead({ id, to, body: 1 }, { attempts: 1, error: 'no' })
    await outbox.add({ id: 'outgoing', to: 'billing', body: 1 })
    await bury('letter', 'billing')
    await bury('letter', 'billing')
    await expect(bury('letter', 'shipping')).rejects.toThrow('Its id is taken')
    await expect(bury('letter')).rejects.toThrow('Its id is taken')
    await expect(bury('outgoing', 'billing')).rejects.toThrow('Its id is taken')
    expect(await outbox.stats()).toMatchObject({ pending: 1, dead: 1 })
  })

  test('counts as pending what is in flight, delayed or held back', async () => {
    const { outbox, deliver, sent } = await startTrial(backend)
    const startMs = performance.now()
    await outbox.add([...withIds(['a', 'b'], { key: 'k' }), { body: 1, delayMs: HOUR_MS }])
    const slow = gate()
    deliver(() => slow.opened)
    await until(() => expect(sent).toHaveLength(1))
    await until(async () => expect((await outbox.stats()).oldestAgeMs).toBeGreaterThan(30))
    const stats = await outbox.stats().finally(slow.open)
    expect(stats).toEqual({ pending: 3, dead: 0, oldestAgeMs: expect.any(Number) })
    expect(stats.oldestAgeMs).toBeLessThan(performance.now() - startMs + 5)
  })
}
