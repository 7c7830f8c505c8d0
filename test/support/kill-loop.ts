import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { seededRandom } from './random.js'

const CONSUMER = fileURLToPath(new URL('level-consumer.mjs', import.meta.url))
/** How many acknowledged messages each start is sent again. */
const RESENT = 1000
const MAX_RUN_MS = 300

export interface KillLoopResult {
  /** Kills that came before the Inbox was open. */
  killsWhileOpening: number
  messages: number
  /** Handled, but killed before the write: the repeats that the Inbox allows. */
  repeatedInFlight: number
  handledAgain: number
  lost: number
}

/**
 * Kills a consumer at random moments, and resends what it had not acknowledged, and more.
 *
 * @throws If a start fails.
 */
export async function runKillLoop(
  scratch: string,
  { kills, seed, expiry }: { kills: number; seed: number; expiry: string },
): Promise<KillLoopResult> {
  const random = seededRandom(seed)
  const result = {
    killsWhileOpening: 0,
    messages: 0,
    repeatedInFlight: 0,
    handledAgain: 0,
    lost: 0,
  }
  const [ran, acknowledged] = [new Set<number>(), new Set<number>()]
  const log = join(scratch, 'log')
  const config = { maxTrackedMessages: 5000, expiry }
  let startupMs = 0

  for (let round = 0; round <= kills; round++) {
    const isLast = round === kills
    const first = Math.max(0, result.messages - RESENT)
    const end = isLast ? result.messages + RESENT : Number.MAX_SAFE_INTEGER
    writeFileSync(log, '')
    const job = JSON.stringify({ folder: join(scratch, 'store'), log, first, end, config })
    const child = spawn(process.execPath, [CONSUMER, job], { stdio: ['ignore', 'pipe', 'inherit'] })
    const startMs = performance.now()
    const killIn = (ms: number): void => {
      if (!isLast) setTimeout(() => child.kill('SIGKILL'), ms)
    }
    let isOpen = false
    child.stdout.once('data', () => {
      isOpen = true
      startupMs = performance.now() - startMs
      killIn(random() * MAX_RUN_MS)
    })
    // The late part of a start is when LevelDB recovers its log and the Inbox trims the store.
    if (round % 4 === 3) killIn(startupMs * (0.6 + 0.4 * random()))
    const [code, signal] = await once(child, 'close')
    if (isLast ? code !== 0 : signal !== 'SIGKILL') throw new Error(`Start ${round} failed`)
    if (!isOpen) result.killsWhileOpening++

    for (const line of readFileSync(log, 'utf8').split('\n').slice(0, -1)) {
      const [event, number] = [line.split(' ')[0], Number(line.split(' ')[1])]
      if (event === 'ran') {
        if (acknowledged.has(number)) result.handledAgain++
        else if (ran.has(number)) result.repeatedInFlight++
        ran.add(number)
      } else if (event !== 'busy') {
        if (!ran.has(number)) result.lost++
        acknowledged.add(number)
      }
    }
    while (acknowledged.has(result.messages)) result.messages++
    if (isLast) result.lost += end - result.messages
  }
  return result
}
