// What an idempotent route does on every store. A backend has `create()`, which gives `store()` and,
// with transactions, `write` and `rows`. It may be `isDurable`, `isShared` and `isSynchronous`.
import { readFileSync } from 'node:fs'
import { expect, test, vi } from 'vitest'
import { after, expectProblem, gate, MIB, post, routeOn, seen } from './route-trial.js'

export const fixture = (name) =>
  readFileSync(new URL(`../fixtures/route-v1/${name}`, import.meta.url), 'utf8')

/** Every store's fixture holds this answer to `post()`. */
export async function expectFixtureReplay(route) {
  const response = await route(post())
  expect(response.status).toBe(201)
  expect(Object.fromEntries(response.headers)).toEqual({
    location: '/charges/1',
    'idempotent-replayed': 'true',
  })
  expect([...new Uint8Array(await response.arrayBuffer())]).toEqual([0, 255, 128, 10])
  await expectProblem(route(post({ body: 'other' })), 422)
}

export function routeCases(backend) {
  const start = (respond = undefined, options = {}) => routeOn(backend, respond, options)

  test('a repeat gets the first status, headers and bytes, but no cookie', async () => {
    const body = Uint8Array.from({ length: MIB }, (_, at) => at * 7)
    const headers = [
      ['location', '/charges/1'],
      ['set-cookie', 'a=1'],
      ['set-cookie', 'b=2'],
      ['x-name', 'Zoë'],
    ]
    const trial = await start(() => ({ status: 201, headers, body }))
    const first = await trial.route(post())
    expect([...first.headers]).toEqual(headers)
    const repeats = [await trial.route(post())]
    if (backend.isDurable) {
      await trial.inbox.close()
      repeats.push(await (await trial.another()).route(post()))
    }
    for (const repeat of repeats)
      expect([...repeat.headers]).toEqual([['idempotent-replayed', 'true'], headers[0], headers[3]])
    for (const response of [first, ...repeats]) {
      expect(response.status).toBe(201)
      expect(Buffer.from(await response.arrayBuffer()).equals(body)).toBe(true)
    }
    expect(trial.runs).toBe(1)
    await trial.expectRows(['run 1'])
  })

  test.each([204, 303, 402, 404])('a %i is kept with the writes', async (status) => {
    const trial = await start(() => ({ status }))
    expect(await seen(trial.route(post()))).toEqual({ status, text: '', isReplay: false })
    await trial.expectRows(['run 1'])
    expect(await seen(trial.route(post()))).toEqual({ status, text: '', isReplay: true })
  })

  test('the same key with another method, path, query or body gets 422', async () => {
    const trial = await start()
    await trial.route(post())
    for (const other of [{ method: 'PUT' }, { path: '/x' }, { path: '/charges?a' }, { body: '' }])
      await expectProblem(trial.route(post(other)), 422)
    expect(await seen(trial.route(post()))).toMatchObject({ text: 'run 1', isReplay: true })
  })

  test('each scope has its own keys, and so have messages', async () => {
    const trial = await start()
    expect(await trial.inbox.receive('k1', () => {})).toBe('handled')
    const pairs = [
      ['ann', 'k1'],
      ['bob', 'k1'],
      ['annk', '1'],
      ['ann', 'k2'],
    ]
    for (const [user, key] of pairs)
      expect((await seen(trial.route(post({ user, key })))).isReplay).toBe(false)
    expect(await trial.inbox.receive('k2', () => {})).toBe('handled')
  })

  test.each([500, 503, 408, 429])('a %i is passed on, and a retry runs again', async (status) => {
    const trial = await start((_, __, run) => ({ status: run === 1 ? status : 200, body: 'said' }))
    expect(await seen(trial.route(post()))).toEqual({ status, text: 'said', isReplay: false })
    expect(await seen(trial.route(post()))).toMatchObject({ status: 200, isReplay: false })
    await trial.expectRows(['run 2'])
  })

  test('an error is passed on, whatever its name, and a retry runs again', async () => {
    const error = Object.assign(new Error('of a nested call'), { name: 'IdConflictError' })
    const trial = await start((_, __, run) => {
      if (run === 1) throw error
      return { status: 200 }
    })
    await expect(trial.route(post())).rejects.toBe(error)
    expect((await trial.route(post())).status).toBe(200)
    await trial.expectRows(['run 2'])
  })

  test('a response past 1 MiB is an error that names the limit', async () => {
    const trial = await start(() => ({ status: 200, body: new Uint8Array(MIB + 1) }))
    await expect(trial.route(post())).rejects.toThrow('1048576 bytes')
    await trial.expectRows([])
    await expect(trial.route(post())).rejects.toMatchObject({ name: 'ResultNotKeptError' })
    expect(trial.runs).toBe(trial.place.rows ? 2 : 1)
  })

  test('safe methods, and requests that may have no key, run each time', async () => {
    const trial = await start(undefined, { requireKey: false })
    const safe = ['GET', 'HEAD', 'OPTIONS'].map((method) => ({ method, body: null }))
    const requests = [
      ...safe,
      { ...safe[0], key: null, user: null },
      { key: null },
      { key: null },
      {},
    ]
    for (const [at, init] of requests.entries()) {
      const expected = { status: 201, text: `run ${at + 1}`, isReplay: false }
      expect(await seen(trial.route(post(init)))).toEqual(expected)
    }
    await trial.expectRows(requests.map((_, at) => `run ${at + 1}`))
  })

  test('a request without a key is rolled back too', async () => {
    const trial = await start(() => ({ status: 500 }), { requireKey: false })
    expect((await trial.route(post({ key: null }))).status).toBe(500)
    await trial.expectRows([])
  })

  test('200 copies at once run the handler once', async () => {
    const trial = await start()
    const answers = await Promise.all(Array.from({ length: 200 }, () => seen(trial.route(post()))))
    expect(new Set(answers.map(({ text }) => text))).toEqual(new Set(['run 1']))
    expect(answers.filter(({ isReplay }) => !isReplay)).toHaveLength(1)
  })

  test('with no retention given, keys last at least 24 hours', async () => {
    const trial = await start()
    await trial.route(post())
    expect(trial.inbox.settings.retentionMs).toBeGreaterThanOrEqual(86_400_000)
  })

  test('a closed Inbox gives 503, and tells its cause', async () => {
    const onStoreError = vi.fn()
    const trial = await start(undefined, { onStoreError })
    await trial.inbox.close()
    await expectProblem(trial.route(post()), 503)
    expect(onStoreError.mock.calls).toMatchObject([[{ name: 'InboxClosedError' }]])
  })

  if (backend.hasTransactions) failedQueryCases(start)
  if (!backend.isSynchronous) waitingCases(start, backend)
}

function failedQueryCases(start) {
  test('a 4xx after a caught SQL error is kept, and the writes are undone', async () => {
    const trial = await start((_, { transaction }, run) => {
      const refuse = () => ({ status: 409, body: 'taken' })
      try {
        return trial.place.write(transaction, `run ${run}`).catch(refuse)
      } catch {
        return refuse()
      }
    })
    const answers = await Promise.all(Array.from({ length: 20 }, () => seen(trial.route(post()))))
    for (const answer of answers) expect(answer).toMatchObject({ status: 409, text: 'taken' })
    expect(answers.filter(({ isReplay }) => !isReplay)).toHaveLength(1)
    expect(trial.runs).toBe(1)
    await trial.expectRows([])
  })
}

function waitingCases(start, backend) {
  test('a repeat while the first runs gets 409, or the response if that comes soon', async () => {
    const { open, opened } = gate()
    const respond = () => after(opened, () => new Response('done'))
    const trial = await start(respond, { waitMs: 30 })
    const other = backend.isShared ? await trial.another() : trial
    const patient = backend.isShared ? await trial.another({ waitMs: 60_000 }) : undefined
    const first = trial.route(post())
    await vi.waitUntil(() => trial.runs === 1, { timeout: 30_000, interval: 5 })
    const waiting = patient?.route(post())
    for (const { route } of [trial, other]) await expectProblem(route(post()), 409)
    open()
    expect(await seen(first)).toMatchObject({ text: 'done', isReplay: false })
    expect(await seen(waiting ?? trial.route(post()))).toMatchObject({
      text: 'done',
      isReplay: true,
    })
  })

  test('a response that never ends is rolled back', async () => {
    const cancel = vi.fn()
    const respond = (_, __, run) => new Response(run === 1 ? new ReadableStream({ cancel }) : 'ok')
    const trial = await start(respond, { bodyTimeoutMs: 30 })
    await expect(trial.route(post())).rejects.toMatchObject({ name: 'TimeoutError' })
    expect(cancel).toHaveBeenCalled()
    expect((await seen(trial.route(post()))).text).toBe('ok')
    await trial.expectRows(['run 2'])
  })

  test('a handler past its deadline is rolled back, and can write no more', async () => {
    const [late, ended] = [gate(), gate()]
    const trial = await start(
      async (_, { transaction, signal }, run) => {
        if (run > 1) return new Response('ok')
        await late.opened
        await trial.place.write?.(transaction, 'late').catch(() => {})
        ended.open(signal.aborted)
        return new Response('late')
      },
      { timeoutMs: 500 },
    )
    await expect(trial.route(post())).rejects.toMatchObject({ name: 'TimeoutError' })
    const patient = trial.routeWith({ timeoutMs: undefined })
    expect((await seen(patient(post()))).text).toBe('ok')
    late.open()
    expect(await ended.opened).toBe(true)
    await trial.expectRows(['run 2'])
  })
}
