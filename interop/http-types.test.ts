import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { ROOT, typeErrors } from './support/project.js'

const PROGRAM = `
import express from 'express'
import Fastify, { type FastifyReply, type FastifyRequest, type FastifyTypeProvider } from 'fastify'
import type { PoolClient } from 'pg'
import type { Inbox } from '../../dist/index.js'
import { idempotentExpress, idempotentFastify, type Transact } from '../../dist/stores/http.js'

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false
declare const inbox: Inbox<PoolClient>
declare const transact: Transact<'orm'>

const app = express()
app.post('/:id', idempotentExpress(inbox, async (req: express.Request<{ id: string }>, res: express.Response, next, { transaction }) => {
  true satisfies Same<typeof transaction, PoolClient>
  true satisfies Same<typeof req.params.id, string>
  // @ts-expect-error
  res.nothing()
  if (!req.body) return next(new Error('No body'))
  res.status(201).json({})
}, { scope: (req, res) => req.get('user') ?? res.locals.user }))
app.post('/', express.json(), idempotentExpress(inbox, (req: express.Request, res: express.Response) => res.json(req.body), { scope: (req) => req.ip }))
export const apart: express.RequestHandler = idempotentExpress(
  inbox,
  (req: express.Request, res: express.Response, next: express.NextFunction, { transaction }) => {
    true satisfies Same<typeof transaction, 'orm'>
  },
  { scope: (req) => req.get('user'), transact },
)
declare const validate: express.RequestHandler
const userOf = (req: express.Request) => req.get('user')
app.post('/:id', idempotentExpress(inbox, (req, res) => {
  true satisfies Same<typeof req.query, express.Request['query']>
  // @ts-expect-error
  res.nothing()
  res.status(201).json(req.body)
}, { scope: (req, res) => req.get('user') ?? res.locals.user }))
express.Router().post('/', validate, idempotentExpress(inbox, (req, res) => res.json(req.body), { scope: userOf }))
app.use(idempotentExpress(inbox, (req, res) => res.json(req.body), { scope: (req) => req.ip, transact }))
app.post('/:id', idempotentExpress(inbox, (req: express.Request<{ id: string }, unknown, number>, res) => res.json(req.body + 1), { scope: userOf }))
// @ts-expect-error
app.post('/', idempotentExpress(inbox, () => {}, {}))

const fastify = Fastify()
type Charge = { Body: { amount: number }; Reply: { id: number } }
fastify.post<Charge>('/', { schema: {} }, idempotentFastify(fastify, inbox, async function (request, reply, { transaction }) {
  true satisfies Same<typeof transaction, PoolClient>
  true satisfies Same<typeof request.body, { amount: number }>
  this.log.info('charging')
  // @ts-expect-error
  reply.send({ id: 'one' })
  return { id: 1 }
}, { scope: (request) => request.ip }))
fastify.post<Charge>('/', idempotentFastify(fastify, inbox, async (_, reply) => reply.code(201).send({ id: 1 }), { scope: () => 1 }))
// @ts-expect-error
fastify.post<Charge>('/', idempotentFastify(fastify, inbox, async () => ({ id: 'one' }), { scope: () => 1 }))
const handler = idempotentFastify(
  fastify,
  inbox,
  (request: FastifyRequest, reply: FastifyReply, { transaction }) => {
    true satisfies Same<typeof transaction, 'orm'>
    reply.send(request.body)
  },
  { scope: (request) => request.ip, transact },
)
fastify.route({ method: 'POST', url: '/', handler })
const ipOf = (request: FastifyRequest) => request.ip
fastify.post<Charge>('/', idempotentFastify(fastify, inbox, async (request) => ({ id: request.body.amount }), { scope: ipOf }))
fastify.post('/', idempotentFastify(fastify, inbox, async (request, reply) => reply.code(201).send(request.id), { scope: (request) => request.ip }))
const typed = idempotentFastify(fastify, inbox, async (request: FastifyRequest<Charge>) => ({ id: request.body.amount }), { scope: ipOf })
fastify.post<Charge>('/', typed)
// @ts-expect-error
fastify.post<{ Body: string }>('/', typed)

interface ByExample extends FastifyTypeProvider { validator: this['schema'] }
const schema = { body: { amount: 1 }, params: { id: '' }, querystring: { dry: true }, headers: { tenant: '' } }
const provided = fastify.withTypeProvider<ByExample>()
provided.post('/:id', { schema }, idempotentFastify(provided, inbox, async (request, reply) => {
  true satisfies Same<typeof request.body, { amount: number }>
  true satisfies Same<typeof request.params, { id: string }>
  true satisfies Same<typeof request.query, { dry: boolean }>
  request.headers.tenant satisfies string
  return reply.code(201).send(request.ip)
}, { scope: ipOf }))

const http2 = Fastify({ http2: true })
http2.post<{ Body: string }>('/', idempotentFastify(http2, inbox, async (request) => request.raw.stream.id, { scope: () => 1 }))
http2.post('/', idempotentFastify(http2, inbox, async (request) => request.raw.stream.id, { scope: () => 1 }))
`

test('the adapters fit the frameworks’ types, and a handler keeps those of its route', async () => {
  // Inside interop/, where the frameworks' types resolve.
  const folder = mkdtempSync(join(ROOT, 'interop', 'docs-examples-'))
  onTestFinished(() => rmSync(folder, { recursive: true }))
  writeFileSync(join(folder, 'program.ts'), PROGRAM)
  expect(await typeErrors(folder, { skipLibCheck: true })).toEqual([])
})
