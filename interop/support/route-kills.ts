import { type ChildProcess, spawn } from 'node:child_process'
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { openPool } from '../../bench/support/sql-drivers.js'
import { freePort } from '../../test/support/free-port.js'

const SERVER = fileURLToPath(new URL('route-server.mjs', import.meta.url))
const CLIENTS = 8
/** A server is killed within this long of its first answer. */
const LONGEST_LIFE_MS = 150
const HANG_UP_SHARE = 1 / 4
const LONGEST_HANG_UP_MS = 20
/** A key or a server that takes longer ends the run. */
const PATIENCE_MS = 60_000

/**
 * Two servers on one empty database, killed `kills` times in all. Each client sends every key twice
 * at once, to servers taken at random, hangs up on some tries, and retries until both are answered.
 */
export async function runRouteKills(url: string, kills: number, onKill = (_count: number) => {}) {
  const pool = openPool(url)
  await pool.query('CREATE TABLE charges (id serial, key text)')
  const ports = [await freePort(), await freePort()]
  const children: ChildProcess[] = []
  const answers = new Map<string, Set<string>>()
  const counts = { kills: 0, answers: 0, replays: 0, hangUps: 0, otherStatuses: 0, crashes: 0 }
  const hasAnswered = [false, false]
  let isKilling = true

  async function tryOnce(key: string): Promise<boolean> {
    const server = Math.round(Math.random())
    const hangsUp = Math.random() < HANG_UP_SHARE
    try {
      const response = await fetch(`http://127.0.0.1:${ports[server]}/charges`, {
        method: 'POST',
        headers: { 'idempotency-key': key },
        body: key,
        signal: AbortSignal.timeout(
          hangsUp ? Math.ceil(Math.random() * LONGEST_HANG_UP_MS) : PATIENCE_MS,
        ),
      })
      const text = await response.text()
      if (response.status === 409 || response.status === 503) return false
      if (response.status !== 201) counts.otherStatuses++
      if (response.headers.has('idempotent-replayed')) counts.replays++
      counts.answers++
      hasAnswered[server] = true
      answers.set(key, (answers.get(key) ?? new Set<string>()).add(text))
      return true
    } catch (error) {
      if ((error as Error).name === 'TimeoutError') counts.hangUps++
      return false
    }
  }

  async function send(key: string): Promise<void> {
    await until(`An answer to ${key}`, () => tryOnce(key))
  }

  async function runClient(_: unknown, client: number): Promise<void> {
    for (let number = 0; isKilling; number++) {
      const key = `${client}-${number}`
      await Promise.all([send(key), send(key)])
    }
  }

  /** It leaves the last one running. */
  async function runServer(port: number, server: number): Promise<void> {
    for (;;) {
      hasAnswered[server] = false
      const child = spawn(process.execPath, [SERVER, url, `${port}`], {
        stdio: ['pipe', 'inherit', 'inherit'],
      })
      children[server] = child.on('exit', (code) => code !== null && counts.crashes++)
      await until('A server', () => hasAnswered[server])
      await sleep(Math.random() * LONGEST_LIFE_MS)
      if (counts.kills === kills) return
      onKill(++counts.kills)
      if (child.kill('SIGKILL')) await once(child, 'exit')
    }
  }

  try {
    const killing = Promise.all(ports.map(runServer)).finally(() => {
      isKilling = false
    })
    await Promise.all([killing, ...Array.from({ length: CLIENTS }, runClient)])
    const rows = (await pool.query('SELECT id, key FROM charges')).rows as Charge[]
    const {
      rows: [sequence],
    } = await pool.query('SELECT last_value FROM charges_id_seq')
    const { otherStatuses, crashes, ...rest } = counts
    const charged = new Set(rows.map(({ key }) => key))
    const faults = {
      chargedTwice: rows.length - charged.size,
      neverCharged: [...answers.keys()].filter((key) => !charged.has(key)).length,
      differingAnswers: [...answers.values()].filter(({ size }) => size > 1).length,
      wrongAnswers: rows.filter(({ id, key }) => !answers.get(key)?.has(`{"id":${id}}`)).length,
      otherStatuses,
      crashes,
    }
    const rolledBack = Number(Object(sequence).last_value) - rows.length
    return { keys: answers.size, ...rest, rolledBack, faults }
  } finally {
    for (const child of children) child.kill('SIGKILL')
    await pool.end()
  }
}

interface Charge {
  id: number
  key: string
}

async function until(what: string, isDone: () => boolean | Promise<boolean>): Promise<void> {
  const startMs = performance.now()
  while (!(await isDone())) {
    if (performance.now() - startMs > PATIENCE_MS) throw new Error(`${what} did not come`)
    await sleep(20)
  }
}
