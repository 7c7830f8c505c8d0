import { setMaxListeners } from 'node:events'
import { LONGEST_TIMER_MS } from '@softstate/core/internal'
import type { CID } from 'multiformats/cid'
import { withoutPeerId } from '../../net/addresses.js'
import { lookUpProviders } from '../../net/dht/providers.js'
import { resolveName } from '../../net/names/resolve.js'
import { nameOf, type Target } from '../../net/names/target.js'
import type { PeerEvent } from '../../net/node/membership.js'
import { type NetworkOptions, requireNetwork } from '../../net/node/network.js'
import { startNode } from '../../net/node/node.js'
import { type CallOptions, type FailedEvent, Lifetime } from '../../runtime/lifetime.js'
import { duration } from '../../runtime/words.js'

export type FindEvent =
  | { type: 'resolved'; name: string; root: string }
  | { type: 'provider'; id: string; addresses: string[] }
  | PeerEvent
  | FailedEvent

export interface FindOptions extends NetworkOptions, CallOptions<FindEvent> {
  timeoutMs: number
}

/**
 * Joins a DHT with a node of its own, and reports who provides a CID, or the newest root of a name.
 *
 * @throws If nobody does, or no server is reached in time. After an abort, the signal's reason.
 */
export async function findProviders(target: Target, options: FindOptions): Promise<void> {
  const network = requireNetwork(options, target)
  const life = new Lifetime<FindEvent>(options)
  await life.run(async () => {
    const { node, membership } = await startNode(network, life, { onShutOut: life.fail })
    membership.join()
    // Not `withDeadline`: the providers that still lack addresses are reported after the abort.
    const deadline = AbortSignal.timeout(Math.ceil(Math.min(options.timeoutMs, LONGEST_TIMER_MS)))
    const signal = AbortSignal.any([life.signal, deadline])
    setMaxListeners(0, signal)

    function failure(sought: string): Error {
      const problem = membership.status().joined
        ? `No ${sought} was found`
        : 'No DHT server was reached'
      const limit = deadline.aborted ? ` within ${duration(options.timeoutMs)}` : ''
      return new Error(problem + limit)
    }

    async function rootOfTarget(): Promise<CID> {
      if (target.kind === 'cid') return target.cid
      const name = nameOf(target.name)
      const { root } = await resolveName(node, target, { signal }).catch((error) => {
        throw deadline.aborted ? failure(`record of /ipns/${name}`) : error
      })
      life.emit({ type: 'resolved', name, root: `${root}` })
      return root
    }

    const cid = await rootOfTarget()
    let found = 0
    await lookUpProviders(node.services.dht, cid, {
      signal,
      onProvider({ id, multiaddrs }) {
        found++
        const addresses = multiaddrs.map((each) => `${withoutPeerId(each)}/p2p/${id}`)
        life.emit({ type: 'provider', id: `${id}`, addresses })
      },
    }).catch((error) => {
      if (!deadline.aborted) throw error
    })
    if (found === 0) throw failure(`provider of ${cid}`)
  })
  await life.stop()
}
