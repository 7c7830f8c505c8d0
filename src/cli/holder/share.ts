import { setTimeout as sleep } from 'node:timers/promises'
import type { ShareEvent, ShareStatus } from '../../apps/index.js'
import { count, counted, dueIn, duration, size } from '../../runtime/words.js'
import { auditProblem, describeSample } from '../../status/parts/audit.js'
import { reachedFrom } from '../../status/parts/reachability.js'
import type { NetworkFlags } from '../flags.js'
import { printJson, printLine, printNote, printWarning } from '../output.js'
import { printPeerEvent } from '../peer-events.js'
import { ProgressLine } from '../progress-line.js'
import { describeWarning, type ShareWarning } from '../warnings.js'

const REPEAT_WARNING_AFTER_MS = 600_000
const SECONDS_TO_CANCEL = 5
const REACHED: Partial<Record<ShareStatus['reachability']['kind'], string>> = {
  lan: 'on the local network',
  public: 'from the internet',
  punched: 'from the internet through a relay and a punched hole',
}

/** All that `share` prints: events on stdout, as text or JSON, and the rest on stderr. */
export class SharePrinter {
  readonly #flags: NetworkFlags & { json?: true }
  readonly #status: () => ShareStatus
  readonly #progress = new ProgressLine()
  readonly #warnedAtMs = new Map<string, number>()
  #statusUrl = ''

  constructor(flags: NetworkFlags & { json?: true }, status: () => ShareStatus) {
    this.#flags = flags
    this.#status = status
  }

  begin(statusUrl: string): void {
    this.#statusUrl = statusUrl
    printNote(`Importing ${this.#status().folder.path}`)
    this.#progress.start(() => describeProgress(this.#status()))
  }

  end(): void {
    this.#progress.stop()
  }

  print(event: ShareEvent): void {
    this.#progress.clear()
    switch (event.type) {
      case 'ready': {
        const status = this.#status()
        const { name, addresses, entryPeers: peers } = status
        const fields = { root: event.root, name, addresses, peers, status: this.#statusUrl }
        this.#output({ event: 'ready', ...fields }, this.#welcome(event.root, status))
        break
      }
      case 'changed':
        this.#output({ event: 'changed', root: event.root }, [`Changed. Root: ${event.root}`])
        break
      case 'announced': {
        const { root, blocks } = event
        const { receivers, nextDueAtMs = 0, intervalMs } = this.#status().republisher
        this.#output({ event: 'announced', root, blocks }, [
          `Announced ${counted(blocks, 'block')}; ${counted(receivers, 'peer')} accepted. ` +
            `Next republish ${dueIn(nextDueAtMs - Date.now())}, and each block about every ${duration(intervalMs)}.`,
        ])
        break
      }
      case 'named':
        this.#output({ event: 'named', name: event.name, root: event.root }, [])
        break
      case 'findable': {
        const { type, ...fields } = event
        const from = reachedFrom(this.#status().reachability)
        this.#output({ event: type, ...fields }, [
          `Confirmed findable: ${describeSample(event)}, and this node can be reached ${from}.`,
        ])
        break
      }
      case 'audit-failed': {
        const verdict = auditProblem(event)
        if (verdict) printWarning(`${verdict.headline}. ${verdict.detail} ${verdict.next}`)
        break
      }
      case 'reachability':
        this.#printReachability(event)
        break
      case 'peer-unreachable':
      case 'peer-reached':
      case 'peer-unsuitable':
        printPeerEvent(event)
        break
      case 'failed':
        break
      default:
        if (event.type === 'fault' && event.source === 'folder') this.#printLoss()
        else if (!this.#isRecentRepeat(event)) printWarning(describeWarning(event))
    }
  }

  async sayItBecomesPublic(
    { files, bytes }: ShareStatus['folder'],
    signal: AbortSignal,
  ): Promise<void> {
    this.#progress.clear()
    const amount = `${counted(files, 'file')} (${size(bytes)})`
    printNote(`${amount} will become public, names and contents, as will whatever is added.`)
    if (!process.stderr.isTTY) return
    printNote(`Press Ctrl-C within ${SECONDS_TO_CANCEL} seconds to cancel. --dry-run lists them.`)
    await sleep(SECONDS_TO_CANCEL * 1000, undefined, { signal })
  }

  #printLoss(): void {
    const { folder, goneBecause } = this.#status()
    printWarning(
      `cannot read ${folder.path} (${goneBecause}); nothing is served until it is back. Put it back, or make it readable.`,
    )
  }

  /** Loopback needs no word, and the loss of all peers has its own warning. */
  #printReachability({
    type: event,
    ...status
  }: Extract<ShareEvent, { type: 'reachability' }>): void {
    const { kind, problem } = status
    const isPassing = problem?.cause === 'no-peers' || problem?.cause === 'checking'
    if (kind === 'loopback' || isPassing) return
    if (problem !== undefined) printWarning(`not reachable. ${problem.message} ${problem.cure}`)
    const how = REACHED[kind]
    const lines = how === undefined ? [] : [`Reachable ${how}, at ${this.#status().addresses[0]}`]
    this.#output({ event, ...status }, lines)
  }

  #welcome(root: string, status: ShareStatus): string[] {
    const { folder, addresses, confined } = status
    // Started through npm, the bin is usually not on the user's PATH.
    const softstate = process.env.npm_execpath ? 'npx softstate' : 'softstate'
    const address = addresses[0]
    return [
      `Sharing ${folder.path}: ${counted(folder.files, 'file')}, ${size(folder.bytes)}`,
      `Root: ${root}`,
      `Name: /ipns/${status.name}`,
      `Network: ${describeNetwork(status)}.${confined ? ' Nothing leaves this machine.' : ''}`,
      `Status page: ${this.#statusUrl}`,
      '',
      'Find it, fetch it, or follow its changes:',
      `  ${softstate} find ${root} ${this.#flagsToJoin(status).join(' ')}`,
      `  ${softstate} get ${address}`,
      `  ipfs swarm connect ${address}`,
      `  ipfs get ${root}`,
      `  ${softstate} follow ${address}`,
      '',
    ]
  }

  /** One server of the embedded network leads to the rest. */
  #flagsToJoin({ network, entryPeers }: ShareStatus): string[] {
    const { peer, public: isPublic, protocol } = this.#flags
    const peers = network === 'embedded' ? entryPeers.slice(0, 1) : peer ? entryPeers : []
    return [
      ...(isPublic ? ['--public'] : []),
      ...peers.flatMap((address) => ['--peer', address]),
      ...(protocol ? ['--protocol', protocol] : []),
    ]
  }

  /** A fault that lasts is reported at each try. */
  #isRecentRepeat(event: ShareWarning): boolean {
    const topic = event.type === 'fault' ? event.source : event.type
    if (event.type !== 'fault' && topic !== 'overloaded') return false
    const nowMs = performance.now()
    if (nowMs - (this.#warnedAtMs.get(topic) ?? -Infinity) < REPEAT_WARNING_AFTER_MS) return true
    this.#warnedAtMs.set(topic, nowMs)
    return false
  }

  #output(event: object, lines: string[]): void {
    if (this.#flags.json) printJson(event)
    else lines.forEach(printLine)
  }
}

function describeNetwork({ network, protocol, entryPeers: { length } }: ShareStatus): string {
  if (network === 'embedded') return `${counted(length, 'DHT server')} inside this process`
  if (network === 'public') return 'the public IPFS DHT'
  return `${protocol}, through ${counted(length, 'peer')}`
}

function describeProgress({
  folder,
  provide,
  scan,
  announcing,
  republisher,
}: ShareStatus): string | undefined {
  // A rescan or a small edit is over before anyone could read the line.
  if (scan && (!folder.root || scan.hashedFiles > 500 || scan.hashedBytes > 50e6)) {
    return `Importing: ${counted(scan.files, 'file')} seen, ${size(scan.hashedBytes)} hashed`
  }
  if (!announcing) return undefined
  const blocks = provide === 'all' ? folder.blocks : republisher.held
  const text = `Announcing: ${count(republisher.announced)} of ${counted(blocks, 'block')}`
  return republisher.offline ? `${text}; waiting for a DHT server` : text
}
