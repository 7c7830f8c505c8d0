import { join } from 'node:path'
import { onTestFinished } from 'vitest'
import { Inbox, Outbox } from '../../src/index.js'
import { sqliteStore } from '../../src/stores/sqlite.js'
import { temporaryFolder } from '../../test/support/temporary-folder.js'
import { ROOT, run } from './project.js'

export const write = (database, row) => database.prepare('INSERT INTO ledger VALUES (?)').run(row)
export const column = (database, sql) =>
  database
    .prepare(sql)
    .all()
    .map((row) => Object.values(row)[0])
export const rowsOf = (database) => column(database, 'SELECT entry FROM ledger ORDER BY 1')
export const open = (database, { namespace = 'app', migrate = true, ...config } = {}) =>
  Inbox.open({ ...config, store: sqliteStore(database, { namespace, migrate }) })

export async function openOutbox(database, { namespace = 'app', migrate = true } = {}) {
  const outbox = await Outbox.open({ store: sqliteStore(database, { namespace, migrate }) })
  onTestFinished(() => outbox.close())
  return outbox
}

export function swallow(work) {
  try {
    work()
  } catch {}
}

/** `importLine` gives a child process the same `Database`. */
export function onDriver(Database, importLine) {
  function newLedger() {
    const file = join(temporaryFolder(), 'app.db')
    const connect = (options = {}) => {
      const database = new Database(file, options)
      database.exec('PRAGMA synchronous = OFF')
      onTestFinished(() => swallow(() => database.close()))
      return database
    }
    const database = connect()
    database.exec('CREATE TABLE ledger (entry TEXT)')
    return { database, connect, file }
  }

  function inChild(file, code, before = '') {
    const program = `${importLine}
      import { Inbox, Outbox } from '../dist/index.js'
      import { sqliteStore } from '../dist/stores/sqlite.js'
      const database = new Database(${JSON.stringify(file)})
      ${before}
      const inbox = await Inbox.open({ store: sqliteStore(database, { namespace: 'app' }) })
      const write = (row) => database.prepare('INSERT INTO ledger VALUES (?)').run(row)
      ${code}`
    return run(join(ROOT, 'interop'), process.execPath, '--input-type=module', '--eval', program)
  }

  return { newLedger, inChild }
}
