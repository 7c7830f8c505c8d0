import type { PeerId } from '@libp2p/interface'
import { type Multiaddr, multiaddr } from '@multiformats/multiaddr'
import { type Datastore, Key } from 'interface-datastore'
import { VersionedJson } from '../../runtime/versioned-json.js'
import { ofPeer } from '../addresses.js'
import { Chore } from './chore.js'
import type { Context } from './context.js'

const KEY = new Key('/softstate/peers')
const MOST_PEERS = 64
const DIALS_AT_ONCE = 8
const FIRST_SAVE_MS = 2_000
const SAVE_INTERVAL_MS = 60_000
const FIRST_RETRY_MS = 1_000
const LONGEST_RETRY_MS = 30_000

interface PeersRecord {
  /** Peers of one network are never dialled from another. */
  network: string
  /** Each ends in a peer id. The most useful come first. */
  addresses: string[]
  /** Peer ids. */
  relays: string[]
}

const isTexts = (value: unknown): value is string[] =>
  Array.isArray(value) && value.every((each) => typeof each === 'string')

const FORMAT = new VersionedJson<PeersRecord>({
  version: 1,
  parse({ network, addresses, relays }) {
    if (typeof network !== 'string' || !isTexts(addresses) || !isTexts(relays)) return undefined
    return { network, addresses: addresses.map((text) => `${multiaddr(text)}`), relays }
  },
})

interface SavedPeersOptions {
  datastore: Datastore
  /** That of the node's DHT, whose servers are the peers worth saving. */
  protocol: string
  networkName: string
  joining: Promise<unknown> | undefined
  relays(): string[]
}

/** Remembers servers that answered, and dials them whenever the node is connected to none. */
export class SavedPeers {
  readonly #context: Context
  readonly #options: SavedPeersOptions
  #record: PeersRecord
  #written = ''
  #isWritable = true

  constructor(context: Context, options: SavedPeersOptions) {
    this.#context = context
    this.#options = options
    const network = `${options.protocol} ${options.networkName}`.trim()
    this.#record = { network, addresses: [], relays: [] }
  }

  async start(): Promise<void> {
    const { contacts, signal } = this.#context
    await this.#load()
    let retryMs = FIRST_RETRY_MS
    new Chore(this.#context, async () => {
      await this.#options.joining
      await this.#rejoin()
      if (this.#isAlone()) {
        retryMs = Math.min(2 * retryMs, LONGEST_RETRY_MS)
        return retryMs
      }
      retryMs = FIRST_RETRY_MS
      await contacts.until(() => this.#isAlone() || undefined, signal)
      return FIRST_RETRY_MS
    })
    let saveMs = FIRST_SAVE_MS / 2
    new Chore(this.#context, async () => {
      await contacts.until(() => !this.#isAlone() || undefined, signal)
      await this.save()
      saveMs = Math.min(2 * saveMs, SAVE_INTERVAL_MS)
      return saveMs
    })
  }

  wasRelay(peer: PeerId): boolean {
    return this.#record.relays.includes(`${peer}`)
  }

  /** Connected servers go before those of earlier days, so an outage forgets nothing. */
  async save(): Promise<void> {
    const { datastore, protocol, relays: heldRelays } = this.#options
    const held = heldRelays()
    const relays = held.length > 0 ? held : this.#record.relays
    const connected = this.#context.contacts
      .dialled(protocol)
      .map(({ connection }) => `${ofPeer(connection.remoteAddr, connection.remotePeer)}`)
    const all = [...connected, ...this.#record.addresses]
    const byPeer = new Map<string, string>()
    for (const address of [...all.filter((each) => relays.includes(peerOf(each))), ...all]) {
      if (!byPeer.has(peerOf(address))) byPeer.set(peerOf(address), address)
    }
    this.#record = { ...this.#record, addresses: [...byPeer.values()].slice(0, MOST_PEERS), relays }
    const text = JSON.stringify(this.#record)
    if (!this.#isWritable || byPeer.size === 0 || text === this.#written) return
    await FORMAT.put(datastore, KEY, this.#record)
    this.#written = text
  }

  async #load(): Promise<void> {
    try {
      const stored = await FORMAT.get(this.#options.datastore, KEY)
      if (stored?.network === this.#record.network) this.#record = stored
    } catch (error) {
      // A damaged record is only a cache. A newer release's is left for that release.
      this.#isWritable = (error as Error).name !== 'StoreVersionError'
      this.#context.log.error('the saved peers cannot be read - %e', error)
    }
  }

  #isAlone(): boolean {
    return this.#context.contacts.dialled(this.#options.protocol).length === 0
  }

  /** A batch at a time, until a server answers. The DHT finds the others from there. */
  async #rejoin(): Promise<void> {
    const { components, signal } = this.#context
    const waiting: Multiaddr[] = this.#record.addresses.map((text) => multiaddr(text))
    while (waiting.length > 0 && this.#isAlone() && !signal.aborted) {
      const batch = waiting.splice(0, DIALS_AT_ONCE)
      await Promise.allSettled(
        batch.map((each) => components.connectionManager.openConnection(each)),
      )
    }
  }
}

function peerOf(address: string): string {
  return address.slice(address.lastIndexOf('/') + 1)
}
