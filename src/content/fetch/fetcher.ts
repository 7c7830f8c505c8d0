import type { Connection, Stream, StreamMessageEvent } from '@libp2p/interface'
import { describeError } from '../../runtime/errors.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { recent } from '../../runtime/recent.js'
import { Sender } from '../bitswap/sender.js'
import { Asker } from '../patch/asker.js'
import { Patcher } from '../patch/patcher.js'
import { type BlockRequest, Dispatcher } from './dispatcher.js'
import { encodeWants, MessageSplitter, readResponse, type WantEntry } from './wire.js'

const TICK_MS = 100
const MOST_HOLDERS = 16
/** They have places of their own, so that they cannot crowd out the origin. */
export const MOST_FELLOWS = 32
/** With no place left, a holder that has sent nothing for this long makes way for a new one. */
const REPLACE_AFTER_MS = 5_000
const SHUNNED_FOR_MS = 600_000
const MOST_SHUNNED = 10_000
const MOST_UNREAD_BYTES = 64 * 1024 * 1024

/** A holder sent a false block or broke the protocol, and is not asked for ten minutes. */
export interface HolderDroppedEvent {
  type: 'holder-dropped'
  peerId: string
  reason: string
}

type Life = Pick<Lifetime<HolderDroppedEvent>, 'emit' | 'defer'>

interface Line {
  connection: Connection
  sender: Sender
  asker: Asker
  isSending: boolean
  unreadBytes: number
}

/** Asks the holders that it is given for blocks by Bitswap or as patches, and checks each against its hash. */
export class Fetcher {
  /** Of the verified blocks that were wanted. `bytes` came from holders, and `reusedBytes` from older files. */
  readonly fetched = { blocks: 0, bytes: 0, reusedBytes: 0, lastAtMs: Number.NEGATIVE_INFINITY }
  /** Called when a block is wanted, and none was. */
  onFirstWant: (() => void) | undefined
  /** The ids of the peers that are asked for patches. Add them before they are holders. */
  readonly trusted = new Set<string>()
  readonly #dispatcher = new Dispatcher(
    () => performance.now(),
    (request) => this.#patcher.add(request),
  )
  /** How many blocks are wanted, and how many of those no holder has. */
  readonly wants: Pick<Dispatcher, 'wanted' | 'missing' | 'outstanding' | 'isMissing' | 'denial'> =
    this.#dispatcher
  /** Tell it when the first search for fellows begins, and when that has ended. */
  readonly meeting: Pick<Dispatcher, 'beginMeeting' | 'endMeeting'> = this.#dispatcher
  readonly #patcher: Patcher = new Patcher({
    isWanted: (id) => this.#dispatcher.isDiverted(id),
    isDueFromFellow: (id) => this.#dispatcher.isDueFromFellow(id),
    onAnswer: (bytes) => (this.fetched.bytes += bytes),
    onRebuilt: (id, block, reusedBytes) => {
      this.#dispatcher.made(id, block)
      this.#count(0, reusedBytes)
      this.#dispatchSoon()
    },
    onGivenUp: (id, isDenied) => {
      this.#dispatcher.takeBack(id, isDenied)
      this.#dispatchSoon()
    },
  })
  readonly #lines = new Map<string, Line>()
  readonly #shunned = recent<string, true>(MOST_SHUNNED, { maxAgeMs: SHUNNED_FOR_MS })
  readonly #life: Life
  /** Set only while blocks are wanted, so that an idle holder does not wake. */
  #ticker: NodeJS.Timeout | undefined
  #waiting: Array<() => void> = []
  #isDue = false

  constructor(life: Life) {
    this.#life = life
    life.defer(() => this.#stop())
  }

  get holders(): number {
    return this.#lines.size
  }

  /** How many more requests to make before the next `whenRoom()`. */
  get room(): number {
    return this.#dispatcher.room
  }

  whenRoom(): Promise<void> {
    this.#dispatchSoon()
    return new Promise((resolve) => this.#waiting.push(resolve))
  }

  request(request: BlockRequest): void {
    if (this.#dispatcher.wanted === 0) this.onFirstWant?.()
    this.#dispatcher.request(request)
    this.#dispatchSoon()
  }

  cancel(request: BlockRequest): void {
    this.#dispatcher.cancel(request)
    this.#dispatchSoon()
  }

  cancelAll(): void {
    this.#dispatcher.cancelAll()
    this.#patcher.clear()
    this.#dispatchSoon()
  }

  /** Whether it is worth connecting to that peer. */
  wouldAdd(peer: string): boolean {
    if (this.#lines.has(peer) || this.#shunned.has(peer)) return false
    return this.#hasPlace || this.#dispatcher.idlest(REPLACE_AFTER_MS) !== undefined
  }

  /** @param connection A direct one, or one through a hub that carries files. */
  add(connection: Connection): void {
    const peer = `${connection.remotePeer}`
    if (!this.wouldAdd(peer) || connection.status !== 'open') return
    if (!this.#hasPlace) this.#remove(this.#dispatcher.idlest(0) as string)
    this.#open(peer, connection)
  }

  /** A peer that fetches the same blocks and serves them. */
  addFellow(connection: Connection): void {
    const peer = `${connection.remotePeer}`
    this.#removeClosed()
    if (this.#shunned.has(peer) || this.#dispatcher.fellows >= MOST_FELLOWS) return
    if (!this.#lines.has(peer)) this.#open(peer, connection)
    this.#dispatcher.makeFellow(peer)
    this.#dispatchSoon()
  }

  /** Give it each inbound Bitswap stream. It returns false for one that is no holder's. */
  listen(stream: Stream, connection: Connection): boolean {
    const peer = `${connection.remotePeer}`
    const line = this.#lines.get(peer)
    if (line === undefined) return false
    const splitter = new MessageSplitter((message) => this.#read(peer, message))
    const onData = ({ data }: StreamMessageEvent): void => {
      const before = splitter.heldBytes
      try {
        this.#dispatcher.heard(peer)
        line.asker.heard(data.byteLength)
        if (data instanceof Uint8Array) splitter.push(data)
        else for (const chunk of data) splitter.push(chunk)
        line.unreadBytes += splitter.heldBytes - before
        if (line.unreadBytes > MOST_UNREAD_BYTES)
          throw new Error('Too many messages are unfinished')
      } catch (error) {
        stream.removeEventListener('message', onData)
        stream.abort(error as Error)
        this.#shun(peer, describeError(error))
      }
    }
    stream.addEventListener('message', onData)
    stream.addEventListener('close', () => {
      line.unreadBytes -= splitter.heldBytes
    })
    return true
  }

  #stop(): void {
    clearTimeout(this.#ticker)
    this.#dispatcher.cancelAll()
    this.#patcher.clear()
    for (const { asker } of this.#lines.values()) this.#patcher.removeHolder(asker)
    this.#lines.clear()
  }

  get #hasPlace(): boolean {
    return this.holders - this.#dispatcher.fellows < MOST_HOLDERS
  }

  #open(peer: string, connection: Connection): void {
    const [sender, asker] = [new Sender(connection), new Asker(connection)]
    this.#lines.set(peer, { connection, sender, asker, isSending: false, unreadBytes: 0 })
    this.#patcher.addHolder(asker, this.trusted.has(peer))
    this.#dispatcher.addHolder(peer)
    this.#dispatchSoon()
  }

  #read(peer: string, message: Uint8Array): void {
    readResponse(message, {
      onLacking: (id) => this.#dispatcher.lacks(peer, id),
      onBlock: (id, block) => {
        const verdict = id === undefined ? 'false' : this.#dispatcher.delivered(peer, id, block)
        if (verdict === 'false') throw new Error('A block does not match its hash')
        if (verdict === 'wanted') this.#count(block.length, 0)
      },
    })
    this.#dispatchSoon()
  }

  #count(bytes: number, reusedBytes: number): void {
    this.fetched.blocks++
    this.fetched.bytes += bytes
    this.fetched.reusedBytes += reusedBytes
    this.fetched.lastAtMs = performance.now()
  }

  #dispatchSoon(): void {
    if (this.#isDue) return
    this.#isDue = true
    setImmediate(() => {
      this.#isDue = false
      this.#removeClosed()
      const messages = this.#dispatcher.dispatch((peer) => this.#lines.get(peer)?.isSending)
      for (const [peer, entries] of messages) void this.#send(peer, entries)
      for (const wake of this.#waiting.splice(0, this.room)) wake()
      if (this.#dispatcher.wanted === 0) return
      this.#ticker ??= setTimeout(() => {
        this.#ticker = undefined
        this.#dispatcher.tick()
        this.#dispatchSoon()
      }, TICK_MS)
    })
  }

  /** Never rejects. */
  async #send(peer: string, entries: WantEntry[]): Promise<void> {
    const line = this.#lines.get(peer) as Line
    line.isSending = true
    try {
      await line.sender.send(encodeWants(entries))
      line.isSending = false
      this.#dispatchSoon()
    } catch {
      // It is gone, or speaks no Bitswap. If it is a provider, the next search finds it again.
      if (this.#lines.get(peer) === line) this.#remove(peer)
    }
  }

  #shun(peer: string, reason: string): void {
    if (!this.#lines.has(peer)) return
    this.#shunned.set(peer, true)
    this.#remove(peer)
    this.#life.emit({ type: 'holder-dropped', peerId: peer, reason })
  }

  #removeClosed(): void {
    for (const [peer, { connection }] of this.#lines) {
      if (connection.status !== 'open') this.#remove(peer)
    }
  }

  #remove(peer: string): void {
    const line = this.#lines.get(peer)
    void line?.sender.close()
    if (line) this.#patcher.removeHolder(line.asker)
    this.#lines.delete(peer)
    this.#dispatcher.removeHolder(peer)
    this.#dispatchSoon()
  }
}
