// Delivers until it is killed, and appends a line to a shared file as each send starts and ends.
// After a message from its parent, it stops itself in the middle of a send.
import { appendFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import pg from 'pg'
import { Outbox } from '../../dist/index.js'
import { postgresStore } from '../../dist/stores/postgres.js'

const [connectionString, file] = process.argv.slice(2)
const pool = new pg.Pool({ connectionString }).on('error', () => {})
const outbox = await Outbox.open({ store: postgresStore(pool, { namespace: 'faults' }) })
const log = (event, { id, key }) =>
  appendFileSync(
    file,
    `${JSON.stringify({ event, id, key, pid: process.pid, atMs: Date.now() })}\n`,
  )

let starts = 0
let mustStall = false
process.on('message', () => {
  mustStall = true
})

async function send(message) {
  log('start', message)
  await sleep(20 * Math.random())
  if (++starts > 10 && mustStall) {
    mustStall = false
    log('stall', message)
    process.kill(process.pid, 'SIGSTOP')
  }
  const fails = Math.random() < 0.1
  log(fails ? 'failed' : 'sent', message)
  if (fails) throw new Error('refused')
}

outbox.deliver(send, { concurrency: 4, backoff: { firstMs: 10 } })
process.on('disconnect', () => process.exit())
process.send('ready')
