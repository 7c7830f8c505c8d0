// Usage: npm ci --prefix interop && npx tsx scripts/inbox-overload.ts
// Needs PostgreSQL. Measures an Inbox on a pool of ten under overload, and beside waiting repeats.
import { setTimeout } from 'node:timers/promises'
import { openPool } from '../bench/support/sql-drivers.js'
import { startPostgres } from '../interop/support/postgres.js'
import { Inbox } from '../src/index.js'
import { postgresStore } from '../src/stores/postgres.js'

const SECONDS = 10
/** The queue has grown to the deadline by then. */
const FILLING_SECONDS = 4

// Through `exit`, so that the server ends too.
for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => process.exit(1))

/** Offers handlers of 100 ms, of which the pool can run 100 a second. */
async function completedPerSecond(inbox: Inbox, offeredPerSecond: number): Promise<number> {
  const startMs = performance.now()
  const calls: Promise<unknown>[] = []
  let before = 0
  for (let at = 0; at < SECONDS * offeredPerSecond; at++) {
    const earlyMs = startMs + (1000 * at) / offeredPerSecond - performance.now()
    if (earlyMs > 0) await setTimeout(earlyMs)
    if (at === FILLING_SECONDS * offeredPerSecond) before = inbox.stats().handled
    const call = inbox.receive(crypto.randomUUID(), () => setTimeout(100), { timeoutMs: 1000 })
    calls.push(call.catch(() => {}))
  }
  const completed = inbox.stats().handled - before
  await Promise.all(calls)
  return Math.round(completed / (SECONDS - FILLING_SECONDS))
}

async function medianMs(inbox: Inbox): Promise<number> {
  const times: number[] = []
  for (const endMs = performance.now() + 2000; performance.now() < endMs; await setTimeout(10)) {
    const startMs = performance.now()
    await inbox.receive(crypto.randomUUID(), () => {})
    times.push(performance.now() - startMs)
  }
  return Number(times.sort((a, b) => a - b)[times.length >> 1].toFixed(1))
}

/** `holder` runs a slow `once`, and 64 repeats of it wait on `inbox`. */
async function medianBesideRepeatsMs(inbox: Inbox, holder: Inbox): Promise<number> {
  const id = crypto.randomUUID()
  let repeats: Promise<unknown>[] = []
  const median = await holder.once(id, () => {
    repeats = Array.from({ length: 64 }, () => inbox.once(id, () => 0))
    return medianMs(inbox)
  })
  await Promise.all(repeats)
  return median
}

const server = await startPostgres()
const pools = [0, 1].map(() => openPool(server.url))
const inboxes = await Promise.all(
  pools.map((pool) => Inbox.open({ store: postgresStore(pool, { namespace: 'overload' }) })),
)
const [inbox, other] = inboxes
console.log(
  JSON.stringify({
    completedPerSecondOf150: await completedPerSecond(inbox, 150),
    completedPerSecondOf1000: await completedPerSecond(inbox, 1000),
    medianAloneMs: await medianMs(inbox),
    medianBesideRepeatsMs: await medianBesideRepeatsMs(inbox, inbox),
    medianBesideRepeatsOfAnotherInboxMs: await medianBesideRepeatsMs(inbox, other),
  }),
)
await Promise.all(inboxes.map((each) => each.close()))
await Promise.all(pools.map((pool) => pool.end()))
await server.stop()
