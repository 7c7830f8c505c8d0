import { expect, onTestFinished } from 'vitest'
import { idempotent } from '../../packages/core/src/http/index.js'
import { Inbox } from '../../src/index.js'

export const MIB = 2 ** 20
export const scope = (request) => request.headers.get('x-user')

/** A null `key` or `user` leaves that header out. */
export function post({ key = 'k1', user = 'ann', path = '/charges', headers = {}, ...init } = {}) {
  const given = Object.entries({ 'idempotency-key': key, 'x-user': user, ...headers })
  return new Request(`http://shop.test${path}`, {
    method: 'POST',
    body: '{"amount":5}',
    duplex: 'half',
    headers: given.filter(([, value]) => value !== null),
    ...init,
  })
}

export async function seen(answer) {
  const response = await answer
  const isReplay = response.headers.get('idempotent-replayed') === 'true'
  return { status: response.status, text: await response.text(), isReplay }
}

export async function expectProblem(answer, status) {
  const response = await answer
  expect(response.status).toBe(status)
  expect(response.headers.get('content-type')).toBe('application/problem+json')
  expect(response.headers.get('retry-after')).toBe([409, 503].includes(status) ? '1' : null)
  const problem = await response.json()
  expect(problem).toMatchObject({ status, title: expect.any(String), detail: expect.any(String) })
  return problem.detail
}

export function gate() {
  let open = (_value?: unknown) => {}
  const opened = new Promise((resolve) => {
    open = resolve
  })
  return { open, opened }
}

export async function openInbox(options = {}) {
  const inbox = await Inbox.open(options)
  onTestFinished(() => inbox.close())
  return inbox
}

export const after = (step, next) => (step?.then ? step.then(next) : next())

/**
 * A route on an empty backend. Its handler writes the row `run N`, and then gives what `respond`
 * does. `another` is the same route on another Inbox.
 */
export async function routeOn(backend, respond = undefined, options = {}) {
  const place = await backend.create()
  const trial = { runs: 0, place, rows: () => place.rows() }
  const handler = (request, context) => {
    const row = `run ${++trial.runs}`
    return after(place.write?.(context.transaction, row), () =>
      respond ? respond(request, context, trial.runs) : { status: 201, body: row },
    )
  }
  async function another(more = {}) {
    const inbox = await openInbox({ store: place.store() })
    const routeWith = (own) =>
      idempotent(inbox, handler, { scope, ...place.options, ...options, ...own })
    return { inbox, route: routeWith(more), routeWith }
  }
  return Object.assign(trial, await another(), {
    another,
    /** Only a store with transactions has rows. */
    async expectRows(rows) {
      if (place.rows) expect(await place.rows()).toEqual(rows)
    },
  })
}

/** For a `pg` pool or a PGlite with an empty table `ledger (entry text UNIQUE)`. */
export function ledgerOf(database) {
  return {
    write: (transaction, row) => transaction.query('INSERT INTO ledger VALUES ($1)', [row]),
    rows: async () =>
      (await database.query('SELECT entry FROM ledger ORDER BY 1')).rows.map(({ entry }) => entry),
  }
}
