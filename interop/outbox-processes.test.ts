import { fork } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { expect, onTestFinished, test, vi } from 'vitest'
import { postgresStore } from '../src/stores/postgres.js'
import { openOutbox, range, refuse, until } from '../test/outbox/trial.js'
import { seededRandom } from '../test/support/random.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'
import { startPostgres } from './support/postgres.js'
import { column, emptied, rowsOf, write } from './support/postgres-ledger.js'
import { transact } from './support/postgres-transact.js'

const KEYS = 40

test('writers overlap, senders are killed and stalled, and the server is killed', async () => {
  const server = await startPostgres('fsync=off')
  onTestFinished(() => server.stop())
  const pool = await emptied(server.url)
  onTestFinished(() => pool.end())
  const outbox = await openOutbox(postgresStore(pool, { namespace: 'faults' }))
  const file = join(await temporaryFolder(), 'sends')
  writeFileSync(file, '')
  const readLog = () =>
    readFileSync(file, 'utf8')
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line))
  const senders = await Promise.all(
    range(4).map(async () => {
      const script = new URL('support/outbox-sender.mjs', import.meta.url)
      const child = fork(script, [server.url, file], { execArgv: [] })
      onTestFinished(() => void child.kill('SIGKILL'))
      await once(child, 'message')
      return child
    }),
  )

  /** By id: when its `add` began and its transaction ended, as counts of such events. */
  const added = new Map()
  let clock = 0
  let isWriting = true
  async function writeUntilStopped(seed) {
    const random = seededRandom(seed)
    while (isWriting && added.size < 3000) {
      const key = `${Math.floor(random() * KEYS)}`
      const batch = { endedAt: Infinity }
      await transact(pool, async (transaction) => {
        for (const _ of range(3)) {
          const id = `${++clock}`
          added.set(id, { id, key, batch, addedAt: clock })
          await outbox.add({ id, key, body: null }, { transaction })
          await write(transaction, id)
          await sleep(random() * 15)
        }
        if (random() < 0.2) refuse()
      }).then(
        () => Object.assign(batch, { endedAt: ++clock }),
        () => sleep(20),
      )
    }
  }
  const writing = Promise.all(range(8).map(writeUntilStopped))

  /** A signal from here could fall between a sender's look at its lease and the start of a send. */
  async function stallInSend(child) {
    child.send('stall')
    const stall = () => readLog().find(({ pid, event }) => pid === child.pid && event === 'stall')
    await until(() => expect(stall()).toBeDefined())
    return stall()
  }
  const [killed, stalled] = senders
  const interrupted = [await stallInSend(killed), await stallInSend(stalled)]
  killed.kill('SIGKILL')
  await server.kill()
  await server.restart()
  const addedBefore = added.size
  await until(() => expect(added.size).toBeGreaterThan(Math.min(2999, addedBefore + 300)))
  isWriting = false
  await writing

  const repeatOf = ({ id, pid, atMs }) =>
    readLog().find((line) => line.id === id && line.pid !== pid && line.atMs > atMs)
  const patiently = (check) => vi.waitFor(check, { timeout: 90_000, interval: 200 })
  await patiently(() => expect(interrupted.map(repeatOf)).not.toContain(undefined))
  for (const send of interrupted) expect(repeatOf(send).atMs - send.atMs).toBeLessThan(30_000)
  stalled.kill('SIGCONT')
  await patiently(async () => expect(await outbox.stats()).toMatchObject({ pending: 0, dead: 0 }))

  const log = readLog()
  const committed = await rowsOf(pool)
  const idsWith = (kind) => new Set(log.filter(({ event }) => event === kind).map(({ id }) => id))
  expect(committed.length).toBeGreaterThan(200)
  expect(idsWith('start')).toEqual(new Set(committed))
  expect(idsWith('sent')).toEqual(new Set(committed))
  for (const key of range(KEYS)) {
    const ofKey = log.filter((line) => line.key === `${key}`)
    const healthy = ofKey.filter(({ pid }) => pid !== killed.pid && pid !== stalled.pid)
    expect(healthy.filter(({ event }, at) => (event === 'start') !== (at % 2 === 0))).toEqual([])
    const starts = ofKey.filter(({ event }) => event === 'start').map(({ id }) => added.get(id))
    const mustPrecede = (a, b) => (a.batch === b.batch ? a.addedAt : a.batch.endedAt) < b.addedAt
    expect(starts.filter((b, at) => starts.slice(at).some((a) => mustPrecede(a, b)))).toEqual([])
  }
  await patiently(async () =>
    expect(await column(pool, 'SELECT count(*) FROM softstate_outbox_leases')).toEqual(['0']),
  )
})
