import { join } from 'node:path'
import Database from 'better-sqlite3'
import { expect, onTestFinished, test } from 'vitest'
import { temporaryFolder } from '../test/support/temporary-folder.js'
import { bundleExample } from './support/ledger.js'
import { run } from './support/project.js'

test('the mesh example stores each reading once on both nodes, and a sensor’s in order', async () => {
  const { script, remove } = await bundleExample('mesh')
  onTestFinished(remove)
  const folder = temporaryFolder()
  const output = await run(folder, process.execPath, script, folder)
  for (const fault of ['dropped', 'repeated', 'reordered']) {
    expect(output).toMatch(new RegExp(`${fault}: [1-9]\\d`))
  }
  for (const name of ['hill', 'harbour']) {
    const database = new Database(join(folder, `${name}.db`))
    const series = database
      .prepare('SELECT group_concat(value ORDER BY rowid) FROM readings GROUP BY node, sensor')
      .pluck()
      .all()
    database.close()
    expect(series).toEqual(Array(8).fill('1,2,3,4,5,6,7,8,9,10'))
  }
})
