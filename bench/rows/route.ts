// Both routes are functions from Request to Response, called without a socket, whose cost they share.
import { hash, randomUUID } from 'node:crypto'
import { advantage, type Measurement, type Row } from '../row.js'
import { built } from '../support/built.js'
import { type Client, openPool, type Pool } from '../support/sql-drivers.js'
import { postgresInbox, startServer } from './inbox-sql.js'

/** More than the pool's ten connections, so that requests queue. */
const IN_FLIGHT = 64
const WARM_UP_REQUESTS = 2000
const TIMED_REQUESTS = 3000

type Route = (request: Request) => Promise<Response>

const TABLES = `CREATE TABLE charges (id serial PRIMARY KEY, amount integer);
  CREATE TABLE responses (
    scope text, key text, fingerprint text, status integer, headers jsonb, body bytea,
    created_at timestamptz DEFAULT now(), PRIMARY KEY (scope, key)
  );
  CREATE INDEX ON responses (created_at)`

const userOf = (request: Request): string | null => request.headers.get('x-user')

async function charge(client: Client, { amount }: { amount: number }): Promise<unknown> {
  const sql = 'INSERT INTO charges (amount) VALUES ($1) RETURNING id, amount'
  return (await client.query(sql, [amount])).rows[0]
}

async function throughIdempotent(pool: Pool): Promise<Route> {
  const { idempotent } = await built<typeof import('../../src/stores/http.js')>('stores/http.js')
  return idempotent(
    await postgresInbox(pool),
    async (request, { transaction }) =>
      Response.json(await charge(transaction, await request.json()), { status: 201 }),
    { scope: userOf },
  )
}

/** The key, the charge and the response in one transaction. A copy waits on the key's row. */
function byHand(pool: Pool): Route {
  return async (request) => {
    const text = await request.text()
    const row = [userOf(request), request.headers.get('idempotency-key')]
    const fingerprint = hash('sha256', `${request.method} ${request.url}\n${text}`)
    const client = await pool.connect()
    try {
      await client.query('BEGIN')
      const added = await client.query(
        'INSERT INTO responses (scope, key, fingerprint) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING',
        [...row, fingerprint],
      )
      if (added.rowCount === 0) {
        const found = await client.query(
          'SELECT fingerprint, status, headers, body FROM responses WHERE scope = $1 AND key = $2',
          row,
        )
        await client.query('COMMIT')
        const { status, headers, body, fingerprint: first } = Object(found.rows[0])
        if (first !== fingerprint) return new Response(null, { status: 422 })
        return new Response(body, {
          status,
          headers: { ...headers, 'idempotent-replayed': 'true' },
        })
      }
      const body = JSON.stringify(await charge(client, JSON.parse(text)))
      const headers = { 'content-type': 'application/json' }
      await client.query(
        'UPDATE responses SET status = 201, headers = $3, body = $4 WHERE scope = $1 AND key = $2',
        [...row, headers, Buffer.from(body)],
      )
      await client.query('COMMIT')
      return new Response(body, { status: 201, headers })
    } finally {
      client.release()
    }
  }
}

/** Gives the microseconds for each request. */
async function send(route: Route, keys: string[], areRepeats: boolean): Promise<number> {
  const unsent = keys.values()
  async function work(): Promise<void> {
    for (const key of unsent) {
      const headers = {
        'idempotency-key': key,
        'x-user': 'ann',
        'content-type': 'application/json',
      }
      const response = await route(
        new Request('http://shop.test/charges', { method: 'POST', headers, body: '{"amount":5}' }),
      )
      const isReplay = response.headers.has('idempotent-replayed')
      if ((await response.json()).amount !== 5 || isReplay !== areRepeats)
        throw new Error('A request got the wrong answer')
    }
  }
  const startMs = performance.now()
  await Promise.all(Array.from({ length: IN_FLIGHT }, work))
  return (1000 * (performance.now() - startMs)) / keys.length
}

function contender(prepare: (pool: Pool) => Route | Promise<Route>) {
  return async (url: string): Promise<Measurement> => {
    const pool = openPool(url)
    await pool.query(`DROP SCHEMA public CASCADE; CREATE SCHEMA public; ${TABLES}`)
    const route = await prepare(pool)
    const [warmUp, timed] = [WARM_UP_REQUESTS, TIMED_REQUESTS].map((length) =>
      Array.from({ length }, () => randomUUID()),
    )
    await send(route, warmUp, false)
    await send(route, warmUp, true)
    const microsPerNew = await send(route, timed, false)
    const microsPerReplay = await send(route, timed, true)
    const { rows } = await pool.query('SELECT count(*) FROM charges')
    if (Number(Object(rows[0]).count) !== warmUp.length + timed.length)
      throw new Error('The wrong requests were charged')
    return { metrics: { microsPerNew, microsPerReplay } }
  }
}

function routeRow(name: string, where: string, roundTripMs: number): Row<string> {
  const title = (what: string): string =>
    `Idempotent route on PostgreSQL, ${where}: ${what} a second, against a hand-written table`
  return {
    name,
    setUp: () => startServer(roundTripMs),
    contenders: { softstate: contender(throughIdempotent), 'hand-written': contender(byHand) },
    figures: [
      advantage(title('new requests'), {
        metric: 'microsPerNew',
        peer: 'hand-written',
        atLeast: 1.2,
      }),
      advantage(title('replays'), { metric: 'microsPerReplay', peer: 'hand-written', atLeast: 1 }),
    ],
  }
}

export const routeRows = [
  routeRow('route-loopback', 'on loopback', 0),
  routeRow('route-distant', 'a round trip of 2 ms', 2),
]
