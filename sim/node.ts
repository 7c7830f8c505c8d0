import {
  type Cursor,
  type Holdings,
  type ProgressStore,
  Republisher,
  type RepublisherEvent,
} from '../packages/core/src/index.js'
import type { Environment } from './environment.js'
import { hashOfKey, keyOfHash } from './keys.js'
import { SimulatedNetwork } from './network.js'
import type { Server } from './swarm.js'

const WHOLE = Uint8Array.of(1)
const NONE = Uint8Array.of(0)

interface Run {
  republisher: Republisher
  network: SimulatedNetwork
  isKilled: boolean
}

/** The progress that is saved for one scope. */
interface Saved {
  isAccepted: Uint8Array
  dueTimes: Map<number, number>
  cursor?: Cursor
}

/** The holder: its disk, which outlasts a restart, and the real Republisher that runs on it. */
export class SimulatedNode {
  readonly isHeld: Uint8Array
  onEvent: ((event: RepublisherEvent) => void) | undefined
  readonly #environment: Environment
  #saved: Saved
  #run: Run | undefined

  constructor(environment: Environment) {
    this.#environment = environment
    this.isHeld = new Uint8Array(environment.settings.keys).fill(1)
    this.#saved = this.#nothingSaved()
  }

  /** Undefined while the node is down. */
  get republisher(): Republisher | undefined {
    return this.#run?.republisher
  }

  start(): Republisher {
    const { clock, random, settings } = this.#environment
    const network = new SimulatedNetwork(this.#environment, this.isHeld)
    const republisher = new Republisher({
      ...settings.republisher,
      holdings: this.#holdings(),
      network,
      timing: settings.timing(),
      progress: this.#progress(() => run.isKilled),
      onEvent: (event) => this.onEvent?.(event),
      clock,
      random,
    })
    const run: Run = { republisher, network, isKilled: false }
    this.#run = run
    republisher.start()
    return republisher
  }

  /** A killed node saves nothing more. */
  async stop(how: 'stop' | 'kill'): Promise<void> {
    const run = this.#run
    if (!run) return
    this.#run = undefined
    run.isKilled = how === 'kill'
    await run.republisher.stop()
  }

  /** With new addresses, no record sent so far leads to the node. */
  changeScope(addresses: 'new' | 'same'): void {
    const run = this.#run
    if (addresses === 'new') {
      this.#environment.records.wipe(this.#environment.swarm.everyone)
      this.#saved = this.#nothingSaved()
    }
    run?.republisher.changeScope(this.#progress(() => run.isKilled))
  }

  peerConnected(server: Server): void {
    this.#run?.network.regions.peerAppeared(server)
    this.#run?.republisher.peersAvailable()
  }

  add(key: number): void {
    this.isHeld[key] = 1
    this.republisher?.added(this.hashOf(key))
  }

  evict(key: number): void {
    this.isHeld[key] = 0
    this.republisher?.evicted(this.hashOf(key))
  }

  hashOf(key: number): Uint8Array {
    return hashOfKey(key, this.#environment.settings.seed)
  }

  *#hashesWhere(flags: Uint8Array, first = 0, step = 1): Generator<Uint8Array> {
    for (let key = first; key < flags.length; key += step) if (flags[key]) yield this.hashOf(key)
  }

  #nothingSaved(): Saved {
    return { isAccepted: new Uint8Array(this.isHeld.length), dueTimes: new Map() }
  }

  #useDisk(): void {
    const { faults, random } = this.#environment
    if (faults.diskFailureRate > 0 && random() < faults.diskFailureRate) {
      throw new Error('The disk failed')
    }
  }

  /** Even keys are in the cache, and odd ones in the origin. */
  #holdings(): Holdings {
    const list = (first: number) => () => {
      this.#useDisk()
      return this.#hashesWhere(this.isHeld, first, 2)
    }
    return {
      cached: list(0),
      origin: list(1),
      coverage: (hash) => {
        this.#useDisk()
        return this.isHeld[keyOfHash(hash)] ? WHOLE : NONE
      },
    }
  }

  #progress(isKilled: () => boolean): ProgressStore {
    const saved = this.#saved
    return {
      cursor: async () => {
        this.#useDisk()
        return saved.cursor
      },
      dueTimes: () =>
        Array.from(saved.dueTimes, ([key, dueAtMs]) => ({ hash: this.hashOf(key), dueAtMs })),
      accepted: () => this.#hashesWhere(saved.isAccepted),
      save: async ({ cursor, accepted, dueAtMs, forgotten }) => {
        if (isKilled()) return
        this.#useDisk()
        for (const [index, key] of accepted.map(keyOfHash).entries()) {
          if (dueAtMs) saved.dueTimes.set(key, dueAtMs[index])
          else saved.isAccepted[key] = 1
        }
        for (const key of forgotten.map(keyOfHash)) {
          saved.dueTimes.delete(key)
          saved.isAccepted[key] = 0
        }
        saved.cursor = cursor
      },
    }
  }
}
