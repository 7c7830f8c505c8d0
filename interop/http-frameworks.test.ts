import { once } from 'node:events'
import { connect } from 'node:net'
import { PassThrough, Readable } from 'node:stream'
import { CompiledQuery, Kysely, PostgresDialect } from 'kysely'
import { describe, expect, test, vi } from 'vitest'
import { formOf, post, SERVERS, usePostgres } from './support/http-servers.js'
import { suspendedLimit } from './support/time-limits.js'

const openDatabase = usePostgres()

function expectProblem(answer, status) {
  expect(answer.status).toBe(status)
  expect(answer.headers.get('content-type')).toMatch(/^application\/problem\+json/)
  expect(JSON.parse(answer.text)).toMatchObject({ status })
}

function gate() {
  let open = () => {}
  const opened = new Promise<void>((resolve) => {
    open = resolve
  })
  return { open, opened }
}

describe.each(Object.entries(SERVERS))('%s', (_name, serve) => {
  /** The route inserts a row, and then answers as `answer` says: by default, 201 with the row. */
  async function start(answer = () => {}, options = {}, poolOptions = {}) {
    const database = await openDatabase(poolOptions)
    const route = vi.fn(async (body, context) => {
      const row = await database.insert(context.transaction, body?.note ?? 'charge')
      return (await answer({ ...database, ...context, body })) ?? { status: 201, body: row }
    })
    return { ...database, route, url: await serve(database.inbox, route, options) }
  }

  test('a repeat gets the first status, headers and bytes but no cookie, on another server too', async () => {
    const body = Buffer.from([0, 255, 128, 13, 10])
    const headers = { location: '/charges/1', 'content-type': 'image/png', 'set-cookie': 'a=1' }
    const { url, route, notes, anotherInbox } = await start(() => ({ status: 201, headers, body }))
    const first = await post(url, { body: '{"note":"café"}' })
    expect(first).toMatchObject({ status: 201, bytes: body, isReplay: false })
    expect(Object.fromEntries(first.headers)).toMatchObject(headers)
    for (const server of [url, await serve(await anotherInbox(), route, {})]) {
      const repeat = await post(server, { body: '{"note":"café"}' })
      expect(repeat).toMatchObject({ status: 201, bytes: body, isReplay: true })
      expect(repeat.headers.get('location')).toBe('/charges/1')
      expect(repeat.headers.get('content-type')).toBe('image/png')
      expect(repeat.headers.has('set-cookie')).toBe(false)
    }
    expect(await notes()).toEqual(['café'])
  })

  test('an answer with no body is repeated', async () => {
    const { url } = await start(() => ({ status: 204 }))
    expect(await post(url)).toMatchObject({ status: 204, text: '', isReplay: false })
    expect(await post(url)).toMatchObject({ status: 204, text: '', isReplay: true })
  })

  test('a key is quoted or bare, of up to 255 characters, and any other gets 400', async () => {
    const { url, notes } = await start()
    for (const key of [null, '', '""', '"open', 'k'.repeat(256)]) {
      expectProblem(await post(url, { key }), 400)
    }
    const key = 'k'.repeat(255)
    expect(await post(url, { key })).toMatchObject({ status: 201, isReplay: false })
    expect(await post(url, { key: `"${key}"` })).toMatchObject({ status: 201, isReplay: true })
    expect(await notes()).toHaveLength(1)
  })

  test('an option lets requests with no key through', async () => {
    const { url, notes } = await start(undefined, { requireKey: false })
    for (const _ of [1, 2]) {
      expect(await post(url, { key: null })).toMatchObject({ status: 201, isReplay: false })
    }
    expect(await notes()).toHaveLength(2)
  })

  test.each(['GET', 'HEAD', 'OPTIONS'])('%s needs no key, and nothing is kept', async (method) => {
    const { inbox } = await openDatabase()
    const route = vi.fn(() => ({ body: 'seen' }))
    const url = await serve(inbox, route, {})
    for (const key of [null, 'k', 'k']) {
      const answer = await post(url, { method, key, body: null, headers: { 'content-type': null } })
      expect(answer).toMatchObject({ status: 200, isReplay: false })
      expect(answer.text).toBe(method === 'HEAD' ? '' : 'seen')
    }
    expect(route).toHaveBeenCalledTimes(3)
  })

  test('the same key with another method, path, query or body gets 422', async () => {
    const { url, notes } = await start()
    expect((await post(`${url}/a?x=1`)).status).toBe(201)
    expectProblem(await post(`${url}/a?x=1`, { method: 'PUT' }), 422)
    expectProblem(await post(`${url}/b?x=1`), 422)
    expectProblem(await post(`${url}/a?x=2`), 422)
    expectProblem(await post(`${url}/a?x=1`, { body: '{"amount":1}' }), 422)
    expect(await notes()).toHaveLength(1)
  })

  test('a form that is sent again is a repeat, and another form is not', async () => {
    const { url, notes } = await start()
    expect(await post(url, formOf('a'))).toMatchObject({ status: 201, isReplay: false })
    expect(await post(url, formOf('a'))).toMatchObject({ status: 201, isReplay: true })
    expectProblem(await post(url, formOf('b')), 422)
    expect(await notes()).toHaveLength(1)
  })

  test('one user never gets another’s answer, and a request with no scope is refused', async () => {
    const { url, notes } = await start()
    await post(url)
    expect(await post(url, { user: 'bob' })).toMatchObject({ status: 201, isReplay: false })
    const refusal = await post(url, { user: null })
    expectProblem(refusal, 403)
    expect(await notes()).toHaveLength(2)
  })

  test('200 copies on a pool of ten run once, get 409 within 5 s, and hold up no other key', async () => {
    const slow = gate()
    const { url, route, notes } = await start(({ body }) => (body.slow ? slow.opened : undefined))
    const request = { body: '{"slow":true}' }
    const first = post(url, request)
    await expect.poll(() => route.mock.calls.length).toBe(1)
    const began = performance.now()
    const one = post(url, request).then(() => performance.now() - began)
    const copies = Promise.all(Array.from({ length: 199 }, () => post(url, request)))
    expect((await post(url, { key: 'other' })).status).toBe(201)
    for (const copy of await copies) {
      expectProblem(copy, 409)
      expect(copy.headers.get('retry-after')).toMatch(/^\d+$/)
    }
    expect(await one).toBeLessThan(5000)
    const waiting = post(url, request)
    slow.open()
    expect(await waiting).toMatchObject({ text: (await first).text, isReplay: true })
    expect(await notes()).toHaveLength(2)
  })

  test('an error is passed on, its writes are rolled back, and a retry runs again', async () => {
    const { url, notes } = await start(vi.fn().mockRejectedValueOnce(new Error('declined')))
    expect(await post(url)).toMatchObject({ status: 500, text: 'Handled: declined' })
    expect(await notes()).toEqual([])
    expect(await post(url)).toMatchObject({ status: 201, isReplay: false })
  })

  test.each([500, 503, 408, 429])('%i is passed on, and nothing is kept', async (status) => {
    const answer = { status, headers: { 'retry-after': '7' }, body: 'later' }
    const { url, notes } = await start(vi.fn().mockReturnValueOnce(answer))
    const first = await post(url)
    expect(first).toMatchObject({ status, text: 'later' })
    expect(first.headers.get('retry-after')).toBe('7')
    expect(await notes()).toEqual([])
    expect(await post(url)).toMatchObject({ status: 201, isReplay: false })
  })

  test('a 4xx is kept with its writes', async () => {
    const { url, notes } = await start(() => ({ status: 402, body: 'no funds' }))
    await post(url)
    expect(await post(url)).toMatchObject({ status: 402, text: 'no funds', isReplay: true })
    expect(await notes()).toHaveLength(1)
  })

  test('a 4xx after a caught SQL error is kept, and the writes are undone', async () => {
    const { url, route, notes } = await start(async ({ insert, transaction }) => {
      await insert(transaction, 'first', 'same')
      return insert(transaction, 'second', 'same').catch(() => ({ status: 409, body: 'taken' }))
    })
    expect(await post(url)).toMatchObject({ status: 409, text: 'taken', isReplay: false })
    expect(await post(url)).toMatchObject({ status: 409, text: 'taken', isReplay: true })
    expect(route).toHaveBeenCalledOnce()
    expect(await notes()).toEqual([])
  })

  test('a 200 after a caught SQL error is an error that names the remedies', async () => {
    const { url, notes } = await start(async ({ insert, transaction }) => {
      await insert(transaction, 'first', 'same')
      return insert(transaction, 'second', 'same').catch(() => ({ body: 'there already' }))
    })
    const text = expect.stringMatching(/ON CONFLICT.*savepoint/i)
    expect(await post(url)).toMatchObject({ status: 500, text })
    expect(await notes()).toEqual([])
  })

  test('nothing of an answer is sent if its commit fails', async () => {
    const { url, notes } = await start(async ({ doomCommit, transaction }) => {
      await doomCommit(transaction)
      const headers = { location: '/charges/1', 'set-cookie': 'a=1' }
      return { status: 201, headers, body: Readable.from([Buffer.from('charged')]) }
    })
    const { status, headers, text } = await post(url)
    expect(status).toBeGreaterThanOrEqual(500)
    expect(text).not.toContain('charged')
    expect([headers.get('location'), headers.get('set-cookie')]).toEqual([null, null])
    expect(await notes()).toEqual([])
  })

  test('a store that is down gives 503, and the retry succeeds once it is back', async () => {
    const { url, postgres, notes } = await start()
    await postgres.kill()
    const answer = await post(url).finally(() => postgres.restart())
    expectProblem(answer, 503)
    expect(answer.headers.get('retry-after')).toMatch(/^\d+$/)
    expect((await post(url)).status).toBe(201)
    expect(await notes()).toHaveLength(1)
  })

  test('a store with no connection to spare gives 503', async () => {
    const { url, pool } = await start(undefined, {}, { max: 1 })
    const client = await pool.connect()
    pool.options.connectionTimeoutMillis = 1000
    const answer = await post(url).finally(() => client.release())
    expectProblem(answer, 503)
    expect(answer.headers.get('retry-after')).toMatch(/^\d+$/)
  })

  test('a request past the limit gets 413, with a length or without', async () => {
    const { url, route } = await start(undefined, { maxBodyBytes: 1000 })
    const body = JSON.stringify({ note: 'x'.repeat(1000) })
    expectProblem(await post(url, { body }), 413)
    expectProblem(await post(url, { body: new Blob([body]).stream(), duplex: 'half' }), 413)
    expect(route).not.toHaveBeenCalled()
  })

  test('1 MiB is kept, and a longer response is an error that names the limit', async () => {
    const { url, notes } = await start(({ body }) => ({
      body: body.size ? Buffer.alloc(body.size, 255) : new Readable({ read: fill }),
    }))
    function fill() {
      this.push(Buffer.alloc(65_536))
    }
    for (const body of [`{"size":${2 ** 20 + 1}}`, '{}']) {
      const answer = await post(url, { body })
      expect(answer.status).toBe(500)
      expect(answer.text).toMatch(/^Handled: .*(1 MiB|1048576)/)
    }
    expect(await notes()).toEqual([])
    const request = { body: `{"size":${2 ** 20}}` }
    await post(url, request)
    const { bytes, isReplay } = await post(url, request)
    expect([isReplay, bytes.equals(Buffer.alloc(2 ** 20, 255))]).toEqual([true, true])
  })

  test('a response that never ends is rolled back', async () => {
    const endless = new PassThrough().on('error', () => {})
    endless.write('charged')
    const answer = vi.fn().mockReturnValueOnce({ body: endless })
    const limit = suspendedLimit(1000)
    const { url, notes } = await start(answer, { timeoutMs: limit.ms })
    const { status, text } = await limit.during(post(url))
    expect(status).toBeGreaterThanOrEqual(500)
    expect(text).not.toContain('charged')
    expect(await notes()).toEqual([])
    expect((await post(url)).status).toBe(201)
  })

  test('an ORM commits, and gets its connection back from a response that never ends', async () => {
    const { inbox, pool, insert, notes } = await openDatabase({ max: 1 })
    const db = new Kysely({ dialect: new PostgresDialect({ pool }) })
    const queryIn = (trx) => (sql, values) => trx.executeQuery(CompiledQuery.raw(sql, values))
    const transact = (work) => db.transaction().execute((trx) => work(trx, queryIn(trx)))
    const route = async ({ endless }, { transaction }) => {
      const row = await insert({ query: queryIn(transaction) }, 'charge')
      return { body: endless ? new PassThrough() : row }
    }
    const hasty = await serve(inbox, route, { transact, timeoutMs: 1000, bodyTimeoutMs: 1500 })
    expect((await post(hasty, { body: '{"endless":true}' })).status).toBe(500)
    const url = await serve(inbox, route, { transact })
    const first = await post(url)
    expect(first.status).toBe(200)
    expect(await post(url)).toMatchObject({ text: first.text, isReplay: true })
    expect(await notes()).toHaveLength(1)
  })

  test('a client that hangs up aborts neither the handler nor its stream', async () => {
    const hungUp = gate()
    const stream = new PassThrough()
    const { url, route, notes } = await start(async ({ body }) => {
      if (body.early) await hungUp.opened
      return { body: body.early ? Readable.from([Buffer.from('whole')]) : stream }
    })
    const client = new AbortController()
    const requests = [{ key: 'early', body: '{"early":true}' }, { key: 'late' }]
    const firsts = requests.map((request) => post(url, { ...request, signal: client.signal }))
    stream.write('who')
    await expect.poll(() => [route.mock.calls.length, stream.readableLength]).toEqual([2, 0])
    client.abort()
    await Promise.allSettled(firsts)
    // A round trip, by which the server has seen the hang-ups.
    await post(url, { key: null })
    hungUp.open()
    stream.end('le')
    for (const request of requests) {
      expect(await post(url, request)).toMatchObject({ text: 'whole', isReplay: true })
    }
    expect(await notes()).toHaveLength(2)
  })

  test('a request that is still arriving holds no connection', async () => {
    const { url, notes } = await start(undefined, {}, { max: 1 })
    const socket = connect(Number(new URL(url).port), '127.0.0.1')
    const head = 'Host: a\r\nUser: a\r\nIdempotency-Key: a\r\nContent-Type: application/json'
    socket.write(`POST / HTTP/1.1\r\n${head}\r\nContent-Length: 15\r\n\r\n{"note":`)
    await once(socket, 'connect')
    expect((await post(url)).status).toBe(201)
    socket.write('"slow"}')
    expect(`${await once(socket, 'data')}`).toContain('201')
    socket.destroy()
    expect(await notes()).toEqual(['charge', 'slow'])
  })
})
