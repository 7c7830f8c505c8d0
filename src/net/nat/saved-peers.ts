import type { Connection, PeerId } from '@libp2p/interface'
import { multiaddr } from '@multiformats/multiaddr'
import { type Datastore, Key } from 'interface-datastore'
import { Backoff } from '../../runtime/loop.js'
import { isText, isTexts, shaped, VersionedJson } from '../../runtime/versioned-json.js'
import { areAddresses, withPeerId } from '../addresses.js'
import { keepDialling } from '../redial.js'
import { type Context, inBackground } from './context.js'

const KEY = new Key('/softstate/peers')
const MOST_PEERS = 64
const DIALS_AT_ONCE = 8
const FIRST_SAVE_MS = 2_000
const SAVE_INTERVAL_MS = 60_000

interface PeersRecord {
  /** Peers of one network are never dialled from another. */
  network: string
  /** Each ends in a peer id. The most useful come first. */
  addresses: string[]
  /** Peer ids. */
  relays: string[]
}

const FORMAT = new VersionedJson<PeersRecord>({
  version: 1,
  parse: shaped({ network: isText, addresses: areAddresses, relays: isTexts }),
})

/** Remembers servers that answered, and dials them whenever the node is connected to none. */
export class SavedPeers {
  readonly #context: Context
  readonly #datastore: Datastore
  readonly #protocol: string
  readonly #heldRelays: () => string[]
  #record: PeersRecord
  #written = ''
  #isWritable = true

  /** @param protocol That of the node's DHT, whose servers are the peers worth saving. */
  constructor(context: Context, protocol: string, heldRelays: () => string[]) {
    const { datastore = context.components.datastore, networkName = '' } = context.settings
    this.#context = context
    this.#datastore = datastore
    this.#protocol = protocol
    this.#heldRelays = heldRelays
    const network = `${protocol} ${networkName}`.trim()
    this.#record = { network, addresses: [], relays: [] }
  }

  async start(): Promise<void> {
    const { contacts, signal } = this.#context
    await this.#load()
    const saves = new Backoff(FIRST_SAVE_MS, SAVE_INTERVAL_MS)
    inBackground(this.#context, async () => {
      await contacts.until(() => this.#server(), signal)
      await this.save()
      return saves.next()
    })
    keepDialling({ signal, unref: true }, () => this.#rejoin())
  }

  wasRelay(peer: PeerId): boolean {
    return this.#record.relays.includes(`${peer}`)
  }

  /** Connected servers go before those of earlier days, so an outage forgets nothing. */
  async save(): Promise<void> {
    const held = this.#heldRelays()
    const relays = held.length > 0 ? held : this.#record.relays
    const connected = this.#context.contacts
      .dialled(this.#protocol)
      .map(({ connection }) => `${withPeerId(connection.remoteAddr, connection.remotePeer)}`)
    const all = [...connected, ...this.#record.addresses]
    const byPeer = new Map<string, string>()
    for (const address of [...all.filter((each) => relays.includes(peerOf(each))), ...all]) {
      if (!byPeer.has(peerOf(address))) byPeer.set(peerOf(address), address)
    }
    this.#record = { ...this.#record, addresses: [...byPeer.values()].slice(0, MOST_PEERS), relays }
    const text = JSON.stringify(this.#record)
    if (!this.#isWritable || byPeer.size === 0 || text === this.#written) return
    await FORMAT.put(this.#datastore, KEY, this.#record)
    this.#written = text
  }

  async #load(): Promise<void> {
    try {
      const stored = await FORMAT.get(this.#datastore, KEY)
      if (stored?.network === this.#record.network) this.#record = stored
    } catch (error) {
      // A damaged record is only a cache. A newer release's is left for that release.
      this.#isWritable = (error as Error).name !== 'StoreVersionError'
      this.#context.log.error('the saved peers cannot be read - %e', error)
    }
  }

  #server(): Connection | undefined {
    return this.#context.contacts.dialled(this.#protocol)[0]?.connection
  }

  /** A batch at a time, until a server answers. The DHT finds the others from there. */
  async #rejoin(): Promise<Connection> {
    const { components, contacts, signal } = this.#context
    await this.#context.settings.joining
    const waiting = this.#record.addresses.map((text) => multiaddr(text))
    if (waiting.length === 0) return contacts.until(() => this.#server(), signal)
    while (waiting.length > 0 && this.#server() === undefined && !signal.aborted) {
      const batch = waiting.splice(0, DIALS_AT_ONCE)
      await Promise.allSettled(
        batch.map((each) => components.connectionManager.openConnection(each)),
      )
    }
    return this.#server() ?? Promise.reject(new Error('No saved peer answers'))
  }
}

function peerOf(address: string): string {
  return address.slice(address.lastIndexOf('/') + 1)
}
