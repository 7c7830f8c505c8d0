import { timeoutError, withDeadline } from '../../common/deadline.js'
import { Context, type Tally } from '../machine/context.js'
import type { Flight } from '../machine/flight.js'
import { Machine } from '../machine/machine.js'
import type { Action, Event, Listing, Lookup, Probe, Send } from '../machine/protocol.js'
import type { RepublisherSettings } from '../options.js'
import type { ContentHash, Coverage, ProgressStore, ProgressUpdate } from '../ports.js'
import type { FaultSource } from '../reports.js'
import { STALL_TIMEOUT_MS, Timers } from './timers.js'

type OnSettle = (hash: ContentHash, isHeld: boolean) => void

/** Runs one machine: calls the ports for its actions, and tells it what came of them. */
export class Driver {
  readonly machine: Machine
  readonly timers: Timers
  /** The first attempt to read the saved progress has ended. */
  loaded: Promise<void> | undefined
  readonly #settings: RepublisherSettings
  readonly #onSettle: OnSettle
  #store: ProgressStore | undefined
  #saving: Promise<void> | undefined
  #isActing = false
  #hasReportedLoad = false
  /** The next tick. The later one stays set meanwhile, since it is mostly wanted again. */
  #cancelSoon: (() => void) | undefined
  #later: { atMs: number; cancel(): void } | undefined

  constructor(settings: RepublisherSettings, tally: Tally, onSettle: OnSettle) {
    const { holdings, network } = settings
    // A failing shortcut is no fault of its own: the full lookup that follows reports the cause.
    function knownReceivers(hash: ContentHash, count: number): readonly string[] | undefined {
      try {
        return network.knownReceivers?.(hash, count)
      } catch {
        return undefined
      }
    }
    this.#settings = settings
    this.#onSettle = onSettle
    this.timers = new Timers(settings.clock)
    this.machine = new Machine(
      new Context(
        { ...settings, knownReceivers, canAudit: network.audit !== undefined },
        tally,
        this.timers.now(),
      ),
      (['cached', 'origin'] as const).filter((half) => holdings[half]),
    )
  }

  start(store: ProgressStore | undefined): void {
    // Jitter can vouch for a hash only if it knows when that is due.
    this.#store = this.#settings.timing.resume || store?.dueTimes ? store : undefined
    this.tell({ type: 'start', hasProgress: this.#store !== undefined })
  }

  /** Abandons every call of a port but the save, and resolves after the last save. */
  async stop(): Promise<void> {
    const { clock, sendTimeoutMs: timeoutMs } = this.#settings
    this.#step({ type: 'stop' })
    this.timers.stop()
    const setTimer = clock.setTimer.bind(clock)
    try {
      await withDeadline({ timeoutMs, what: 'Saving progress', setTimer }, async () => {
        // At least once: if a port called this, the save has yet to begin.
        do await this.#saving
        while (this.#saving)
      })
    } catch (error) {
      this.#step({ type: 'fault', source: 'progress', error })
    }
    this.#store = undefined
  }

  /** Does nothing once stopped. */
  tell(event: Event): void {
    if (!this.timers.signal.aborted) this.#step(event)
  }

  askForPeers(): void {
    try {
      const hasPeers = Boolean(this.#settings.network.hasPeers?.() ?? true)
      if (hasPeers !== this.machine.connectivity.hasPeers) this.tell({ type: 'peers', hasPeers })
    } catch (error) {
      this.#fault('lookup', error)
    }
  }

  #step(event: Event): void {
    const { machine } = this
    machine.step(event, this.timers.now())
    // A port may answer at once, or call the Republisher. The loop that is running serves that too.
    if (this.#isActing) return
    this.#isActing = true
    try {
      for (let action = machine.nextAction(); action; action = machine.nextAction())
        this.#act(action)
    } finally {
      this.#isActing = false
    }
    this.#tickAt(machine.deadlineMs)
  }

  #tickAt(atMs: number): void {
    const { clock } = this.#settings
    const delayMs = Math.ceil(atMs - this.machine.context.nowMs)
    if (delayMs <= 0) {
      this.#cancelSoon ??= clock.setTimer(() => {
        this.#cancelSoon = undefined
        this.tell({ type: 'tick' })
      }, 0)
      return
    }
    this.#cancelSoon?.()
    this.#cancelSoon = undefined
    if (atMs === this.#later?.atMs) return
    this.#later?.cancel()
    this.#later = undefined
    if (atMs === Infinity) return
    const cancel = clock.setTimer(() => {
      this.#later = undefined
      this.tell({ type: 'tick' })
    }, delayMs)
    this.#later = { atMs, cancel }
  }

  #act(action: Action): void {
    const { onEvent } = this.#settings
    // The listener runs once this step is over, so it may call back in.
    if (action.type === 'report') onEvent && queueMicrotask(() => onEvent(action.event))
    else if (action.type === 'settle') this.#onSettle(action.hash, action.isHeld)
    else if (action.type === 'save') this.#saving = this.#save(action.update)
    else if (this.timers.signal.aborted) return
    else if (action.type === 'read') this.#read(action.flight)
    else if (action.type === 'send') void this.#send(action)
    else if (action.type === 'lookUp') void this.#lookUp(action)
    else if (action.type === 'audit') void this.#audit(action)
    else if (action.type === 'list') void this.#list(action)
    else if (action.type === 'load') this.#startLoad()
    else this.askForPeers()
  }

  #fault(source: FaultSource, error: unknown): void {
    this.tell({ type: 'fault', source, error })
  }

  async #list(listing: Listing): Promise<void> {
    const { half } = listing
    let isWhole = false
    try {
      // So that `start` returns before a port is called.
      await undefined
      this.timers.signal.throwIfAborted()
      const hashes = this.#settings.holdings[half]?.({ signal: this.timers.signal }) ?? []
      await this.timers.walkUnlessStalled(hashes, (hash) => {
        try {
          this.tell({ type: 'listed', listing, hash })
        } catch (error) {
          // One malformed hash must not cost those listed after it.
          this.#fault(half, error)
        }
      })
      isWhole = true
    } catch (error) {
      this.#fault(half, error)
    }
    this.tell({ type: 'listEnded', listing, isWhole })
  }

  #read(flight: Flight): void {
    const fail = (error: unknown): void => {
      this.#fault('coverage', error)
      this.tell({ type: 'read', flight, coverage: undefined })
    }
    const answer = (coverage: Coverage): void => {
      if (coverage instanceof Uint8Array) this.tell({ type: 'read', flight, coverage })
      else fail(new TypeError('holdings.coverage must give a Uint8Array'))
    }
    let coverage: Coverage | Promise<Coverage>
    try {
      coverage = this.#settings.holdings.coverage(flight.hash)
    } catch (error) {
      fail(error)
      return
    }
    if (coverage instanceof Uint8Array) answer(coverage)
    else Promise.resolve(coverage).then(answer, fail)
  }

  async #lookUp(lookup: Lookup): Promise<void> {
    const { network, lookupTimeoutMs } = this.#settings
    let receivers: string[] = []
    try {
      const found = await this.timers.within(lookupTimeoutMs, 'A lookup', (signal) =>
        network.receivers(lookup.flight.hash, lookup.count, { signal }),
      )
      receivers = [...found]
    } catch (error) {
      this.#fault('lookup', error)
    }
    this.tell({ type: 'found', lookup, receivers })
  }

  async #audit(probe: Probe): Promise<void> {
    const { network, lookupTimeoutMs, timing } = this.#settings
    let answers: boolean[] = []
    try {
      const given = await this.timers.within(lookupTimeoutMs, 'An audit', (signal) =>
        network.audit?.(probe.hash, timing.replicas, { signal }),
      )
      if (!Array.isArray(given)) throw new TypeError('network.audit must give an array')
      answers = given
    } catch (error) {
      this.#fault('lookup', error)
    }
    this.tell({ type: 'audited', probe, answers })
  }

  async #send(send: Send): Promise<void> {
    const { network, sendTimeoutMs } = this.#settings
    let outcome: Event
    try {
      const answers = await this.timers.within(sendTimeoutMs, 'A send', (signal) =>
        network.send(send.receiver, send.records, { signal }),
      )
      if (answers?.length !== send.flights.length) {
        throw new TypeError('network.send must give one answer for each record')
      }
      outcome = { type: 'answered', send, answers }
    } catch (error) {
      outcome = { type: 'unanswered', send, error }
    }
    this.tell(outcome)
  }

  #startLoad(): void {
    const loading = this.#load(this.#store as ProgressStore)
    this.loaded ??= loading
  }

  async #load(store: ProgressStore): Promise<void> {
    const { timers } = this
    let isWhole = false
    try {
      const saved = await timers.within(STALL_TIMEOUT_MS, 'Reading the cursor', () =>
        store.cursor(),
      )
      if (saved) {
        const { aheadMs } = timers
        this.tell({ type: 'loadedCursor', cursor: { ...saved, atMs: saved.atMs + aheadMs } })
        await (this.#settings.timing.resume
          ? timers.walkUnlessStalled(store.accepted(), (hash) =>
              this.tell({ type: 'loadedHash', hash }),
            )
          : timers.walkUnlessStalled(store.dueTimes?.() ?? [], ({ hash, dueAtMs }) =>
              this.tell({ type: 'loadedHash', hash, dueAtMs: dueAtMs + aheadMs }),
            ))
      }
      isWhole = true
    } catch (error) {
      // A damaged store stays damaged, and is tried again for as long as the node runs.
      if (!this.#hasReportedLoad) this.#fault('progress', error)
      this.#hasReportedLoad = true
    }
    this.tell({ type: 'loadEnded', isWhole })
  }

  async #save({ cursor, dueAtMs, ...hashes }: ProgressUpdate): Promise<void> {
    const { aheadMs } = this.timers
    const save = async (): Promise<void> =>
      this.#store?.save({
        ...hashes,
        cursor: { ...cursor, atMs: cursor.atMs - aheadMs },
        ...(dueAtMs && { dueAtMs: dueAtMs.map((atMs) => atMs - aheadMs) }),
      })
    // The store takes one write at a time, so one that hangs can only be reported, and waited for.
    const watch = async (saving: Promise<void>): Promise<void> => {
      const { sendTimeoutMs } = this.#settings
      while (!(await this.timers.endsWithin(sendTimeoutMs, saving))) {
        if (this.timers.signal.aborted) break
        this.#fault('progress', timeoutError('Saving progress', sendTimeoutMs))
      }
      return saving
    }
    let isWhole = false
    try {
      await watch(save())
      isWhole = true
    } catch (error) {
      this.#step({ type: 'fault', source: 'progress', error })
    }
    this.#saving = undefined
    // A stop that gave up on this write has let go of the store.
    if (this.#store) this.#step({ type: 'saveEnded', isWhole })
  }
}
