import { setMaxListeners } from 'node:events'
import { LONGEST_TIMER_MS } from '@softstate/core/internal'
import type { CID } from 'multiformats/cid'
import { InvalidOptionsError } from '../../common/invalid-options.js'
import { type FailedEvent, Lifetime } from '../../common/lifetime.js'
import { duration } from '../../common/words.js'
import { withoutPeerId } from '../kademlia/dialer.js'
import { startDhtNode } from './dht-node.js'
import { Membership } from './membership.js'
import { chooseNetwork, type NetworkOptions } from './network.js'
import { lookUpProviders } from './providers.js'
import type { PeerEvent } from './stay-connected.js'

export type FindEvent =
  { type: 'provider'; id: string; addresses: string[] } | PeerEvent | FailedEvent

interface FindOptions extends NetworkOptions {
  timeoutMs: number
  signal?: AbortSignal
  onEvent(event: FindEvent): void
}

/**
 * Joins a DHT with a node of its own, and reports who provides a CID.
 *
 * @throws If nobody does, or no server is reached in time. After an abort, the signal's reason.
 */
export async function findProviders(cid: CID, options: FindOptions): Promise<void> {
  const network = chooseNetwork(options)
  if (network.kind === 'embedded') {
    throw new InvalidOptionsError(
      (name) => `Name a network with ${name('peers')} or ${name('public')}`,
    )
  }
  const life = new Lifetime<FindEvent>(options)
  await life.run(async () => {
    const node = await startDhtNode(network)
    life.defer(() => node.stop())
    const membership = new Membership(node, network, life)
    membership.join()
    // Not `withDeadline`: the providers that still lack addresses are reported after the abort.
    const deadline = new AbortController()
    const signal = AbortSignal.any([life.signal, deadline.signal])
    setMaxListeners(0, signal)
    const timer = setTimeout(() => deadline.abort(), Math.min(options.timeoutMs, LONGEST_TIMER_MS))
    life.defer(() => clearTimeout(timer))
    let found = 0
    await lookUpProviders(node.services.dht, cid, {
      signal,
      onProvider({ id, multiaddrs }) {
        found++
        const addresses = multiaddrs.map((each) => `${withoutPeerId(each)}/p2p/${id}`)
        life.emit({ type: 'provider', id: `${id}`, addresses })
      },
    }).catch((error) => {
      if (!deadline.signal.aborted) throw error
    })
    if (found > 0) return
    const problem = membership.status().joined
      ? `No provider of ${cid} was found`
      : 'No DHT server was reached'
    const limit = deadline.signal.aborted ? ` within ${duration(options.timeoutMs)}` : ''
    throw new Error(problem + limit)
  })
  await life.stop()
}
