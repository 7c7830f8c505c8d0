import { once } from 'node:events'
import { Readable } from 'node:stream'
import { serve } from '@hono/node-server'
import express from 'express'
import Fastify from 'fastify'
import { Hono } from 'hono'
import pg from 'pg'
import { afterAll, beforeAll, onTestFinished } from 'vitest'
import {
  idempotent,
  idempotentExpress,
  idempotentFastify,
} from '../../packages/core/src/http/index.js'
import { Inbox } from '../../packages/core/src/index.js'
import { postgresStore } from '../../packages/core/src/stores/postgres/index.js'
import { type PostgresServer, startPostgres } from './postgres.js'

/** One server for the file. Each call of the result gives an Inbox and a table of its own. */
export function usePostgres() {
  let postgres: PostgresServer
  let count = 0
  beforeAll(async () => {
    postgres = await startPostgres('fsync=off')
  })
  afterAll(() => postgres.stop())

  async function connect(namespace, options) {
    const pool = new pg.Pool({ connectionString: postgres.url, ...options }).on('error', () => {})
    onTestFinished(() => pool.end())
    return { pool, inbox: await Inbox.open({ store: postgresStore(pool, { namespace }) }) }
  }

  return async (poolOptions = {}) => {
    const table = `charges${++count}`
    const { pool, inbox } = await connect(table, poolOptions)
    // A second "doomed" is refused only by the commit.
    await pool.query(`CREATE TABLE ${table} (id serial, note text, code text UNIQUE,
      late text UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
    const insert = async (transaction, note, code = null) => {
      const sql = `INSERT INTO ${table} (note, code) VALUES ($1, $2) RETURNING id, note`
      return (await transaction.query(sql, [note, code])).rows[0]
    }
    return {
      postgres,
      pool,
      inbox,
      insert,
      anotherInbox: async () => (await connect(table, {})).inbox,
      doomCommit: (transaction) =>
        transaction.query(`INSERT INTO ${table} (late) VALUES ('doomed'), ('doomed')`),
      notes: async () =>
        (await pool.query(`SELECT note FROM ${table} ORDER BY id`)).rows.map(({ note }) => note),
    }
  }
}

export async function listen(server) {
  onTestFinished(() => void server.close().closeAllConnections())
  if (!server.listening) await once(server, 'listening')
  return `http://127.0.0.1:${server.address().port}`
}

/** A request for `post`, for which `fetch` picks a new boundary each time. */
export function formOf(content) {
  const body = new FormData()
  body.set('file', new Blob([content]), 'a.txt')
  return { body, headers: { 'content-type': null } }
}

export const listenExpress = (app) => listen(app.listen(0, '127.0.0.1'))

export async function listenFastify(app) {
  await app.listen({ port: 0, host: '127.0.0.1' })
  return listen(app.server)
}

export async function post(url, { key = 'k', user = 'alice', headers = {}, ...init } = {}) {
  const all = { 'content-type': 'application/json', 'idempotency-key': key, user, ...headers }
  const response = await fetch(url, {
    method: 'POST',
    body: '{}',
    redirect: 'manual',
    headers: Object.entries(all).filter(([, value]) => value !== null),
    ...init,
  })
  const bytes = Buffer.from(await response.arrayBuffer())
  const isReplay = response.headers.get('idempotent-replayed') === 'true'
  return { status: response.status, headers: response.headers, bytes, text: `${bytes}`, isReplay }
}

/**
 * Each serves `route(body, context)` at every path, in its framework's own way, with an error
 * handler that answers 500. A route gives `{ status, headers, body }`, whose body may be a stream.
 */
export const SERVERS = {
  Express(inbox, route, options) {
    const app = express().use(express.json({ limit: '8mb' }))
    const handler = async (req, res, _next, context) => {
      const { status = 200, headers = {}, body } = await route(req.body, context)
      res.status(status).set(headers)
      if (body instanceof Readable) body.pipe(res)
      else res.send(body)
    }
    app.use(idempotentExpress(inbox, handler, { scope: (req) => req.get('user'), ...options }))
    app.use((error, _req, res, _next) => res.status(500).send(`Handled: ${error.message}`))
    return listenExpress(app)
  },

  Fastify(inbox, route, options) {
    const app = Fastify({ bodyLimit: 8 << 20 })
    app.addContentTypeParser('multipart/form-data', (_request, _stream, done) => done(null))
    const handler = async (request, reply, context) => {
      const { status = 200, headers = {}, body } = await route(request.body, context)
      reply.code(status).headers(headers)
      return body
    }
    const scope = (request) => request.headers.user
    app.all('/*', idempotentFastify(app, inbox, handler, { scope, ...options }))
    app.setErrorHandler((error, _, reply) => reply.code(500).send(`Handled: ${error.message}`))
    return listenFastify(app)
  },

  Hono(inbox, route, options) {
    const handler = async (request, context) => {
      const text = await request.text()
      const { body, ...init } = await route(text[0] === '{' ? JSON.parse(text) : undefined, context)
      if (body instanceof Readable) return new Response(Readable.toWeb(body), init)
      return body?.constructor === Object ? Response.json(body, init) : new Response(body, init)
    }
    const scope = (request) => request.headers.get('user')
    const answer = idempotent(inbox, handler, { scope, ...options })
    const app = new Hono()
      .all('*', (c) => answer(c.req.raw))
      .onError((error, c) => c.text(`Handled: ${error.message}`, 500))
    return listen(serve({ fetch: app.fetch, hostname: '127.0.0.1', port: 0 }))
  },
}
