// Receives messages under a limit on file size, which it lifts at the first failure.
import { execFileSync } from 'node:child_process'
import { LevelDatastore } from 'datastore-level'
import { Inbox } from '../../dist/index.js'
import { datastoreStore } from '../../dist/stores/datastore/index.js'
import { openLevelDatastore } from '../../dist/stores/level/index.js'

const [folder, opener] = process.argv.slice(2)
const datastore =
  opener === 'LevelDatastore' ? new LevelDatastore(folder) : await openLevelDatastore(folder)
const inbox = await Inbox.open({ store: datastoreStore(datastore) })

const handled = []
const errors = new Set()
let ranAfterFailure = 0
for (let number = 0; number < 2000; number++) {
  try {
    await inbox.receive(`m${number}`, () => (ranAfterFailure += errors.size))
    handled.push(`m${number}`)
  } catch (error) {
    if (errors.size === 0) execFileSync('prlimit', [`--pid=${process.pid}`, '--fsize=unlimited'])
    errors.add(`${error}`)
  }
}
console.log(JSON.stringify({ handled, errors: [...errors], ranAfterFailure }))
