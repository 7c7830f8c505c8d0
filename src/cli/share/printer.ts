import type { Multiaddr } from '@multiformats/multiaddr'
import type { RepublisherEvent, RepublisherStatus } from '@softstate/core'
import type { CID } from 'multiformats/cid'
import { describeError } from '../../common/errors.js'
import { count, counted, dueIn, duration, size } from '../../common/words.js'
import type { Selection } from '../../folder/disk/selection.js'
import { isOnThisMachine } from '../../libp2p/node/addresses.js'
import { flagsFor, type NetworkChoice } from '../../libp2p/node/network.js'
import { printJson, printLine, printNote, printWarning } from '../output.js'
import { ProgressLine } from './progress-line.js'

const REPEAT_WARNING_AFTER_MS = 600_000

interface Ready {
  path: string
  root: CID
  files: number
  bytes: number
  network: NetworkChoice
  /** Whether the user named nothing beyond this machine. */
  isConfined: boolean
  addresses: Multiaddr[]
  statusUrl: string
}

/** All that `share` prints: events on stdout, as text or JSON, and the rest on stderr. */
export class Reporter {
  readonly progress = new ProgressLine()
  readonly isJson: boolean
  readonly #warnedAtMs = new Map<string, number>()

  constructor(isJson: boolean) {
    this.isJson = isJson
  }

  readonly note = (line: string): void => {
    this.progress.clear()
    printNote(line)
  }

  readonly warn = (line: string): void => {
    this.progress.clear()
    printWarning(line)
  }

  ready({ path, root, files, bytes, network, isConfined, addresses, statusUrl }: Ready): void {
    // Started through npm, the bin is usually not on the user's PATH.
    const softstate = process.env.npm_execpath ? 'npx softstate' : 'softstate'
    const address = addresses.find((address) => !isOnThisMachine(address)) ?? addresses[0]
    const event = {
      event: 'ready',
      root: root.toString(),
      addresses: addresses.map(String),
      peers: network.peers.map(String),
      status: statusUrl,
    }
    this.#print(event, [
      `Sharing ${path}: ${counted(files, 'file')}, ${size(bytes)}`,
      `Root: ${root}`,
      `Network: ${describeNetwork(network)}.${isConfined ? ' Nothing leaves this machine.' : ''}`,
      `Status page: ${statusUrl}`,
      '',
      'Find it, fetch it, or follow its changes:',
      `  ${softstate} find ${root} ${flagsFor(network).join(' ')}`,
      `  ipfs swarm connect ${address}`,
      `  ipfs get ${root}`,
      `  ${softstate} follow ${address}`,
      '',
    ])
  }

  changed(root: CID): void {
    this.#print({ event: 'changed', root: root.toString() }, [`Changed. Root: ${root}`])
  }

  announced(root: CID, blocks: number, status: RepublisherStatus): void {
    const next = dueIn((status.nextDueAtMs ?? 0) - Date.now())
    this.#print({ event: 'announced', root: root.toString(), blocks }, [
      `Announced ${counted(blocks, 'block')}; ${counted(status.receivers, 'peer')} accepted. ` +
        `Next republish ${next}, and each block about every ${duration(status.intervalMs)}.`,
    ])
  }

  confirmed(): void {
    const line = 'Confirmed findable: a separate node looked up the root and found this one.'
    if (this.isJson) this.note(line)
    else this.#print({}, [line])
  }

  skipped(path: string, reason: string): void {
    this.warn(`left out ${path}: ${reason}`)
  }

  outsideLink(path: string, target: string): void {
    this.warn(`the link ${path} -> ${target} shows a path outside the folder. It is not followed.`)
  }

  danglingLink(path: string, target: string): void {
    this.warn(`readers will get a dangling link: ${path} -> ${target}, which is not shared`)
  }

  unusedGlobs(selection: Selection): void {
    for (const glob of selection.unusedGlobs()) {
      this.warn(`--exclude ${glob} matches nothing. A path starts at the shared folder.`)
    }
  }

  folderFault(source: 'index' | 'watcher' | 'folder' | 'delay', reason: string): void {
    if (source === 'folder') {
      this.warn(`cannot read the shared folder (${reason}); nothing is served until it is back`)
    } else if (source === 'delay') {
      this.#warnSeldom(source, `cannot read ${reason}. Nothing is dropped; trying again`)
    } else if (source === 'index') {
      this.#warnSeldom(source, `cannot use the file index (${reason}); files will be hashed again`)
    } else {
      this.#warnSeldom(source, `cannot watch every folder (${reason}); some changes are seen later`)
    }
  }

  republisherEvent(event: RepublisherEvent): void {
    if (event.type === 'fault') {
      this.#warnSeldom(event.source, `${event.source} failed: ${describeError(event.error)}`)
    } else if (event.type === 'overloaded') {
      const rates = `${count(event.demandPerSecond)} blocks a second, over the limit of ${count(event.allowedPerSecond)}`
      this.#warnSeldom(event.type, `this --interval needs ${rates}; republishing will run late`)
    }
  }

  #warnSeldom(topic: string, line: string): void {
    const nowMs = performance.now()
    if (nowMs - (this.#warnedAtMs.get(topic) ?? -Infinity) < REPEAT_WARNING_AFTER_MS) return
    this.#warnedAtMs.set(topic, nowMs)
    this.warn(line)
  }

  #print(event: object, lines: string[]): void {
    this.progress.clear()
    if (this.isJson) printJson(event)
    else lines.forEach(printLine)
  }
}

function describeNetwork({ kind, protocol, peers }: NetworkChoice): string {
  if (kind === 'embedded') return `${counted(peers.length, 'DHT server')} inside this process`
  if (kind === 'public') return 'the public IPFS DHT'
  return `${protocol}, through ${counted(peers.length, 'peer')}`
}
