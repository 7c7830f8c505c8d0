import type { MirrorEvent, MirrorStatus } from '../../apps/index.js'
import { describeMissing, describeProgress } from '../../files/sync/progress.js'
import { counted, size } from '../../runtime/words.js'
import { printJson, printLine, printNote, printWarning } from '../output.js'
import { printPeerEvent } from '../peer-events.js'
import { ProgressLine } from '../progress-line.js'
import { describeWarning } from '../warnings.js'

/** Puts a mirror's events into words, or into JSON. */
export class MirrorPrinter {
  readonly #isJson: boolean
  readonly #status: () => MirrorStatus
  readonly #progress = new ProgressLine()
  #statusUrl = ''

  constructor(isJson: boolean, status: () => MirrorStatus) {
    this.#isJson = isJson
    this.#status = status
  }

  begin(statusUrl: string): void {
    this.#statusUrl = statusUrl
    if (this.#isJson) return
    this.#progress.start(() => {
      const { progress } = this.#status().update
      return progress && describeProgress(progress)
    })
  }

  end(): void {
    this.#progress.stop()
  }

  print(event: MirrorEvent): void {
    this.#progress.clear()
    const warning = this.#warningOf(event)
    if (warning !== undefined) printWarning(warning)
    if (event.type === 'ready') this.#ready(event.root)
    else if (event.type.startsWith('peer-'))
      printPeerEvent(event as Parameters<typeof printPeerEvent>[0])
    else if (this.#isJson) printAsJson(event)
    else this.#printNews(event)
  }

  #ready(root: string | undefined): void {
    const { source, folder, name, addresses, entryPeers: peers } = this.#status()
    if (this.#isJson) {
      printJson({ event: 'ready', root, name, addresses, peers, status: this.#statusUrl })
      return
    }
    printLine(`Mirroring ${source} into ${folder.path}`)
    for (const address of addresses) printLine(`Address: ${address}`)
    printLine(`Status page: ${this.#statusUrl}`)
  }

  #printNews(event: MirrorEvent): void {
    if (event.type === 'fetching') printNote(`Fetching ${event.root}`)
    if (event.type === 'restored') printNote(`The folder is ${event.root} again`)
    if (event.type === 'announced') printNote(`Announced ${counted(event.blocks, 'block')}`)
    if (event.type !== 'mirrored') return
    const { files, bytes } = this.#status().folder
    printLine(`Mirrored ${event.root}: ${counted(files, 'file')}, ${size(bytes)}`)
  }

  #warningOf(event: MirrorEvent): string | undefined {
    switch (event.type) {
      case 'set-aside':
        return `${event.path} is a local change. It is set aside as ${event.to}`
      case 'empty-refused':
        return `${event.root} is empty, so the files stay. To take it, pass --allow-empty.`
      case 'update-failed':
        return `cannot mirror ${event.root}: ${event.reason}`
      case 'stalled':
        return `no holder sends ${describeMissing(event.missing, event.root)}; asking goes on`
      case 'name-not-found':
        return event.reason
      case 'holder-dropped':
        return `no longer asking ${event.peerId}: ${event.reason}`
      case 'reachability':
        return event.problem && !['checking', 'no-peers'].includes(event.problem.cause)
          ? `${event.problem.message} ${event.problem.cure}`
          : undefined
      case 'fault':
      case 'overloaded':
      case 'port-lost':
        return describeWarning(event)
      default:
        return undefined
    }
  }
}

const JSON_EVENTS = [
  'fetching',
  'mirrored',
  'restored',
  'announced',
  'set-aside',
  'empty-refused',
  'stalled',
  'update-failed',
]

function printAsJson({ type, ...fields }: MirrorEvent): void {
  if (JSON_EVENTS.includes(type)) printJson({ event: type, ...fields })
}
