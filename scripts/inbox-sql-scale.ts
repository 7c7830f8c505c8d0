// Times an Inbox on a table of 10 million ids against one of 1 million, while ids expire as fast as
// they arrive. Fails if the larger takes over 1.3 times as long, or if memory grows.
// Usage: npx tsx scripts/inbox-sql-scale.ts [postgres|sqlite] [smaller] [larger]
import { randomUUID } from 'node:crypto'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { type Client, openPool, openSqlite } from '../bench/support/sql-drivers.js'
import { startPostgres } from '../interop/support/postgres.js'
import { Inbox } from '../src/index.js'
import { withCleanups } from '../src/runtime/cleanups.js'
import { postgresStore } from '../src/stores/postgres.js'
import { sqliteStore } from '../src/stores/sqlite.js'
import { liveBytes } from '../test/support/live-bytes.js'

const ROUNDS = 9
const MESSAGES = 2000
const CONSUMERS = 4
const MOST_SLOWDOWN = 1.3
const MOST_GROWTH_BYTES = 2e6
const namespace = 'scale'
const NAMESPACE_NUMBER = '(SELECT number FROM softstate_namespaces)'

interface Table {
  inbox: Inbox
  /** Makes the oldest rows expire. */
  expire(count: number): unknown
  countExpired(): Promise<number> | number
}

type Defer = (step: () => Promise<void> | void) => void

// Both fill their table with SQL, which is many times faster than receiving. The keys are spread
// evenly over those of UUIDs, and expire in an order that has nothing to do with theirs.
const SCATTER = '(n * 2654435761 % 4294967296)'

async function onPostgres(size: number, defer: Defer): Promise<Table> {
  const server = await startPostgres()
  defer(server.stop)
  const pool = openPool(server.url)
  defer(() => pool.end())
  const inbox = await Inbox.open({ store: postgresStore<Client>(pool, { namespace }) })
  await pool.query(`SET LOCAL maintenance_work_mem = '1GB';
    ALTER TABLE softstate_ids DROP CONSTRAINT softstate_ids_pkey;
    DROP INDEX softstate_ids_expiry;
    INSERT INTO softstate_ids SELECT now() + interval '1 day' + n * interval '1 ms', ${NAMESPACE_NUMBER},
      ('s' || lpad(to_hex(${SCATTER}), 8, '0') || '-0000-4000-8000-000000000000')::bytea
    FROM generate_series(1, ${size}::bigint) n;
    ALTER TABLE softstate_ids ADD PRIMARY KEY (namespace, id);
    CREATE INDEX softstate_ids_expiry ON softstate_ids (kept_until)`)
  await pool.query('VACUUM ANALYZE softstate_ids')
  await pool.query('CHECKPOINT')
  return {
    inbox,
    expire: (count) =>
      pool.query(`UPDATE softstate_ids SET kept_until = now() WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM softstate_ids WHERE kept_until > now() ORDER BY kept_until LIMIT ${count}))`),
    countExpired: async () =>
      (await pool.query('SELECT FROM softstate_ids WHERE kept_until <= now()')).rowCount,
  }
}

async function onSqlite(size: number, defer: Defer): Promise<Table> {
  const folder = await mkdtemp(join(tmpdir(), 'softstate-scale-'))
  defer(() => rm(folder, { recursive: true }))
  const database = openSqlite(join(folder, 'scale.db'))
  defer(() => database.close())
  // The clock moves only to expire rows, of which one is due each millisecond.
  let nowMs = Date.now()
  const store = sqliteStore(database, { namespace })
  const inbox = await Inbox.open({ store, now: () => nowMs })
  // Expiry goes round the keys while the table gains an eighth. So in a steady state an eighth of the
  // rows just ahead of it have expired, as they have here.
  database.exec(`
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ${size})
    INSERT INTO softstate_seen (namespace, id, seen_at, kept_until)
    SELECT ${NAMESPACE_NUMBER}, CAST(printf('s%08x-0000-4000-8000-000000000000', ${SCATTER}) AS BLOB),
      ${nowMs - size}, ${nowMs - size / 8} + n FROM numbers ORDER BY ${SCATTER};
    PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL`)
  const expired = database.prepare('SELECT count(*) AS n FROM softstate_seen WHERE kept_until <= ?')
  return {
    inbox,
    expire: (count) => {
      nowMs += count
    },
    countExpired: () => Object(expired.get(nowMs)).n,
  }
}

/** Microseconds a message. */
async function timeRound({ inbox, expire }: Table): Promise<number> {
  await expire(MESSAGES)
  let left = MESSAGES
  async function work(): Promise<void> {
    while (left-- > 0) {
      const outcome = await inbox.receive(randomUUID(), () => {})
      if (outcome !== 'handled') throw new Error(`A new id was '${outcome}'`)
    }
  }
  const startMs = performance.now()
  await Promise.all(Array.from({ length: CONSUMERS }, work))
  return Math.round((1000 * (performance.now() - startMs)) / MESSAGES)
}

const [kind = 'postgres', smaller = 1e6, larger = 1e7] = process.argv.slice(2)
const fill = { postgres: onPostgres, sqlite: onSqlite }[kind]
if (!fill) throw new Error('The first argument must be postgres or sqlite')

await withCleanups(async (cleanups) => {
  const tables: Table[] = []
  for (const size of [smaller, larger]) {
    const table = await fill(Number(size), (step) => cleanups.defer(step))
    cleanups.defer(() => table.inbox.close())
    await timeRound(table)
    tables.push(table)
  }
  const ratios: number[] = []
  const memory: number[] = []
  for (let round = 0; round < ROUNDS; round++) {
    const micros = [0, 0]
    for (const at of round % 2 ? [1, 0] : [0, 1]) micros[at] = await timeRound(tables[at])
    ratios.push(micros[1] / micros[0])
    memory.push(await liveBytes())
    const expiredLeft = await Promise.all(tables.map((table) => table.countExpired()))
    console.log(JSON.stringify({ micros, expiredLeft, liveBytes: memory.at(-1) }))
  }
  const slowdown = ratios.sort((a, b) => a - b)[ROUNDS >> 1]
  const growth = memory[ROUNDS - 1] - memory[0]
  console.log(`${larger} ids against ${smaller}: ${slowdown.toFixed(2)} times the time (median)`)
  console.log(`Live memory grew by ${growth} bytes`)
  if (slowdown > MOST_SLOWDOWN || growth > MOST_GROWTH_BYTES) process.exitCode = 1
})
