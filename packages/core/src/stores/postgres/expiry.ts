import { warnOfFailures } from '../../common/failures.js'
import { EXPIRY_PAUSE_MS, EXPIRY_STEP } from '../sql/layout.js'
import type { Connection } from './connection.js'
import type { Connections } from './connections.js'

/** Fewer in a row are a lost connection or a restart, which the calls report themselves. */
const FAILURES_TO_WARN = 3

/**
 * Removes expired ids beside the messages, each step in a transaction of its own. Messages set it
 * going and no timer does, so an idle Inbox keeps neither a connection nor the process alive.
 */
export class Expiry {
  readonly #connections: Connections
  readonly #statement: string
  readonly #warn = warnOfFailures('Deleting expired ids from softstate_ids')
  #failures = 0
  #running: Promise<void> | undefined
  #dueAtMs = 0
  #idsSinceTurn = 0
  #isStopped = false

  constructor(connections: Connections, statement: string) {
    this.#connections = connections
    this.#statement = statement
  }

  /** Says whether more may be left. */
  async step(connection: Connection): Promise<boolean> {
    const { rowCount } = await connection.run(this.#statement)
    return rowCount === EXPIRY_STEP
  }

  noteIds(count: number): void {
    this.#idsSinceTurn += count
    if (this.#running || performance.now() < this.#dueAtMs) return
    // An expired id answers as unseen anyway, and the next message tries again.
    this.#running = this.#drain()
      .catch((error) => {
        if (++this.#failures >= FAILURES_TO_WARN) this.#warn(error)
      })
      .then(() => {
        this.#running = undefined
        this.#dueAtMs = performance.now() + EXPIRY_PAUSE_MS
      })
  }

  async stop(): Promise<void> {
    this.#isStopped = true
    await this.#running
  }

  async #drain(): Promise<void> {
    let isMoreLeft = true
    while (isMoreLeft && !this.#isStopped) {
      isMoreLeft = await this.#connections.use((connection) => this.#takeTurn(connection))
      this.#failures = 0
    }
  }

  /** A busy pool gives few turns, so each removes more ids than have arrived since the last. */
  async #takeTurn(connection: Connection): Promise<boolean> {
    let steps = 1 + Math.ceil(this.#idsSinceTurn / EXPIRY_STEP)
    this.#idsSinceTurn = 0
    while (steps-- > 0 && !this.#isStopped) if (!(await this.step(connection))) return false
    return true
  }
}
