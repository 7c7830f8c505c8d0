// A consumer on LevelDB, in a process of its own. It takes the numbered messages from `first` up to
// `end`, each followed by recent repeats, and notes in `log` what it ran and what it was told.
import { openSync, writeSync } from 'node:fs'
import { Inbox } from '../../dist/index.js'
import { datastoreStore } from '../../dist/stores/datastore/index.js'
import { openLevelDatastore } from '../../dist/stores/level/index.js'

const WORKERS = 32
const { folder, log, first, end, config } = JSON.parse(process.argv[2])
const logFile = openSync(log, 'w')
const note = (event, number) => writeSync(logFile, `${event} ${number}\n`)
// Long enough that LevelDB flushes and compacts within a short run.
const idOf = (number) => `${number}`.padEnd(200, '.')

const datastore = await openLevelDatastore(folder)
const inbox = await Inbox.open({ ...config, store: datastoreStore(datastore) })
console.log('open')

let next = first
async function work() {
  while (next < end) {
    const number = next++
    note(await inbox.receive(idOf(number), () => note('ran', number)), number)
    const repeats = [number - 100, number - 500].filter((repeat) => repeat >= first)
    const outcomes = await inbox.receiveBatch(repeats.map(idOf), (_, indexes) => {
      for (const index of indexes) note('ran', repeats[index])
    })
    for (const [index, outcome] of outcomes.entries()) note(outcome, repeats[index])
  }
}
await Promise.all(Array.from({ length: WORKERS }, work))
await inbox.close()
await datastore.close()
