import { setMaxListeners } from 'node:events'
import type { PeerInfo } from '@libp2p/interface'
import type { SingleKadDHT } from '@libp2p/kad-dht'
import { CODE_P2P } from '@multiformats/multiaddr'
import { LONGEST_TIMER_MS } from '@softstate/core/internal'
import { parseCid } from '../../common/parse-cid.js'
import { duration } from '../../common/words.js'
import { startDhtNode } from '../../libp2p/node/dht-node.js'
import { joinNetwork } from '../../libp2p/node/join.js'
import { chooseNetwork } from '../../libp2p/node/network.js'
import { providersOf } from '../../libp2p/node/providers.js'
import { stopOrClosedOutput } from '../closed-output.js'
import type { FindFlags } from '../commands/find.js'
import { printJson, printLine, printNote, printWarning, UsageError } from '../output.js'

export async function runFind(text: string, flags: FindFlags): Promise<void> {
  const cid = parseCid(text)
  if (!cid) throw new UsageError(`"${text}" is not a CID. One starts with bafy, bafk or Qm.`)
  const network = chooseNetwork(flags)
  if (network.kind === 'embedded') {
    throw new UsageError(
      'Name a network with --peer or --public. `share` prints the whole command.',
    )
  }

  const stopped = stopOrClosedOutput('finite')
  const ending = new AbortController()
  const { signal } = ending
  setMaxListeners(0, signal)
  stopped.addEventListener('abort', () => ending.abort())
  const node = await startDhtNode(network)
  const timer = setTimeout(() => ending.abort(), Math.min(flags.timeout, LONGEST_TIMER_MS))
  let found = 0
  let problem = `No provider of ${cid} was found`
  try {
    joinNetwork(node, network, { signal, note: printNote, warn: printWarning })
    for await (const provider of providersOf(node.services.dht, cid, signal)) {
      found++
      printProvider(provider, flags)
    }
  } catch (error) {
    if (!signal.aborted) throw error
    const hasJoined = (node.services.dht as SingleKadDHT).routingTable.size > 0
    if (!hasJoined) problem = 'No DHT server was reached'
    problem += ` within ${duration(flags.timeout)}`
  } finally {
    clearTimeout(timer)
    ending.abort()
    await node.stop()
  }
  if (found === 0 && !stopped.aborted) throw new Error(problem)
}

function printProvider({ id, multiaddrs }: PeerInfo, { json }: FindFlags): void {
  const addresses = multiaddrs.map((address) => `${address.decapsulateCode(CODE_P2P)}/p2p/${id}`)
  if (json) printJson({ event: 'provider', id: id.toString(), addresses })
  else printLine([id, ...addresses].join(' '))
}
