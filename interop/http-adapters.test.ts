import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { IncomingMessage, ServerResponse } from 'node:http'
import { connect as connectHttp2 } from 'node:http2'
import { connect } from 'node:net'
import { PassThrough, Readable } from 'node:stream'
import { text } from 'node:stream/consumers'
import { pipeline } from 'node:stream/promises'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { gzipSync } from 'node:zlib'
import Database from 'better-sqlite3'
import express from 'express'
import Fastify from 'fastify'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { idempotentExpress, idempotentFastify } from '../packages/core/src/http/index.js'
import { Inbox } from '../packages/core/src/index.js'
import { sqliteStore } from '../packages/core/src/stores/sqlite/index.js'
import { formOf, listenExpress, listenFastify, post, usePostgres } from './support/http-servers.js'
import { suspendedLimit } from './support/time-limits.js'

const openDatabase = usePostgres()
const FILE = fileURLToPath(import.meta.url)
const declined = () => Object.assign(new Error('declined'), { statusCode: 402 })

async function* breaking() {
  yield 'part'
  await nextTurn()
  throw declined()
}

/** Puts the insert of a row before `answer`. */
const charging = (database, answer) =>
  async function (...args) {
    await database.insert(args.at(-1).transaction, 'charge')
    return answer.apply(this, args)
  }

async function expectKept({ url, notes }, expected, request = {}) {
  const [first, repeat] = [await post(url, request), await post(url, request)]
  expect(first).toMatchObject({ ...expected, isReplay: false })
  expect(repeat).toMatchObject({ ...expected, isReplay: true })
  for (const name of ['content-type', 'location', 'etag', 'link']) {
    expect(repeat.headers.get(name)).toBe(first.headers.get(name))
  }
  expect(await notes()).toHaveLength(1)
}

async function expectUndone({ url, notes }, expected, request = {}) {
  for (const _ of [1, 2])
    expect(await post(url, request)).toMatchObject({ ...expected, isReplay: false })
  expect(await notes()).toEqual([])
}

test.each([
  ['Express', idempotentExpress],
  ['Fastify', (...args) => idempotentFastify(Fastify(), ...args)],
])('the adapter for %s refuses SQLite by name', async (_name, adapter) => {
  const inbox = await Inbox.open({
    store: sqliteStore(new Database(':memory:'), { namespace: 'a' }),
  })
  expect(() => adapter(inbox, () => {}, { scope: () => 1 })).toThrow(/SQLite/)
})

describe('Express', () => {
  async function start(answer, { before = [], after = [], ...options } = {}) {
    const database = await openDatabase()
    const handler = charging(database, answer)
    const route = idempotentExpress(database.inbox, handler, { scope: () => 1, ...options })
    const app = express().use(['/a', '/b', '/'], ...before, route, ...after)
    app.use(async (error, _req, res, _next) => {
      await nextTurn()
      res.status(error.statusCode ?? 500).send(`Handled: ${error.message}`)
    })
    return { ...database, url: await listenExpress(app) }
  }

  test.each([
    ['json', (_, res) => res.status(201).json({ a: 'é' }), { status: 201, text: '{"a":"é"}' }],
    ['redirect', (_, res) => res.redirect(303, '/done'), { status: 303 }],
    ['sendStatus', (_, res) => res.sendStatus(204), { status: 204, text: '' }],
    ['sendFile', (_, res) => res.sendFile(FILE), { text: readFileSync(FILE, 'utf8') }],
    ['a callback', (_, res) => void setImmediate(() => res.send('late')), { text: 'late' }],
    ['req.res', (req) => req.res.send('real'), { text: 'real' }],
    ['pipeline', (_, res) => pipeline(Readable.from(['a', 'b']), res), { text: 'ab' }],
    [
      'writeHead, write and end',
      async (_, res) => {
        res.writeHead(202, 'Taken', ['Link', '<a>', 'Link', '<b>']).flushHeaders()
        const reused = Buffer.from('a')
        await new Promise((resolve) => res.write(reused, resolve))
        res.write(reused.fill('b'))
        await new Promise((resolve) => res.end('63', 'hex', resolve))
      },
      { status: 202, text: 'abc' },
    ],
  ])('an answer by %s is kept', async (_name, answer, expected) => {
    await expectKept(await start(answer), expected)
  })

  const sorry = (_error, _req, res, _next) => res.redirect(303, '/sorry')

  test.each([undefined, 'route'])('next(%s) without an answer rolls back', async (how) => {
    const later = vi.fn(() => Promise.reject(declined()))
    const passOn = (_req, _res, next) => next(how)
    await expectUndone(await start(passOn, { after: [later, sorry] }), { status: 303 })
    const text = expect.stringContaining('next() without an answer')
    await expectUndone(await start(passOn, { after: [later] }), { status: 500, text })
    expect(later).not.toHaveBeenCalled()
  })

  test('a Router in the handler has its 4xx kept, and its throw rolled back', async () => {
    const through = (last) => express.Router().use((_req, _res, next) => next(), last)
    const refusing = through((_, res) => res.status(402).send('no'))
    await expectKept(await start(refusing), { status: 402, text: 'no' })
    const throwing = through(() => Promise.reject(declined()))
    await expectUndone(await start(throwing, { after: [sorry] }), { status: 303 })
  })

  test('next() after an answer reaches later middleware once that is committed', async () => {
    const seen = []
    const answer = (_, res, next) => {
      res.status(402).send('no')
      next()
    }
    const server = await start(answer, { after: [async () => seen.push(await server.notes())] })
    await expectKept(server, { status: 402, text: 'no' })
    await expect.poll(() => seen).toEqual([['charge']])
  })

  test('a GET’s handler hears the end of its request', async () => {
    const { url } = await start((req, res) => void req.on('end', () => res.send('over')).resume())
    expect((await post(url, { method: 'GET', body: null })).text).toBe('over')
  })

  test.each([
    ['next(error)', (_req, _res, next) => void setImmediate(next, declined()), 402],
    ['a missing file', (_, res) => res.sendFile(`${FILE}.missing`), 404],
    ['a stream that breaks', (_, res) => pipeline(breaking(), res), 402],
    [
      'a throw after the answer',
      async (_, res) => {
        res.json({})
        await nextTurn()
        throw declined()
      },
      402,
    ],
  ])('%s rolls back, and reaches the error handler', async (_name, answer, status) => {
    await expectUndone(await start(answer), { status, text: expect.stringMatching(/^Handled/) })
  })

  test('a handler that goes on past its deadline cannot answer', async () => {
    const answer = async (_req, res, _next, { signal }) => {
      await once(signal, 'abort')
      for (let turn = 0; turn < 5000; turn++) await nextTurn(res.status(201).end('charged'))
    }
    const expected = { status: 500, text: expect.stringContaining('took over') }
    await expectUndone(await start(answer, { timeoutMs: 300 }), expected)
  })

  test('no byte is sent before the commit, which waits for writes that follow the answer', async () => {
    const server = await start(async (req, res, _next, { transaction }) => {
      res.writeEarlyHints({ link: '</a>; rel=preload' })
      res.write('a')
      res.end('b')
      await server.insert(transaction, 'after')
      await server.insert(transaction, `${req.socket.bytesWritten} bytes`)
    })
    expect((await post(server.url)).text).toBe('ab')
    expect(await server.notes()).toEqual(['charge', 'after', '0 bytes'])
  })

  test('a `finish` listener of the handler fires after the commit, and not after a rollback', async () => {
    const heard = []
    const server = await start(async (req, res, _next, { transaction }) => {
      const key = req.get('idempotency-key')
      if (key === 'doomed') await server.doomCommit(transaction)
      res.on('finish', () => heard.push([key, req.socket.bytesWritten > 0]))
      res.send('done')
    })
    expect((await post(server.url, { key: 'sound' })).status).toBe(200)
    expect((await post(server.url, { key: 'doomed' })).status).toBe(500)
    while (heard.length === 0) await nextTurn()
    expect(heard).toEqual([['sound', true]])
  })

  test('earlier middleware sets its headers, compresses and sees the end, for each request', async () => {
    const finished = []
    const middleware = (req, res, next) => {
      res.set('origin-seen', req.get('origin')).cookie('visit', req.get('origin'))
      res.on('finish', () => finished.push(res.statusCode))
      const end = res.end.bind(res)
      if (req.get('accept-encoding') === 'gzip')
        res.end = (body) => {
          res.set('content-encoding', 'gzip').removeHeader('content-length')
          return end(gzipSync(body))
        }
      next()
    }
    const answer = (_, res) => res.status(201).cookie('secret', 's').send('plain')
    const { url } = await start(answer, { before: [middleware] })
    const first = await post(url, { headers: { origin: 'a', 'accept-encoding': 'gzip' } })
    const repeat = await post(url, { headers: { origin: 'b', 'accept-encoding': 'identity' } })
    const seen = ({ text, headers }) => [
      text,
      ...['origin-seen', 'content-encoding', 'set-cookie'].map((name) => headers.get(name)),
    ]
    expect(seen(first)).toEqual(['plain', 'a', 'gzip', 'visit=a; Path=/, secret=s; Path=/'])
    expect(seen(repeat)).toEqual(['plain', 'b', null, 'visit=b; Path=/'])
    await expect.poll(() => finished).toEqual([201, 201])
  })

  const type = '*/*'
  const keeping = (keep) => async (req, _res, next) => {
    Object.assign(req, keep(await text(req)))
    next()
  }
  const keepBytes = (req, _res, rawBody) => Object.assign(req, { rawBody })
  const addId = (req, _res, next) => {
    req.body.push(crypto.randomUUID())
    next()
  }
  const parsers = [
    ['no parser', [], 'a', 'b'],
    ['a parser of another type', [express.urlencoded()], 'a', 'b'],
    ['json, past what JSON writes', [express.json()], '[1e999]', '[null]'],
    ['json, with a reviver', [express.json({ reviver: (_, v) => new Set([v]) })], '[1]', '[2]'],
    ['urlencoded', [express.urlencoded({ type, extended: true })], 'a[b]=1', 'a[b]=2'],
    ['text', [express.text({ type })], 'a', 'b'],
    ['raw', [express.raw({ type })], Buffer.of(254), Buffer.of(255)],
    ['rawBody', [keeping((rawBody) => ({ rawBody }))], 'a', 'b'],
    ['an empty rawBody', [keeping((body) => ({ body, rawBody: Buffer.of() }))], 'a', 'b'],
    ['a validator that adds an id', [express.json({ verify: keepBytes }), addId], '[1]', '[2]'],
    ['uploads', [keeping((file) => ({ body: {}, file: { buffer: Buffer.from(file) } }))], 'a', 'b'],
  ]
  async function expectToldApart(before, first, other) {
    const server = await start((_, res) => res.send('done'), { before })
    await expectKept(server, { text: 'done' }, first)
    expect((await post(server.url, other)).status).toBe(422)
  }
  const toDisk = () => ({ body: {}, files: [{ path: crypto.randomUUID() }] })
  const stripping = (req, _res, next) => {
    req.body = []
    next()
  }
  const hasty = (req, _res, next) => {
    req.once('data', () => stripping(req, _res, next))
  }
  const long = 'x'.repeat(500_000)

  const readers = [
    ...parsers,
    ['a validator that adds an id, and no rawBody', [express.json(), addId], '[1]', '[2]'],
    ['a validator that drops a field', [express.json(), stripping], '[1]', '[2]'],
    ['an upload to disk', [keeping(toDisk)], 'a', 'b'],
    ['a parser that goes on before the end', [hasty], `${long}a`, `${long}b`],
  ]
  test.each(readers)('bodies are told apart with %s', (_name, before, body, other) =>
    expectToldApart(before, { body }, { body: other }),
  )

  /** Such a request's bytes have passed before anything shows that they matter. */
  const lateKey = (req, _res, next) => {
    req.headers['idempotency-key'] = 'k'
    next()
  }
  test.each(readers)(
    'if middleware sets the key, so they are with %s',
    (_name, before, body, other) =>
      expectToldApart([lateKey, ...before], { body, key: null }, { body: other, key: null }),
  )

  test('a parsed body of no stated length has the limits on size and time', async () => {
    const limit = suspendedLimit(300)
    const limits = { maxBodyBytes: 10, bodyTimeoutMs: limit.ms }
    const whole = await start((_, res) => res.end(), { before: [express.json()], ...limits })
    const padded = new Blob([`[${' '.repeat(10)}]`]).stream()
    expect((await post(whole.url, { body: padded, duplex: 'half' })).status).toBe(413)
    const { url } = await start((_, res) => res.end(), { before: [hasty], ...limits })
    const socket = connect(Number(new URL(url).port), '127.0.0.1')
    socket.write('POST / HTTP/1.1\r\nHost: a\r\nIdempotency-Key: k\r\nContent-Length: 2\r\n\r\n{')
    expect(await limit.during(text(socket))).toMatch(/^HTTP\/1.1 408/)
  })

  test.each(['raw', 'text'])('a form that is read as %s is a repeat', async (parser) => {
    const server = await start((_, res) => res.send('done'), {
      before: [express[parser]({ type })],
    })
    await expectKept(server, { text: 'done' }, formOf('a'))
    expect((await post(server.url, formOf('b'))).status).toBe(422)
  })

  /** A simulation of the request that an adapter for AWS Lambda builds, with no server behind it. */
  function builtRequest(text) {
    const body = Buffer.from(text)
    const headers = {
      'idempotency-key': 'k',
      'content-type': 'application/json',
      'content-length': body.length,
    }
    const request = new IncomingMessage(new PassThrough())
    Object.assign(request, { method: 'POST', url: '/', complete: true, headers, body })
    request._read = () => [request.push(body), request.push(null)]
    return request
  }
  async function answersOf(before, requests) {
    const route = idempotentExpress(await Inbox.open(), (_, res) => res.end(), { scope: () => 1 })
    const app = express().use(...before, route)
    const answers = []
    for (const request of requests) {
      const response = new ServerResponse(request)
      const answer = new Promise((resolve) => {
        response.end = () => resolve(response.statusCode)
        app.handle(request, response, (error) => resolve(error.message))
      })
      answers.push(await answer)
    }
    return answers
  }

  test.each([
    ['a validator that adds an id', [express.json(), addId]],
    ['no parser', []],
  ])('on a host that builds the request, bodies are told apart with %s', async (_name, before) => {
    expect(await answersOf(before, ['[1]', '[1]', '[2]'].map(builtRequest))).toEqual([
      200, 200, 422,
    ])
  })

  test('a body whose bytes were not seen is compared by rawBody, or is an error', async () => {
    const unseen = (text) => Object.assign(builtRequest(text), { push: Readable.prototype.push })
    const before = [express.json({ verify: keepBytes }), addId]
    expect(await answersOf(before, ['[1]', '[1]', '[2]'].map(unseen))).toEqual([200, 200, 422])
    const [error] = await answersOf([express.json()], [unseen('[1]')])
    expect(error).toMatch(/cannot be compared.*rawBody/)
  })

  test('the path is that of the request, wherever the route is mounted', async () => {
    const { url } = await start((_, res) => res.end())
    await post(`${url}/a`)
    expect((await post(`${url}/b`)).status).toBe(422)
  })

  test.each([0, 1, 500_000])('the handler reads %i bytes that no parser took', async (length) => {
    const body = 'x'.repeat(length)
    const echo = (req, res) => void req.pipe(res)
    await expectKept(await start(echo), { text: body }, { body })
    const chunked = { body: new Blob([body]).stream(), duplex: 'half' }
    expect((await post((await start(echo)).url, chunked)).text).toBe(body)
  })

  test('an unread body has limits on size and time, and outlasts a hang-up', async () => {
    const answer = vi.fn(async (req, res) => {
      await new Promise((resolve) => req.socket.once('close', resolve))
      await nextTurn()
      res.send(await text(req))
    })
    const limit = suspendedLimit(500)
    const { url } = await start(answer, { maxBodyBytes: 10, bodyTimeoutMs: limit.ms })
    const long = new Blob(['x'.repeat(11)]).stream()
    expect((await post(url, { body: long, duplex: 'half' })).status).toBe(413)
    const send = (body) => {
      const socket = connect(Number(new URL(url).port), '127.0.0.1')
      const head = 'POST / HTTP/1.1\r\nHost: a\r\nIdempotency-Key: k\r\nContent-Length: 2'
      socket.write(`${head}\r\n\r\n${body}`)
      return socket
    }
    expect(await limit.during(text(send('{')))).toMatch(/^HTTP\/1.1 408/)
    const socket = send('{}')
    await expect.poll(() => answer.mock.calls.length).toBe(1)
    socket.destroy()
    expect(await post(url)).toMatchObject({ text: '{}', isReplay: true })
  })

  test('what is not kept may be long, and a GET streams as it is written', async () => {
    const chunks = Array(48).fill(Buffer.alloc(65_536))
    const long = await start((_, res) => pipeline(chunks, res), { requireKey: false })
    expect((await post(long.url, { key: null })).bytes.length).toBe(3 << 20)
    expect((await post(long.url, { method: 'GET', body: null })).bytes.length).toBe(3 << 20)

    const events = new PassThrough()
    const { url } = await start((_, res) => pipeline(events, res))
    events.write('a')
    const response = await fetch(url)
    events.end('b')
    expect(await response.text()).toBe('ab')
  })
})

describe('Fastify', () => {
  async function start(answer, { route = {}, server = {}, setUp = () => {}, ...options } = {}) {
    const database = await openDatabase()
    const app = Fastify(server)
    setUp(app)
    const handler = charging(database, answer)
    app.post(
      '/',
      route,
      idempotentFastify(app, database.inbox, handler, { scope: () => 1, ...options }),
    )
    if (!server.http2) return { ...database, app, url: await listenFastify(app) }
    onTestFinished(() => app.close())
    return { ...database, url: await app.listen({ port: 0, host: '127.0.0.1' }) }
  }
  const slowHooks = { onSend: () => nextTurn(), preSerialization: () => nextTurn() }

  describe.each([
    ['no hooks', {}],
    ['asynchronous hooks', slowHooks],
  ])('with %s', (_hooks, route) => {
    test.each([
      ['a value', () => ({ a: 'é' }), { status: 200, text: '{"a":"é"}' }],
      ['nothing', (_, reply) => void reply.code(204), { status: 204 }],
      ['return reply.send', (_, reply) => reply.code(201).send({}), { status: 201, text: '{}' }],
      ['reply.send', (_, reply) => void reply.send('a'), { text: 'a' }],
      ['redirect', (_, reply) => reply.redirect('/done', 303), { status: 303 }],
      ['a stream', (_, reply) => reply.send(Readable.from(['a', 'b'])), { text: 'ab' }],
      ['a Response', () => Response.json([1], { status: 202 }), { status: 202, text: '[1]' }],
      ['hijack', (_, reply) => void reply.hijack().raw.end('raw'), { text: 'raw' }],
      ['a trailer', (_, reply) => reply.trailer('sum', async () => '1').send('a'), { text: 'a' }],
      [
        'a callback',
        (_, reply) => {
          setImmediate(() => reply.send('late'))
          return reply
        },
        { text: 'late' },
      ],
    ])('an answer by %s is kept', async (_name, answer, expected) => {
      await expectKept(await start(answer, { route }), expected)
    })

    test.each([
      ['a throw', () => Promise.reject(declined()), 402],
      ['an Error that is sent', (_, reply) => reply.send(declined()), 402],
      ['an Error that is returned', declined, 402],
      ['a stream that breaks', () => Readable.from(breaking()), 500],
      ['a value that cannot be serialized', () => ({ a: 1n }), 500],
      [
        'a throw after the answer',
        (_, reply) => {
          reply.code(201).send({})
          throw declined()
        },
        402,
      ],
    ])('%s rolls back, and reaches the error handler', async (_name, answer, status) => {
      const text = expect.stringContaining(`"statusCode":${status}`)
      await expectUndone(await start(answer, { route }), { status, text })
    })
  })

  describe.each(['preSerialization', 'onSend'])('an error in %s rolls back', (hook) => {
    const failOnCharge = async (_request, _reply, payload) => {
      if (JSON.stringify(payload)?.includes('charged')) throw declined()
    }
    test.each([
      ['the default error handler', undefined, 402],
      ['one that answers 4xx', (_error, _request, reply) => reply.code(400).send('no'), 400],
      ['one that redirects', (_error, _request, reply) => reply.redirect('/sorry', 303), 303],
      ['one that writes to raw', (_error, _request, reply) => void reply.raw.end(), 200],
    ])('with %s', async (_name, errorHandler, status) => {
      const route = { [hook]: failOnCharge, errorHandler }
      await expectUndone(await start(() => ({ charged: true }), { route }), { status })
    })
  })

  test('schemas and hooks apply, and a repeat gets what they made of the first', async () => {
    const calls = []
    const properties = { id: { type: 'integer' }, extra: { type: 'string' } }
    const route = {
      schema: {
        body: { type: 'object', required: ['amount'] },
        response: { 200: { type: 'object', properties } },
      },
      onRequest: async (request, reply) => void reply.header('request-id', request.id),
      preSerialization: async (_request, _reply, value) => ({ ...value, extra: 'hook' }),
      onSend: async (_request, _reply, payload) => `[${payload}]`,
      onResponse: async (_, reply) => void calls.push(reply.statusCode),
    }
    const server = await start(() => ({ id: 1, secret: 's' }), { route })
    expect((await post(server.url)).status).toBe(400)
    const request = { body: '{"amount":1}' }
    await expectKept(server, { text: '[{"id":1,"extra":"hook"}]' }, request)
    expect((await post(server.url, request)).headers.get('request-id')).toBe('req-4')
    await expect.poll(() => calls).toEqual([400, 200, 200, 200])
  })

  test('what a hook compressed is unpacked for a repeat that does not accept it', async () => {
    const onSend = async (request, reply, payload) => {
      reply.header('content-encoding', request.headers['accept-encoding'])
      return gzipSync(payload)
    }
    const { url } = await start(() => 'plain', { route: { onSend } })
    for (const [accepted, used] of [
      ['br, gzip', 'gzip'],
      ['gzip;q=0.5', 'gzip'],
      ['br, gzip;q=0', null],
    ]) {
      const { text, headers } = await post(url, { headers: { 'accept-encoding': accepted } })
      expect([text, headers.get('content-encoding')]).toEqual(['plain', used])
    }
  })

  test('a body that its parser left as a stream is compared, and can be read', async () => {
    const setUp = (app) => app.addContentTypeParser('a/b', (_, body, done) => done(null, body))
    const server = await start((request) => text(request.body), { setUp })
    const headers = { 'content-type': 'a/b' }
    await expectKept(server, { text: 'one' }, { headers, body: 'one' })
    expect((await post(server.url, { headers, body: 'two' })).status).toBe(422)
  })

  test('handlerTimeout rolls back, and is answered', async () => {
    const server = await start(() => new Promise(() => {}), { route: { handlerTimeout: 300 } })
    // Fastify stops that timer once a body has been read.
    await expectUndone(server, { status: 503 }, { body: null, headers: { 'content-type': null } })
  })

  test('a hook that outlasts the deadline cannot answer', async () => {
    const onSend = async (_request, reply, payload) => {
      if (payload === 'charged') await once(reply.raw.req.socket, 'close')
    }
    const server = await start(() => 'charged', { route: { onSend }, timeoutMs: 300 })
    await expectUndone(server, { status: 500, text: expect.stringContaining('took over') })
    server.app.server.closeAllConnections()
    await server.notes()
  })

  test.each(['', 'one', 'x'.repeat(200_000)])(
    'inject and HTTP/2 leave body %# unread',
    async (body) => {
      const setUp = (app) =>
        app.addContentTypeParser('a/b', (_, stream, done) => done(null, stream))
      const headers = { 'idempotency-key': 'k', 'content-type': 'a/b' }
      const echo = (request) => text(request.raw)
      const { app } = await start(echo, { setUp })
      const payload = Readable.from([Buffer.from(body)])
      expect((await app.inject({ method: 'POST', url: '/', headers, payload })).body).toBe(body)
      const session = connectHttp2((await start(echo, { setUp, server: { http2: true } })).url)
      expect(await text(session.request({ ':method': 'POST', ...headers }).end(body))).toBe(body)
      session.close()
    },
  )

  test('app may be above the route’s plugin, but not beside it', async () => {
    const [app, inbox] = [Fastify(), await Inbox.open()]
    const routeOf = (owner) => idempotentFastify(owner, inbox, () => 'done', { scope: () => 1 })
    app.register(async (plugin) => plugin.post('/above', routeOf(app)))
    app.post('/beside', routeOf(Fastify()))
    const send = (url) => app.inject({ method: 'POST', url, headers: { 'idempotency-key': url } })
    expect((await send('/above')).body).toBe('done')
    expect((await send('/beside')).body).toContain('instance that has the route')
  })

  test('a validator that adds an id changes no repeat, by HTTP/1, HTTP/2 or inject', async () => {
    const validatorCompiler = () => (body) => ({ value: { ...body, id: crypto.randomUUID() } })
    const route = { schema: { body: {} }, validatorCompiler }
    const setUp = (app) => app.addHook('onRequest', () => nextTurn())
    const startOne = (server) => start(() => 'done', { route, setUp, server })
    const [plain, injected, http2] = [
      await startOne({}),
      await startOne({}),
      await startOne({ http2: true }),
    ]
    const headers = { 'idempotency-key': 'k', 'content-type': 'application/json' }
    const session = connectHttp2(http2.url)
    const statusesOf = async (body) => {
      const stream = session.request({ ':method': 'POST', ...headers }).end(body)
      return [
        (await once(stream.resume(), 'response'))[0][':status'],
        (await post(plain.url, { body })).status,
        (await injected.app.inject({ method: 'POST', url: '/', headers, body })).statusCode,
      ]
    }
    const statuses = []
    for (const body of ['{"a":1}', '{"a":1}', '{"a":2}']) statuses.push(await statusesOf(body))
    session.close()
    expect(statuses).toEqual([200, 200, 422].map((status) => Array(3).fill(status)))
    for (const { notes } of [plain, injected, http2]) expect(await notes()).toHaveLength(1)
  })

  test('inject and HTTP/2 work', async () => {
    const headers = { 'idempotency-key': 'k', 'content-type': 'application/json' }
    const { app } = await start((request) => request.body)
    const { url } = await start((request) => request.body, { server: { http2: true } })
    const session = connectHttp2(url)
    for (const replayed of [undefined, 'true']) {
      const injected = await app.inject({ method: 'POST', url: '/', headers, payload: '[1]' })
      expect([injected.body, injected.headers['idempotent-replayed']]).toEqual(['[1]', replayed])
      const stream = session.request({ ':method': 'POST', ...headers }).end('[1]')
      const [head] = await once(stream, 'response')
      expect([await text(stream), head['idempotent-replayed']]).toEqual(['[1]', replayed])
    }
    session.close()
  })
})
