import { fork } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { temporaryFolder } from '../test/support/temporary-folder.js'
import { startRedis } from './support/redis.js'

const COUNT = 100_000
const BATCH_SIZE = 500
/** Each shares no factor with the count, so it visits every id. Two go in step, to collide. */
const STRIDES = [1, 1, 7, COUNT - 1]

/** Runs four consumers, calls `disturb` when each is in its tenth handler, and counts the handlings. */
async function runConsumers(disturb) {
  const server = await startRedis('--appendonly', 'yes', '--appendfsync', 'always')
  onTestFinished(server.stop)
  const folder = temporaryFolder()
  const logs = STRIDES.map((_, at) => join(folder, `${at}`))
  const children = STRIDES.map((stride, at) => {
    const job = {
      url: server.url,
      log: logs[at],
      count: COUNT,
      stride,
      batchSize: BATCH_SIZE,
      leaseMs: 6000,
    }
    const child = fork(
      join(import.meta.dirname, 'support/redis-consumer.mjs'),
      [JSON.stringify(job)],
      { execArgv: [] },
    )
    onTestFinished(() => void child.kill('SIGKILL'))
    return child
  })
  const exits = children.map(async (child) => (await once(child, 'exit'))[0])
  const allWaiting = () => Promise.all(children.map((child) => once(child, 'message')))
  await allWaiting()
  for (const child of children) child.send('go')
  await allWaiting()
  const disturbed = disturb(server, children[3])
  for (const child of children) if (!child.killed) child.send('go')
  await disturbed
  const codes = await Promise.all(exits)

  const notesOf = (log) => readFileSync(log, 'utf8').split('\n').slice(0, -1)
  const counts = { ran: new Uint8Array(COUNT), handled: new Uint8Array(COUNT) }
  for (const { event, ids } of logs.flatMap(notesOf).map((line) => JSON.parse(line))) {
    for (const id of ids) counts[event][id]++
  }
  const sum = (numbers) => numbers.reduce((total, number) => total + number, 0)
  const result = {
    codes,
    lost: counts.ran.filter((times) => times === 0).length,
    reportedTwice: counts.handled.filter((times) => times > 1).length,
    repeats: sum(counts.ran) - COUNT,
    // Run, but never reported as handled.
    inFlight: sum(counts.ran) - sum(counts.handled),
  }
  console.log(JSON.stringify(result))
  expect(result).toMatchObject({ lost: 0, reportedTwice: 0 })
  return result
}

test('four processes handle each of 100,000 overlapping ids once', async () => {
  expect(await runConsumers(() => {})).toMatchObject({
    codes: [0, 0, 0, 0],
    repeats: 0,
    inFlight: 0,
  })
})

test('with one of them killed, only its batch in flight repeats', async () => {
  const { codes, inFlight } = await runConsumers((_, child) => child.kill('SIGKILL'))
  expect(codes).toEqual([0, 0, 0, null])
  expect(inFlight).toBeLessThanOrEqual(BATCH_SIZE)
})

test('with Redis killed and restarted on its append-only file, only batches in flight repeat', async () => {
  const { codes, inFlight } = await runConsumers((server) => server.kill().then(server.restart))
  expect(codes).toEqual([0, 0, 0, 0])
  expect(inFlight).toBeLessThanOrEqual(STRIDES.length * BATCH_SIZE)
})
