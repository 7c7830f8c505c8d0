import { once } from 'node:events'
import type { Connection, Stream } from '@libp2p/interface'
import * as lengthPrefixed from 'it-length-prefixed'
import type { CID } from 'multiformats/cid'
import type { BlockId } from '../unixfs/block.js'
import { type Answer, encodeResponse, LARGEST_MESSAGE_BYTES } from './messages.js'
import { Sender } from './sender.js'
import { type Want, Wantlist } from './wantlist.js'

/** With this many wants waiting, the peer's next message is not read until some are answered. */
export const FULL_WANTLIST = 65_536
/** An estimate of what an open stream costs. */
const STREAM_BYTES = 8 * 1024
/** What yamux may still deliver to a stream once it is paused: its largest window. */
const PAUSED_STREAM_BYTES = 16 * 1024 * 1024
/**
 * Only those past this are reset. Kubo keeps one stream for all its wants, and once a write to it
 * has failed it asks us for nothing more until it reconnects.
 */
export const MOST_IDLE_STREAMS = 4
/** A new stream costs a round trip and starts with a small window. Helia resets one idle for 10 s. */
const LINGER_MS = 1_000
const REVIVE_INTERVAL_MS = 1_000
const SEND_ATTEMPTS = 3
/**
 * A response is closed at one of these sizes, so with its last block it stays under the protocol's
 * 4 MiB. The larger saves a fifth of the CPU, and would hold up all else on a slow connection.
 */
const FULL_RESPONSE_BYTES = { usual: 512 * 1024, fast: 1536 * 1024 }
/** A peer is fast once it has taken more than a socket buffers, and no response took longer. */
const FAST_PEER = { bytes: 16 * 1024 * 1024, responseMs: 100 }
const MOST_WANTS_PER_RESPONSE = 1_024
/** Or a slow source would be silent for so long that the peer gives up on it. */
const LONGEST_GATHERING_MS = 250
/** A read takes several turns of the event loop, which are long while a large folder is announced. */
const READS_AT_ONCE = 32
const CID_V0_PREFIX = Uint8Array.of(0x00, 0x70, 0x12, 0x20)

/** `peer` is the id of the peer that asks. */
export interface BlockSource {
  has(id: BlockId, peer: string): boolean
  read(id: BlockId, peer: string): Promise<Uint8Array | undefined>
  /** Blocks whose sizes are known are read several at once. */
  sizeOf?(id: BlockId): number | undefined
}

interface Serving {
  source: BlockSource
  onSent(peer: string, blockBytes: number): void
  idleAfterMs: number
  /** Runs `work` when it is this peer's turn to have blocks in memory. */
  inTurn(work: () => Promise<void>): Promise<void>
  /** Told of each change in a requester's `bytes`. */
  onResize(byBytes: number): void
}

/** The peer at the other end of one connection: reads its wants, and answers them. */
export class Requester {
  /** About how much memory its streams, unread messages and wants take. */
  bytes = 0
  readonly idleStreams = new Set<Stream>()
  readonly #connection: Connection
  readonly #peer: string
  readonly #serving: Serving
  readonly #wantlist = new Wantlist()
  readonly #sender: Sender
  readonly #events = new EventTarget()
  #streamBytes = 0
  #quicklyTakenBytes = 0
  #room: Promise<unknown> | undefined
  #paused: Stream | undefined
  #isAnswering = false
  #closer: NodeJS.Timeout | undefined
  #reviver: NodeJS.Timeout | undefined

  constructor(connection: Connection, serving: Serving) {
    this.#connection = connection
    this.#peer = `${connection.remotePeer}`
    this.#serving = serving
    this.#sender = new Sender(connection)
  }

  get #isOpen(): boolean {
    return this.#connection.status === 'open'
  }

  /** A stream that breaks the format is reset, which costs no other peer anything. */
  async listen(stream: Stream): Promise<void> {
    const idle = setTimeout(() => {
      if (this.#room) idle.refresh()
      else if (this.idleStreams.size < MOST_IDLE_STREAMS) this.idleStreams.add(stream)
      else stream.abort(new Error('Idle stream'))
    }, this.#serving.idleAfterMs).unref()
    let heldBytes = 0
    const hold = (bytes: number): void => {
      heldBytes += bytes
      this.#resize(bytes)
    }
    const onData = ({ data }: { data: { byteLength: number } }): void => hold(data.byteLength)
    try {
      hold(STREAM_BYTES)
      stream.addEventListener('message', onData)
      const options = { maxDataLength: LARGEST_MESSAGE_BYTES }
      for await (const message of lengthPrefixed.decode(stream, options)) {
        idle.refresh()
        this.idleStreams.delete(stream)
        while (this.#wantlist.size >= FULL_WANTLIST && this.#isOpen) await this.#awaitRoom(stream)
        if (!this.#isOpen) return
        try {
          this.#wantlist.apply(message.subarray())
        } finally {
          hold(-lengthPrefixed.encode.single(message).byteLength)
          void this.#answer()
        }
      }
      await stream.close()
    } catch (error) {
      stream.abort(error as Error)
    } finally {
      clearTimeout(idle)
      this.idleStreams.delete(stream)
      stream.removeEventListener('message', onData)
      hold(-heldBytes)
    }
  }

  /** Answers the unmet wants whose blocks are held by now. */
  revive(): void {
    if (!this.#wantlist.hasUnmet) return
    this.#wantlist.revive((id) => this.#serving.source.has(id, this.#peer))
    void this.#answer()
  }

  /** The only way to tell a peer that its wants are lost. It sends them anew when it reconnects. */
  disconnect(reason: Error): void {
    this.#connection.abort(reason)
  }

  /** Only one stream is paused, since what a paused stream holds cannot be counted as it comes. */
  async #awaitRoom(stream: Stream): Promise<void> {
    const pauses = !this.#paused && stream.readStatus === 'readable'
    if (pauses) {
      this.#paused = stream
      stream.maxReadBufferLength = PAUSED_STREAM_BYTES
      stream.pause()
      this.#resize(PAUSED_STREAM_BYTES)
    }
    this.#room ??= once(this.#events, 'room')
    await this.#room
    if (!pauses) return
    this.#paused = undefined
    this.#resize(-PAUSED_STREAM_BYTES)
    if (stream.readStatus === 'paused') stream.resume()
  }

  /** Never rejects. */
  async #answer(): Promise<void> {
    if (this.#isAnswering) return
    this.#isAnswering = true
    clearTimeout(this.#closer)
    for (let failures = 0; this.#wantlist.size > 0 && this.#isOpen; ) {
      try {
        await this.#serving.inTurn(() => this.#respond())
        failures = 0
      } catch (error) {
        const isStalled = (error as Error).name === 'TimeoutError'
        if (isStalled || ++failures === SEND_ATTEMPTS) this.disconnect(error as Error)
      }
      this.#resize(0)
      // At half, so that a paused stream is not resumed for each response.
      if (this.#wantlist.size < FULL_WANTLIST / 2) this.#makeRoom()
    }
    this.#isAnswering = false
    this.#closer = setTimeout(() => this.#sender.close(), LINGER_MS).unref()
    this.#makeRoom()
    this.#reviveLater()
  }

  /** Ends only when the peer has taken the response, so no block is read before it can be sent. */
  async #respond(): Promise<void> {
    const fullBytes =
      FULL_RESPONSE_BYTES[this.#quicklyTakenBytes < FAST_PEER.bytes ? 'usual' : 'fast']
    const answers = await takeAnswers(this.#wantlist, this.#serving.source, this.#peer, fullBytes)
    if (answers.size === 0) return
    const startedAtMs = performance.now()
    try {
      const response = encodeResponse([...answers.values()])
      this.#quicklyTakenBytes += response.length
      await this.#sender.send(response)
      if (performance.now() - startedAtMs > FAST_PEER.responseMs) this.#quicklyTakenBytes = 0
    } catch (error) {
      for (const want of answers.keys()) this.#wantlist.putBack(want)
      throw error
    }
    for (const answer of answers.values()) {
      if ('data' in answer) this.#serving.onSent(this.#peer, answer.data.length)
    }
  }

  #makeRoom(): void {
    this.#room = undefined
    this.#events.dispatchEvent(new Event('room'))
  }

  /** Some peers never repeat a want, and one may come while the folder is still being imported. */
  #reviveLater(): void {
    if (this.#reviver || !this.#wantlist.hasUnmet || !this.#isOpen) return
    this.#reviver = setTimeout(() => {
      this.#reviver = undefined
      this.revive()
    }, REVIVE_INTERVAL_MS).unref()
  }

  #resize(byStreamBytes: number): void {
    const before = this.bytes
    this.#streamBytes += byStreamBytes
    this.bytes = this.#streamBytes + this.#wantlist.bytes
    this.#serving.onResize(this.bytes - before)
  }
}

/** Takes as many wants as make one response, and returns those that have an answer, with it. */
async function takeAnswers(
  wantlist: Wantlist,
  source: BlockSource,
  peer: string,
  fullBytes: number,
): Promise<Map<Want, Answer>> {
  const answers = new Map<Want, Answer>()
  const dueAtMs = performance.now() + LONGEST_GATHERING_MS
  const read = (want: Want) => (want.wantsBytes ? source.read(want.id, peer) : undefined)
  let [taken, bytes] = [0, 0]
  while (wantlist.size > 0 && taken < MOST_WANTS_PER_RESPONSE && bytes < fullBytes) {
    const wants = takeWants(wantlist, source, fullBytes - bytes)
    const blocks = await Promise.all(wants.map(read))
    for (const [index, want] of wants.entries()) {
      const data = blocks[index]
      const isHeld = want.wantsBytes ? data !== undefined : source.has(want.id, peer)
      if (data) answers.set(want, { prefix: prefixOf(want.cid), data })
      else if (isHeld || want.sendDontHave)
        answers.set(want, { cid: want.cid.bytes, isLacking: !isHeld })
      if (!isHeld) wantlist.keepUnmet(want)
      bytes += (data ?? want.cid.bytes).length
    }
    taken += wants.length
    if (performance.now() >= dueAtMs) break
  }
  return answers
}

/** Only the last of them may reach past `roomBytes`. */
function takeWants(wantlist: Wantlist, source: BlockSource, roomBytes: number): Want[] {
  const wants: Want[] = []
  while (wantlist.size > 0 && wants.length < READS_AT_ONCE && roomBytes > 0) {
    const want = wantlist.take() as Want
    wants.push(want)
    roomBytes -= source.sizeOf?.(want.id) ?? Infinity
  }
  return wants
}

/** All of a CID but its digest, which the receiver works out from the block. */
function prefixOf(cid: CID): Uint8Array {
  return cid.version === 0 ? CID_V0_PREFIX : cid.bytes.slice(0, -cid.multihash.size)
}
