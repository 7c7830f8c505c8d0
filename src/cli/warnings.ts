import { describeMissingPath } from '../apps/gateway/verdict.js'
import { explainPeer } from '../apps/holder/peer-problems.js'
import type { GatewayEvent, GetEvent, MirrorEvent, ShareEvent } from '../apps/index.js'
import { describeBusyWait } from '../apps/mirror/busy-wait.js'
import { count } from '../runtime/words.js'
import { printNote, printWarning } from './output.js'

const MOST_HIDDEN_NAMED = 8

type Event = ShareEvent | MirrorEvent | GatewayEvent | GetEvent

/** Warns of an event, on stderr, in the same words for every command. Most events are no cause. */
export function warnOf(event: Event): void {
  const warning = describeWarning(event)
  if (warning !== undefined) printWarning(warning)
  if (event.type === 'hidden') printNote(describeHidden(event.paths))
  if (event.type === 'run-skipped')
    printNote(`The command has already run for ${event.root}, and is not run again`)
  if (event.type === 'peer-reached') printNote(`Reached ${event.address}`)
  if (event.type === 'peer-relayed')
    printNote(`No direct path to ${event.peerId}: relayed by the hub`)
}

function describeHidden(paths: string[]): string {
  const more = paths.length > MOST_HIDDEN_NAMED ? ' and more' : ''
  return `Hidden, and so left out: ${paths.slice(0, MOST_HIDDEN_NAMED).join(', ')}${more}. To share one, pass --include <name>.`
}

function describeWarning(event: Event): string | undefined {
  switch (event.type) {
    case 'peer-unreachable':
    case 'peer-unsuitable': {
      const { cause, next } = explainPeer(event)
      const retry = event.type === 'peer-unreachable' ? '; retrying.' : '.'
      return `${cause.replace(/\.$/, '')}${retry} ${next}`
    }
    case 'name-not-found':
      return `${event.reason} Trying again.`
    case 'holder-dropped':
      return `no longer asking ${event.peerId}: ${event.reason}`
    case 'set-aside':
      return `${event.path} is a local change, or came from another source. It is set aside as ${event.to}`
    case 'empty-refused':
      return `${event.root} is empty, so the files stay. To take it, pass --allow-empty.`
    case 'update-failed':
      return `cannot mirror ${event.root}: ${event.reason}`
    case 'ignored': {
      const more = event.count - event.paths.length
      return `published, but left out by --ignore: ${event.paths.join(', ')}${more > 0 ? ` and ${count(more)} more` : ''}. A glob that starts with / matches only at the top.`
    }
    case 'path-missing':
      return describeMissingPath(event.root, event.path)
    case 'behind':
      return `the folders of ${event.root} cannot be fetched, so an earlier version is served, with any files that were removed since. Start the origin or a mirror.`
    case 'cache-failed':
      return `${event.reason}. Requests are answered all the same.`
    case 'skipped':
      return `left out ${event.path}: ${event.reason}`
    case 'unreadable':
      return `cannot read ${event.path}: ${event.reason}. Mirrors keep their copies. To delete it there, remove it or --exclude it.`
    case 'busy':
      return `${event.path} keeps changing or is still open for writing, so readers cannot fetch it. They keep its last whole state, or go without. If it is a log, write it with >>, or name it *.log.`
    case 'run-waiting':
      return `${describeBusyWait(event)} If no release needs a file, --ignore it.`
    case 'deleted-ignore-file':
      return `${event.path} is gone, and its rules still hold. To lift them, put an empty file in its place.`
    case 'owner-only':
      return 'only their owner may read these files, and so it will be with their copies. For a web server, pass --modes exec. Modes hide nothing from a peer that may fetch.'
    case 'unused-include':
      return `--include ${event.glob} matches no hidden name. A path starts at the shared folder.`
    case 'outside-link':
      return `the link ${event.path} -> ${event.target} shows a path outside the folder. It is not followed.`
    case 'dangling-link':
      return `readers will get a dangling link: ${event.path} -> ${event.target}, which is not shared`
    case 'unused-exclude':
      return `--exclude ${event.glob} matches nothing. A path starts at the shared folder.`
    case 'group-closed':
      if (event.secretChanged)
        return 'the secret has changed, and whoever has the old one is refused. Give members the new address, and restart them.'
      return 'this node is now closed, and refuses whoever has its earlier address. Give members the new one, which ends in a secret, or pass --open to admit everyone.'
    case 'port-lost':
      return `cannot keep port ${event.port} (${event.reason}), so this node's address changes`
    case 'overloaded':
      return `this --interval needs ${count(event.demandPerSecond)} blocks a second, over the limit of ${count(event.allowedPerSecond)}; republishing will run late`
    case 'fault':
      return describeFault(event)
    default:
      return undefined
  }
}

function describeFault({ source, reason }: Extract<Event, { type: 'fault' }>): string {
  switch (source) {
    case 'delay':
      return `cannot read ${reason}. Nothing is dropped; trying again`
    case 'index':
      return `cannot use the file index (${reason}); files will be hashed again`
    case 'listings':
      return `cannot save the list of what is shared (${reason}); trying again`
    case 'watcher':
      return `cannot watch every folder (${reason}); some changes are seen later`
    case 'feed':
      return `followers were not told the root: ${reason}`
    case 'name':
      return `the name is not published: ${reason}. Readers can use the root or the address.`
    default:
      return `${source} failed: ${reason}`
  }
}
