import type { HolderStatus } from '../../apps/holder/types.js'
import {
  auditProblem,
  describeSample,
  REACHED_FROM,
  recordsRefused,
} from '../../apps/holder/verdict.js'
import type { GatewayEvent, MirrorEvent, ShareEvent } from '../../apps/index.js'
import type { Running } from '../../runtime/lifetime.js'
import { counted, dueIn, duration } from '../../runtime/words.js'
import { runWithStatus } from '../../status/server.js'
import type { StatusSource } from '../../status/types.js'
import type { Flags } from '../flags.js'
import { keepHeapRoom } from '../heap-room.js'
import { printEvent, printLine, printNote, printWarning, showProgress } from '../output.js'
import { warnOf } from '../warnings.js'

const REPEAT_WARNING_AFTER_MS = 600_000

type Event = ShareEvent | MirrorEvent | GatewayEvent
type NamedStatus = HolderStatus & { name: string | undefined }

/** Prints what every holder has to say, as text or JSON. */
export class HolderPrinter {
  statusUrl = ''
  readonly #flags: Flags
  readonly #status: () => NamedStatus
  readonly #tell: (line: string) => void
  readonly #warnedAtMs = new Map<string, number>()

  /** @param tell Takes the lines about announcing and being reached. */
  constructor(flags: Flags, status: () => NamedStatus, tell: (line: string) => void) {
    this.#flags = flags
    this.#status = status
    this.#tell = tell
  }

  /**
   * Starts the holder, and serves its status until it ends.
   *
   * @param doing What it begins with, if that can take long.
   */
  async run(
    holder: Running,
    source: StatusSource<HolderStatus>,
    doing?: string,
    describeProgress?: () => string | undefined,
  ): Promise<void> {
    keepHeapRoom()
    const onListening = (url: string): void => {
      this.statusUrl = url
      if (doing) printNote(`${doing}; progress at ${url}`)
    }
    const options = { port: this.#flags.statusPort, warn: printWarning, onListening }
    await runWithStatus(holder, source, options).finally(
      describeProgress && showProgress(describeProgress),
    )
  }

  /** The event with `--json`, and else the lines. */
  report(event: { type: string }, lines: string[], print = this.#tell): void {
    if (this.#flags.json) printEvent(event)
    else lines.forEach(print)
  }

  ready(event: Extract<Event, { type: 'ready' }>, lines: string[], print = this.#tell): void {
    const { name, addresses, entryPeers: peers } = this.#status()
    const fields = { ...event, name, addresses, peers, status: this.statusUrl }
    this.report(fields, lines, print)
  }

  /** For a holder whose own address is all that others need. */
  readyAt(event: Extract<Event, { type: 'ready' }>, headline: string): void {
    const addresses = this.#status().addresses.map((address) => `Address: ${address}`)
    this.ready(event, [headline, ...addresses, `Status page: ${this.statusUrl}`], printLine)
  }

  print(event: Event): void {
    if (event.type === 'announced') {
      const { receivers, nextDueAtMs = 0, intervalMs } = this.#status().republisher
      this.report(event, [
        `Announced ${counted(event.blocks, 'block')}; ${counted(receivers, 'peer')} accepted. ` +
          `Next republish ${dueIn(nextDueAtMs - Date.now())}, and each block about every ${duration(intervalMs)}.`,
      ])
    } else if (event.type === 'findable') {
      const reach = `this node can be reached ${REACHED_FROM[this.#status().reachability.kind]}`
      this.report(event, [`Confirmed findable: ${describeSample(event)}, and ${reach}.`])
    } else if (event.type === 'audit-failed' || event.type === 'records-refused') {
      const verdict =
        event.type === 'audit-failed' ? auditProblem(event) : recordsRefused(event.peerId)
      if (verdict) printWarning(`${verdict.headline}. ${verdict.detail} ${verdict.next}`)
    } else if (event.type === 'reachability') this.#printReachability(event)
    else if (!this.#isRecentRepeat(event)) warnOf(event)
  }

  /** Loopback needs no word, and the loss of all peers has its own warning. */
  #printReachability(event: Extract<Event, { type: 'reachability' }>): void {
    const { kind, problem } = event
    const isPassing = problem?.cause === 'no-peers' || problem?.cause === 'checking'
    if (kind === 'loopback' || isPassing) return
    if (problem !== undefined) printWarning(`not reachable. ${problem.message} ${problem.cure}`)
    const line = `Reachable ${REACHED_FROM[kind]}, at ${this.#status().addresses[0]}`
    this.report(event, event.reachable ? [line] : [])
  }

  /** A fault that lasts is reported at each try. */
  #isRecentRepeat(event: Event): boolean {
    const topic = event.type === 'fault' ? event.source : event.type
    if (event.type !== 'fault' && topic !== 'overloaded') return false
    const nowMs = performance.now()
    if (nowMs - (this.#warnedAtMs.get(topic) ?? -Infinity) < REPEAT_WARNING_AFTER_MS) return true
    this.#warnedAtMs.set(topic, nowMs)
    return false
  }
}
