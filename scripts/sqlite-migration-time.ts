// Times both ways from SQLite format 1 to format 2, on a file with many ids.
// Usage: npx tsx scripts/sqlite-migration-time.ts [ids]
import { copyFile, mkdtemp, open, readFile, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { openSqlite } from '../bench/support/sql-drivers.js'
import { Inbox } from '../src/index.js'
import { type SqliteDatabase, sqliteMigration, sqliteStore } from '../src/stores/sqlite.js'

const count = Number(process.argv[2] ?? 10_000_000)
const ID_ENDING = '-0000-4000-8000-000000000000'
const openInbox = (database: SqliteDatabase) =>
  Inbox.open({ store: sqliteStore(database, { namespace: 'other' }) })

const ways = {
  open: openInbox,
  'sqliteMigration()': (database: SqliteDatabase) => database.exec(sqliteMigration()),
}

const folder = await mkdtemp(join(tmpdir(), 'softstate-migration-'))
try {
  const [original, copy] = [join(folder, 'original.db'), join(folder, 'copy.db')]
  const filled = openSqlite(original)
  filled.exec(
    await readFile(new URL('../test/fixtures/sqlite-v1/dump.sql', import.meta.url), 'utf8'),
  )
  filled.exec(`
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ${count})
    INSERT INTO softstate_ids (namespace, id, expires_at)
    SELECT 1, CAST(printf('s%08d${ID_ENDING}', n) AS BLOB), ${Date.now() + 86_400_000} FROM numbers;
    PRAGMA journal_mode = WAL`)
  filled.close()

  for (const [name, migrate] of Object.entries(ways)) {
    await copyFile(original, copy)
    // Or the migration's commit would pay for writing the copy.
    const file = await open(copy, 'r+')
    await file.sync().finally(() => file.close())
    const database = openSqlite(copy)
    database.exec('PRAGMA synchronous = FULL')
    const startMs = performance.now()
    await migrate(database)
    const tookMs = Math.round(performance.now() - startMs)
    const inbox = await openInbox(database)
    const { rows } = Object(database.prepare('SELECT count(*) AS rows FROM softstate_seen').get())
    const isWhole = rows > count && (await inbox.has(`${count}`.padStart(8, '0') + ID_ENDING))
    if (!isWhole) throw new Error(`${name} lost ids`)
    database.close()
    console.log(`${name}: ${tookMs} ms for ${count} ids`)
  }
} finally {
  await rm(folder, { recursive: true })
}
