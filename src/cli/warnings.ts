import type { ShareEvent } from '../apps/index.js'
import { count } from '../runtime/words.js'

export type ShareWarning = Extract<
  ShareEvent,
  {
    type:
      | 'skipped'
      | 'outside-link'
      | 'dangling-link'
      | 'unused-exclude'
      | 'fault'
      | 'overloaded'
      | 'port-lost'
  }
>

export function describeWarning(event: ShareWarning): string {
  switch (event.type) {
    case 'skipped':
      return `left out ${event.path}: ${event.reason}`
    case 'outside-link':
      return `the link ${event.path} -> ${event.target} shows a path outside the folder. It is not followed.`
    case 'dangling-link':
      return `readers will get a dangling link: ${event.path} -> ${event.target}, which is not shared`
    case 'unused-exclude':
      return `--exclude ${event.glob} matches nothing. A path starts at the shared folder.`
    case 'port-lost':
      return `cannot keep port ${event.port} (${event.reason}), so this node's address changes`
    case 'overloaded':
      return `this --interval needs ${count(event.demandPerSecond)} blocks a second, over the limit of ${count(event.allowedPerSecond)}; republishing will run late`
    case 'fault':
      return describeFault(event)
  }
}

function describeFault({ source, reason }: Extract<ShareEvent, { type: 'fault' }>): string {
  switch (source) {
    case 'delay':
      return `cannot read ${reason}. Nothing is dropped; trying again`
    case 'index':
      return `cannot use the file index (${reason}); files will be hashed again`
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
