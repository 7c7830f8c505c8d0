import type { Multiaddr } from '@multiformats/multiaddr'
import { announcedAddresses } from '../dht/network.js'
import type { KadInternals } from '../internals.js'
import { reachabilityOf } from '../nat/reachability.js'
import { isDecided } from '../nat/status.js'

/** libp2p opens its listeners after the services have started, all at about the same moment. */
const LISTENERS_SETTLE_MS = 50
const EVENTS = ['transport:listening', 'transport:close', 'self:peer:update'] as const

/**
 * Reports the node's addresses, sorted: once after the start, and again when they have changed.
 * It waits for them to settle, since they arrive one by one and a relay's may drop out briefly.
 *
 * @param onSettled `areKept` says whether the node still has them all. One that is missing gets time to come back.
 */
export function watchAddresses(
  dht: KadInternals,
  { settleMs, signal }: { settleMs: number; signal: AbortSignal },
  onSettled: (addresses: Multiaddr[], areKept: () => Promise<boolean>) => void,
): void {
  if (signal.aborted) return
  const reachability = reachabilityOf(dht.components)
  const waiting: Array<() => void> = []
  let wasDecided = false
  let settled: Multiaddr[] | undefined
  let lastSeen: string | undefined
  let timer = setTimeout(settle, LISTENERS_SETTLE_MS)

  /** None until the node knows how it is reached, or every record would be sent twice. */
  function current(): Multiaddr[] {
    wasDecided ||= reachability === undefined || isDecided(reachability.status())
    return wasDecided ? announcedAddresses(dht).sort((a, b) => (`${a}` < `${b}` ? -1 : 1)) : []
  }

  function onChange(event?: Event): void {
    const seen = current().join(' ')
    if (seen === lastSeen) return
    lastSeen = seen
    const hasOpened = event?.type === 'transport:listening' || event?.type === 'change'
    const isStarting = settled === undefined || (settled.length === 0 && hasOpened)
    clearTimeout(timer)
    timer = setTimeout(settle, isStarting ? LISTENERS_SETTLE_MS : settleMs)
  }

  function settle(): void {
    const addresses = current()
    lastSeen = addresses.join(' ')
    for (const resume of waiting.splice(0)) resume()
    if (lastSeen === settled?.join(' ')) return
    settled = addresses
    const hasAll = (): boolean => {
      const now = new Set(current().map(String))
      return addresses.every((address) => now.has(`${address}`))
    }
    onSettled(addresses, async () => {
      if (addresses === settled && !signal.aborted && !hasAll()) {
        // libp2p has no event for an address that expires, and is slow with the others.
        onChange()
        await new Promise<void>((resume) => waiting.push(resume))
      }
      return hasAll()
    })
  }

  for (const type of EVENTS) dht.components.events.addEventListener(type, onChange, { signal })
  reachability?.addEventListener('change', onChange, { signal })
  signal.addEventListener('abort', () => {
    clearTimeout(timer)
    for (const resume of waiting.splice(0)) resume()
  })
}
