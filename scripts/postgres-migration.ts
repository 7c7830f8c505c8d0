// Times `open` on PostgreSQL tables of format 1 with 10 million ids, together with a raise of the
// retention. Fails if an id is then missing.
// Usage: npx tsx scripts/postgres-migration.ts [ids]
import { readFileSync } from 'node:fs'
import { type Client, openPool } from '../bench/support/sql-drivers.js'
import { startPostgres } from '../interop/support/postgres.js'
import { Inbox } from '../src/index.js'
import { withCleanups } from '../src/runtime/cleanups.js'
import { postgresStore } from '../src/stores/postgres.js'

const FORMAT_1 = new URL('../test/fixtures/postgres-v1/dump.sql', import.meta.url)
const count = Number(process.argv[2] ?? 1e7)

await withCleanups(async (cleanups) => {
  const server = await startPostgres('max_wal_size=8GB')
  cleanups.defer(server.stop)
  const pool = openPool(server.url)
  cleanups.defer(() => pool.end())
  await pool.query(`${readFileSync(FORMAT_1, 'utf8')}
    UPDATE softstate_namespaces SET settings = '{}';
    TRUNCATE softstate_ids;
    INSERT INTO softstate_ids SELECT now() + interval '1 day', 1, ('s' || lpad(n::text, 36, '0'))::bytea
    FROM generate_series(1, ${count}) n`)

  const startMs = performance.now()
  const store = postgresStore<Client>(pool, { namespace: 'other' })
  const inbox = await Inbox.open({ store, retentionMs: 30 * 86_400_000 })
  cleanups.defer(() => inbox.close())
  console.log(`${count} ids: open took ${Math.round(performance.now() - startMs)} ms`)

  const sample = Array.from({ length: 1000 }, (_, at) =>
    `${Math.ceil(((at + 1) * count) / 1000)}`.padStart(36, '0'),
  )
  await inbox.receiveBatch(sample, (missing) => {
    throw new Error(`${missing.length} of ${sample.length} ids are missing`)
  })
})
