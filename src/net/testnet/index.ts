import { setMaxListeners } from 'node:events'
import { setTimeout as delay } from 'node:timers/promises'
import { type Identify, identify } from '@libp2p/identify'
import { type Libp2p, NotStartedError, type ServiceMap } from '@libp2p/interface'
import {
  type KadDHT,
  type KadDHTInit,
  kadDHT,
  passthroughMapper,
  type SingleKadDHT,
} from '@libp2p/kad-dht'
import { noise } from '@libp2p/noise'
import { type Ping, ping } from '@libp2p/ping'
import { tcp } from '@libp2p/tcp'
import { isLoopback } from '@libp2p/utils'
import { yamux } from '@libp2p/yamux'
import type { Multiaddr } from '@multiformats/multiaddr'
import { requireCount, requireInRange, withDeadline, withDefaults } from '@softstate/core/internal'
import { ipnsSelector } from 'ipns/selector'
import { ipnsValidator } from 'ipns/validator'
import { createLibp2p, type Libp2pOptions, type ServiceFactoryMap } from 'libp2p'
import { closedGroup } from '../group.js'
import { LAN_PROTOCOL } from '../node/network.js'
import { ServerDatastore } from './server-datastore.js'

const BUCKET_SIZE = 20
/** Every server connects to every other, so the start-up cost grows with the square of this. */
const MOST_SERVERS = 100
const JOIN_TIMEOUT_MS = 60_000
const REDIAL_MS = 2_000
/** The node itself cannot or may not dial, so another try would end the same. */
const LASTING_FAULTS = /^(NotStarted|DialDenied|NoValidAddresses)Error$/

export type TestnetServices = { identify: Identify; ping: Ping; dht: KadDHT }

/** A node with the testnet's services, and `Extra` laid over them. */
export type TestnetNode<Extra extends ServiceMap = Record<never, never>> = Libp2p<
  Omit<TestnetServices, keyof Extra> & Extra
>

type Components = Parameters<ServiceFactoryMap<TestnetServices>['dht']>[0]

/** libp2p's options, where a service may count on the testnet's own being there too. */
export interface TestnetNodeOptions<Extra extends ServiceMap = ServiceMap>
  extends Omit<Libp2pOptions, 'services'> {
  services?: { [Name in keyof Extra]: (components: Components) => Extra[Name] }
}

export interface TestnetOptions {
  /** How many DHT servers to start, from 0 to 100. Default: 3. */
  size?: number
  /** Puts every node in the closed group that has this secret. */
  secret?: string
}

export interface Testnet {
  /** The DHT's protocol: `/ipfs/lan/kad/1.0.0`, which Kubo also speaks. */
  readonly protocol: string
  /** What a node passes to `kadDHT()` or `sweepingDHT()` to be a client of this network. */
  readonly dhtInit: KadDHTInit
  /** The servers that are running. */
  readonly servers: TestnetNode[]
  /** One address for each running server, with its peer id. */
  readonly addresses: Multiaddr[]
  /**
   * Starts a node on loopback, joins it, and stops it with the network. `options` replace the
   * defaults key by key, and `options.services` service by service.
   */
  createNode<Extra extends ServiceMap = Record<never, never>>(
    options?: TestnetNodeOptions<Extra>,
  ): Promise<TestnetNode<Extra>>
  /** The same for one more DHT server. */
  addServer(options?: TestnetNodeOptions): Promise<TestnetNode>
  /** Connects any node to the servers, and waits until its `dht` service knows them. */
  join(node: Libp2p<{ dht: KadDHT }>): Promise<void>
  /** Stops the servers, and every node that `createNode` made. */
  stop(): Promise<void>
}

/**
 * Starts real DHT servers on loopback, in this process. They dial no other address.
 *
 * @example
 * const testnet = await createTestnet({ size: 5 })
 * const node = await testnet.createNode()
 * await node.contentRouting.provide(cid)
 * await testnet.stop()
 * @throws {RangeError} For a size out of range.
 */
export async function createTestnet(options: TestnetOptions = {}): Promise<Testnet> {
  const { size, secret } = withDefaults({ size: 3, secret: options?.secret }, options)
  requireInRange('size', size, 0, MOST_SERVERS)
  if (size > 0) requireCount('size', size)
  const nodes: Libp2p[] = []
  const servers: TestnetNode[] = []
  let isStopped = false

  const testnet: Testnet = {
    protocol: LAN_PROTOCOL,
    dhtInit: {
      protocol: LAN_PROTOCOL,
      peerInfoMapper: passthroughMapper,
      clientMode: true,
      validators: { ipns: ipnsValidator },
      selectors: { ipns: ipnsSelector },
      // Queries wait for the first self-query, which waits a second by default.
      initialQuerySelfInterval: 0,
    },
    get servers() {
      return servers.filter((server) => server.status === 'started')
    },
    get addresses() {
      return testnet.servers.flatMap((server) => server.getMultiaddrs())
    },
    async createNode<Extra extends ServiceMap>(options: TestnetNodeOptions<Extra> = {}) {
      const node = await createLibp2p({
        ...loopbackOptions(),
        ...(options as Libp2pOptions),
        services: {
          ...(secret !== undefined && { group: closedGroup(secret) }),
          identify: identify(),
          ping: ping(),
          dht: kadDHT(testnet.dhtInit),
          ...options.services,
        },
      })
      nodes.push(node)
      if (isStopped) {
        await node.stop()
        throw new NotStartedError('The testnet has stopped')
      }
      if (node.status === 'started') await testnet.join(node)
      return node as unknown as TestnetNode<Extra>
    },
    async addServer(options = {}) {
      const others = testnet.servers
      const server: TestnetNode = await testnet.createNode<Pick<TestnetServices, 'dht'>>({
        datastore: new ServerDatastore(),
        // By default a server forgets a provider's addresses after an hour, long before its records.
        peerStore: { maxAddressAge: Infinity, maxPeerAge: Infinity },
        ...options,
        services: {
          dht: kadDHT({ ...testnet.dhtInit, clientMode: false, allowQueryWithZeroPeers: true }),
          ...options.services,
        },
      })
      servers.push(server)
      await Promise.all(others.map((other) => untilItKnows(other, others.length)))
      return server
    },
    join: (node) => join(node, testnet.servers),
    async stop() {
      isStopped = true
      await Promise.all(nodes.splice(0).map((node) => node.stop()))
    },
  }
  try {
    for (let started = 0; started < size; started++) await testnet.addServer()
  } catch (error) {
    await testnet.stop()
    throw error
  }
  return testnet
}

function join(node: Libp2p<{ dht: KadDHT }>, servers: TestnetNode[]): Promise<void> {
  let dialledAtMs = -Infinity
  // A busy process can miss the deadline of a dial, or of the identify that follows it only once.
  return untilItKnows(node, servers.length, async (signal) => {
    if (performance.now() - dialledAtMs < REDIAL_MS) return
    const options = { signal, force: dialledAtMs > -Infinity }
    const dials = servers.map((server) => node.dial(server.getMultiaddrs(), options))
    await Promise.all(dials).catch((error) => {
      if (LASTING_FAULTS.test(error.name)) throw error
    })
    dialledAtMs = performance.now()
  })
}

function loopbackOptions(): Libp2pOptions {
  return {
    addresses: { listen: ['/ip4/127.0.0.1/tcp/0'] },
    transports: [tcp()],
    connectionEncrypters: [noise()],
    streamMuxers: [yamux()],
    connectionGater: { denyDialMultiaddr: (address) => !isLoopback(address) },
    connectionManager: {
      // The defaults allow five new connections a second from one host, and here all share one.
      inboundConnectionThreshold: 1_000,
      maxIncomingPendingConnections: 1_000,
      // Names are resolved before the gater is asked.
      resolvers: {},
    },
    // The nodes share one event loop, so a late ping means a busy process and not a dead peer.
    connectionMonitor: { enabled: false },
  }
}

/** Polls, because the routing table's size is all that kad-dht makes public about it. */
async function untilItKnows(
  node: Libp2p<{ dht: KadDHT }>,
  peers: number,
  dial?: (signal: AbortSignal) => Promise<void>,
): Promise<void> {
  const { routingTable } = node.services.dht as SingleKadDHT
  const what = `Finding DHT servers for ${node.peerId}, which must speak ${LAN_PROTOCOL},`
  await withDeadline({ timeoutMs: JOIN_TIMEOUT_MS, what }, async (signal) => {
    setMaxListeners(0, signal)
    await dial?.(signal)
    while (node.status === 'started' && routingTable.size < Math.min(peers, BUCKET_SIZE)) {
      await delay(5, undefined, { signal })
      await dial?.(signal)
    }
  })
}
