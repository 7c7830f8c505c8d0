import { farthestReachingFirst, isOnThisMachine, scopeOf } from '../../net/addresses.js'
import { requireWithResolvers } from '../../net/node/base-options.js'
import { loadSecret } from '../../runtime/group-key.js'
import { loadIdentity } from '../../runtime/identity.js'
import { launch, type Opened } from '../../runtime/launch.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { Loop } from '../../runtime/loop.js'
import { Ports } from '../../runtime/ports.js'
import { withSecret } from '../../runtime/secret.js'
import { holdStateFolder } from '../../runtime/state-folder.js'
import { answerFrom } from './dht-server.js'
import { listHosts } from './hosts.js'
import { createHubNode, forgetVisitors, fullHostsOf } from './hub-node.js'
import { type OnRefused, quotaHostOf } from './limits.js'
import { NameRecords } from './name-records.js'
import { type HubPlan, planHub } from './plan.js'
import { ProviderRecords } from './provider-records.js'
import type { Hub, HubEvent, HubOptions, HubStatus, Refusal } from './types.js'

const SWEEP_INTERVAL_MS = 3_600_000
const FORGET_INTERVAL_MS = 60_000
const REPEAT_REFUSAL_AFTER_MS = 600_000

/**
 * Gives a group a network of its own: a DHT server whose records outlast a restart, a relay, and
 * AutoNAT. Beyond loopback it is closed: its addresses end in a secret that members must have. It
 * resolves once it listens.
 *
 * @example
 * const hub = await startHub({ listen: ['/ip4/0.0.0.0/tcp/4001'] })
 * const peers = hub.status().addresses.slice(0, 1) // for shareFolder and followFolder
 * await hub.stop()
 * @throws An error named `InvalidOptionsError` for a bad option; another if the state folder or a
 * port cannot be used.
 */
export async function startHub(options: HubOptions = {}): Promise<Hub> {
  const { onEvent, signal, start, ...settings } = options
  const plan = planHub(settings)
  requireWithResolvers()
  return launch<Hub, HubEvent>(options, (life) => openHub(plan, life))
}

async function openHub(plan: HubPlan, life: Lifetime<HubEvent>): Promise<Opened<Hub>> {
  const { stateDir, protocol, announce } = plan
  const { signal, emit } = life
  const datastore = await holdStateFolder(stateDir, life)
  const isExposed = ![...plan.listen, ...announce].every(isOnThisMachine)
  const secret = await loadSecret(stateDir, { ...plan.access, isExposed }, emit)
  const limits = plan.limitsFor(secret !== undefined)
  const privateKey = await loadIdentity(stateDir)
  const ports = new Ports(stateDir, life)
  const listen = await ports.choose(plan.listen)

  let recordsRefused = 0
  let lastRefusal: Refusal | undefined
  const toldAtMs = new Map<string, number>()
  const onRefused: OnRefused = (limit, host) => {
    recordsRefused++
    lastRefusal = { limit, host, atMs: Date.now() }
    if (performance.now() - (toldAtMs.get(limit) ?? -Infinity) < REPEAT_REFUSAL_AFTER_MS) return
    toldAtMs.set(limit, performance.now())
    emit({ type: 'refused', ...lastRefusal })
  }
  const init = { datastore, limits, onRefused, now: Date.now }
  const [providers, names] = [await ProviderRecords.open(init), await NameRecords.open(init)]
  life.defer(() => Promise.all([providers.settled(), names.settled()]))

  const endpoint = { privateKey, listen, beforeListen: ports.release, announce }
  const node = await createHubNode({ ...endpoint, protocol, limits, secret })
  life.defer(() => node.stop())
  answerFrom(node, { providers, names, onFailure: life.fail })
  let peersRefused = 0
  let lastRefusedHost: string | undefined
  node.services.group.addEventListener('stranger', ({ detail }) => {
    peersRefused++
    lastRefusedHost = quotaHostOf(detail)
  })

  function repeat(intervalMs: number, work: () => Promise<unknown>): void {
    life.spawn(() => new Loop({ signal }, () => work().then(() => intervalMs)).done)
  }

  let isReady = false
  async function start(): Promise<void> {
    await node.start()
    repeat(SWEEP_INTERVAL_MS, () => names.dropExpired().then(() => providers.dropExpired(signal)))
    repeat(FORGET_INTERVAL_MS, () => forgetVisitors(node))
    isReady = true
    emit({ type: 'ready', addresses: status().addresses })
  }

  function status(): HubStatus {
    const addresses = farthestReachingFirst(node.getMultiaddrs())
    return {
      ready: isReady,
      peerId: `${node.peerId}`,
      addresses: addresses.map((address) => withSecret(address, secret)),
      scope: addresses.length === 0 ? 'loopback' : scopeOf(addresses[0]),
      protocol,
      closedGroup: secret !== undefined,
      peersRefused,
      lastRefusedHost,
      peers: node.getPeers().length,
      connections: node.getConnections().length,
      fullHosts: fullHostsOf(node, limits),
      hosts: listHosts(node, { ...providers.quotas, names: names.quota }, limits),
      ...providers.counts,
      names: names.size,
      recordsAccepted: providers.accepted,
      recordsRefused,
      lastRefusal,
      relay: node.services.hub.status(),
      limits: { ...limits },
    }
  }

  return { stateDir, start, status }
}
