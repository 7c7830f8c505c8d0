// What does not depend on the store.
import { afterEach, expect, test, vi } from 'vitest'
import { idOf } from '../../packages/core/src/http/identity.js'
import { idempotent } from '../../packages/core/src/http/index.js'
import { replayOf } from '../../packages/core/src/http/responses.js'
import { Inbox } from '../../src/index.js'
import { expectProblem, gate, MIB, openInbox, post, scope, seen } from './route-trial.js'

afterEach(() => void vi.useRealTimers())
const HOUR_MS = 3_600_000
const never = () => new Promise(() => {})
const echo = async (request) => new Response(await request.text())

async function start(respond = echo, options = {}, config = {}) {
  const handler = vi.fn(respond)
  const inbox = await Inbox.open(config)
  return { inbox, handler, route: idempotent(inbox, handler, { scope, ...options }) }
}

/** A store with transactions, whose claims are all new. */
function storeWith(members = {}) {
  const claim = { verdicts: ['claimed'], transaction: {}, commit: vi.fn(), release: vi.fn() }
  const opened = { keepsResults: true, keepsBytes: true, claim: vi.fn(() => claim), ...members }
  const open = ({ defaults }) => ({ settings: defaults, reconfigure() {}, ...opened })
  return { store: { open }, opened, claim }
}

async function msUntilSettled(answer) {
  const startMs = Date.now()
  let endMs = Infinity
  const note = () => {
    endMs = Date.now()
  }
  answer.then(note, note)
  await vi.advanceTimersByTimeAsync(HOUR_MS)
  return endMs - startMs
}

const LONGEST = 'k'.repeat(255)
const MALFORMED = ['', '""', '"open', 'a"b', '"a"b', '"\\n"', 'a b', 'a, b', '"a", "b"', 'é', '"é"']
test.each([null, ...MALFORMED, `${LONGEST}k`, `"${LONGEST}k"`])(
  'the key %j gets 400',
  async (key) => {
    const { route, handler } = await start()
    await expectProblem(route(post({ key })), 400)
    expect(handler).not.toHaveBeenCalled()
  },
)

test('a malformed key is refused even where none is required', async () => {
  const { route } = await start(echo, { requireKey: false })
  await expectProblem(route(post({ key: '' })), 400)
})

test.each([
  [LONGEST, `"${LONGEST}"`],
  ['a\\b', '"a\\\\b"'],
  ['"a \\"b\\", c"', '"a \\"b\\", c";v=1'],
])('the keys %s and %s are the same', async (first, second) => {
  const { route } = await start()
  expect((await route(post({ key: first }))).status).toBe(200)
  expect((await seen(route(post({ key: second })))).isReplay).toBe(true)
})

test('a request without a scope is refused, and so is a scope that is an object', async () => {
  for (const nothing of [undefined, null, '', Number.NaN]) {
    const { route } = await start(echo, { scope: async () => nothing, requireKey: false })
    for (const key of ['k1', null]) await expectProblem(route(post({ key })), 403)
  }
  await expect((await start(echo, { scope: () => ({}) })).route(post())).rejects.toThrow('scope')
  expect((await (await start(echo, { scope: () => 0 })).route(post())).status).toBe(200)
})

test('bad arguments are refused at once, by name', async () => {
  const inbox = await openInbox()
  const bad = {
    scope: 1,
    requireKey: 1,
    maxBodyBytes: 0,
    bodyTimeoutMs: 0,
    waitMs: -1,
    timeoutMs: 0,
  }
  for (const [name, value] of Object.entries({ ...bad, onStoreError: 1, transact: never, ttl: 1 }))
    expect(() => idempotent(inbox, echo, { scope, [name]: value })).toThrow(name)
  expect(() => idempotent(inbox, echo)).toThrow('scope')
  expect(() => idempotent(Inbox.open(), echo, { scope })).toThrow('inbox')
  await expect(start(echo, {}, { mode: 'bloom' })).rejects.toThrow('exact')
  const { store } = storeWith({ keepsBytes: false })
  await expect(start(echo, {}, { store })).rejects.toThrow('keeps bytes')
})

test.each([
  undefined,
  { status: 99 },
  { status: 200, body: {} },
  { status: 200, headers: { a: '\0' } },
])('the response %j is refused before the commit', async (response) => {
  const { store, claim } = storeWith()
  const { route } = await start(() => response, {}, { store })
  await expect(route(post())).rejects.toThrow(TypeError)
  expect(claim.commit).not.toHaveBeenCalled()
})

test('the handler gets the body, the headers and the further arguments', async () => {
  const handler = async (request, { body }, env) =>
    Response.json([await request.json(), body.length, request.headers.get('x-user'), env])
  const { route } = await start(handler, { scope: (_, env) => env })
  expect(await (await route(post(), 'env')).json()).toEqual([{ amount: 5 }, 12, 'ann', 'env'])
})

test('a form that is sent again, under a new boundary, is a repeat', async () => {
  const { route } = await start(
    async (request) => new Response((await request.formData()).get('f')),
  )
  const send = (text) => {
    const body = new FormData()
    body.set('f', new Blob([text]), 'note.txt')
    return route(post({ body }))
  }
  for (const isReplay of [false, true])
    expect(await seen(send('one'))).toEqual({ status: 200, text: 'one', isReplay })
  await expectProblem(send('two'), 422)
})

test('a body that was read before is an error, and not an empty one', async () => {
  const { route } = await start(echo, { scope: (request) => request.text() })
  await expect(route(post())).rejects.toThrow('clone()')
})

test('a request past its size gets 413, be it declared, endless or one byte over', async () => {
  const { route, handler } = await start()
  const endless = new ReadableStream({ pull: (into) => into.enqueue(new Uint8Array(65_536)) })
  const declared = { headers: { 'content-length': `${MIB + 1}` }, body: new ReadableStream() }
  for (const init of [declared, { body: endless }, { body: new Uint8Array(MIB + 1) }])
    expect(await expectProblem(route(post(init)), 413)).toContain(`${MIB}`)
  expect(handler).not.toHaveBeenCalled()
  expect((await route(post({ body: new Uint8Array(MIB) }))).status).toBe(200)
})

test('a request that stalls or breaks off takes no connection', async () => {
  vi.useFakeTimers()
  const { store, opened } = storeWith()
  const { route } = await start(echo, {}, { store })
  const stalled = route(post({ body: new ReadableStream() }))
  expect(await msUntilSettled(stalled)).toBe(30_000)
  await expectProblem(stalled, 408)
  const broken = new ReadableStream({ pull: (into) => into.error(new Error('reset')) })
  await expectProblem(route(post({ body: broken })), 400)
  expect(opened.claim).not.toHaveBeenCalled()
})

test('a client that hangs up does not abort the handler', async () => {
  const client = new AbortController()
  const { route } = await start((request, { signal }) => {
    client.abort()
    return Response.json([request.signal.aborted, signal.aborted])
  })
  await route(post({ signal: client.signal }))
  expect(await seen(route(post()))).toMatchObject({ text: '[false,false]', isReplay: true })
})

test('a response is sent only after the commit', async () => {
  vi.useFakeTimers()
  const { store, claim } = storeWith()
  claim.commit.mockImplementation(() => new Promise((resolve) => setTimeout(resolve, 7000)))
  const { route } = await start(() => ({ status: 200 }), {}, { store })
  expect(await msUntilSettled(route(post()))).toBe(7000)
})

test('an endless response is stopped at 1 MiB, unless it is not to be kept', async () => {
  const endless = () =>
    new Response(new ReadableStream({ pull: (into) => into.enqueue(new Uint8Array(65_536)) }))
  const { route, handler } = await start(endless)
  await expect(route(post())).rejects.toThrow('1 MiB')
  expect(await route(post({ method: 'GET', body: null }))).toBe(handler.mock.results[1].value)
})

test('by default a repeat gets 409 after 2 s, and a silent store 503 within 5 s', async () => {
  vi.useFakeTimers()
  const { open, opened } = gate()
  const { route } = await start(() => opened)
  const [first, repeat] = [route(post()), route(post())]
  expect(await msUntilSettled(repeat)).toBe(2000)
  await expectProblem(repeat, 409)
  // Without a transaction to undo, the handler has no deadline.
  open(new Response('slow'))
  expect((await seen(first)).text).toBe('slow')

  const silent = (await start(echo, {}, { store: storeWith({ claim: never }).store })).route(post())
  expect(await msUntilSettled(silent)).toBe(4500)
  await expectProblem(silent, 503)
})

test('by default a handler that can be undone has a minute', async () => {
  vi.useFakeTimers()
  const { store, claim } = storeWith()
  const answer = (await start(never, {}, { store })).route(post())
  expect(await msUntilSettled(answer)).toBe(60_000)
  await expect(answer).rejects.toMatchObject({ name: 'TimeoutError' })
  expect(claim.release).toHaveBeenCalled()
})

test('an Inbox that is full gives 503', async () => {
  const large = () => new Response(new Uint8Array(MIB))
  const { route } = await start(large, {}, { maxMemoryBytes: MIB })
  expect((await route(post())).status).toBe(200)
  await expectProblem(route(post({ key: 'k2' })), 503)
})

test.each([
  [{}, 24],
  [{ retentionMs: HOUR_MS }, 1],
  [{ defaults: { retentionMs: 2 * HOUR_MS } }, 2],
])('with %j, a key lasts %i hours', async (config, hours) => {
  let nowMs = Date.now()
  const { route } = await start(echo, {}, { ...config, now: () => nowMs })
  await route(post())
  nowMs += hours * HOUR_MS - 1
  expect((await seen(route(post()))).isReplay).toBe(true)
  nowMs += 2
  expect((await seen(route(post()))).isReplay).toBe(false)
})

test('no message can have the id of a key', async () => {
  const inbox = await openInbox()
  await expect(inbox.receive(idOf('ann', 'k1'), never)).rejects.toThrow('softstate:route:')
})

test('a stored response of a later format, or without its bytes, is not replayed', () => {
  const head = { format: 1, status: 200, headers: [], length: 1 }
  expect(() => replayOf({ result: { ...head, format: 2 } })).toThrow('upgrade')
  expect(() => replayOf({ result: head })).toThrow('0 of its 1 bytes')
})
