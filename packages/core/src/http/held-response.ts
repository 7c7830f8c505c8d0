import { MAX_RESPONSE_BYTES } from './route.js'
import { shadow } from './shadow.js'

type Listener = (...args: unknown[]) => void
export type NodeHeaders = Record<string, string | number | readonly string[] | undefined>

/** The members that the adapters use of Node's `ServerResponse`, or of its twin for HTTP/2. */
export interface NodeResponse {
  statusCode: number
  readonly headersSent: boolean
  readonly destroyed: boolean
  getHeaders(): NodeHeaders
  write(chunk: Uint8Array): unknown
  setHeader(name: string, value: string | number | readonly string[]): unknown
  removeHeader(name: string): unknown
  writeHead(status: number): unknown
  end(body: Uint8Array): unknown
  emit(event: string, ...args: unknown[]): boolean
  // biome-ignore lint/complexity/noBannedTypes: as Node's types have it
  rawListeners(event: string): Function[]
  removeListener(event: string, listener: Listener): unknown
}

export interface WrittenResponse {
  status: number
  headers: NodeHeaders
  body: Uint8Array
  /** If not, the handler is still writing. */
  isWhole: boolean
}

const ENDINGS = ['finish', 'close']

/**
 * Collects what is written to a response, and lets none of it out. To the handler the response
 * looks like one whose client reads at once and never hangs up. Wrappers that earlier middleware
 * put on it, such as compression, lie beneath the hold, and see only what is sent in the end.
 */
export class HeldResponse {
  /** Resolves at the end, or once too much is held. Rejects if the response is destroyed. */
  readonly written: Promise<WrittenResponse>
  readonly #response: NodeResponse
  readonly #streamFromBytes: number
  readonly #earlierListeners: Set<unknown>
  readonly #unshadow: () => void
  readonly #chunks: Uint8Array[] = []
  #resolve!: (written: WrittenResponse) => void
  #reject!: (error: unknown) => void
  #head: { status: number; headers: NodeHeaders } | undefined
  #statusMessage: string | undefined
  #size = 0
  #isReported = false
  #hasEnded = false
  #isAbandoned = false
  #isDestroyed: boolean

  /** `written` does not wait for the end of a body that has reached `streamFromBytes`. */
  constructor(response: NodeResponse, streamFromBytes: number) {
    this.#response = response
    this.#streamFromBytes = streamFromBytes
    this.#isDestroyed = response.destroyed
    this.#earlierListeners = new Set(ENDINGS.flatMap((event) => response.rawListeners(event)))
    this.written = new Promise((resolve, reject) => {
      this.#resolve = resolve
      this.#reject = reject
    })
    this.#unshadow = shadow(response, this.#members())
  }

  get hasStarted(): boolean {
    return this.#head !== undefined
  }

  /** Ends the hold, and sends what was written. What the handler writes later goes straight out. */
  send(): void {
    const response = this.#response
    this.#release()
    if (this.#head) response.statusCode = this.#head.status
    if (this.#statusMessage) Object.assign(response, { statusMessage: this.#statusMessage })
    const body = Buffer.concat(this.#chunks)
    // Node tells of no end once the client has hung up.
    if (this.#hasEnded && this.#isDestroyed) queueMicrotask(() => this.tellOfEnd())
    if (this.#hasEnded) response.end(body)
    else if (this.#isDestroyed) this.#tellHandler('close')
    else response.write(body)
  }

  /** Calls the handler's listeners now. Otherwise they hear of the real end, after the commit. */
  tellOfEnd(): void {
    for (const event of ENDINGS) this.#tellHandler(event)
  }

  /** Ends the hold once the streams that feed the response have stopped, and sends nothing. */
  async abandon(): Promise<void> {
    this.#isAbandoned = true
    // They would take the error's answer for the one that was undone.
    if (this.#hasEnded) this.#takeListeners('finish')
    this.#tellHandler('close')
    // A stream that is stopped may still end the response, a few ticks later.
    await new Promise((resolve) => setTimeout(resolve))
    this.#release()
  }

  #release(): void {
    this.#unshadow()
    if (this.#isDestroyed) Reflect.set(this.#response, 'destroyed', true)
  }

  #members(): object {
    const held = this
    const response = this.#response
    const emit = response.emit.bind(response)
    return {
      writeHead(status: number, ...rest: unknown[]) {
        held.#start(status, rest)
        return response
      },
      flushHeaders: () => void this.#write([]),
      writeEarlyHints: (_hints: unknown, callback?: () => void) => callback?.(),
      write: (...args: unknown[]) => this.#write(args),
      end(...args: unknown[]) {
        held.#end(args)
        return response
      },
      destroy(error?: unknown) {
        held.#reject(error ?? new Error('The response was destroyed before its end'))
        return response
      },
      emit(event: string, ...args: unknown[]) {
        if (event !== 'close') return emit(event, ...args)
        held.#isDestroyed = true
        for (const listener of response.rawListeners(event)) {
          if (held.#earlierListeners.has(listener)) listener.apply(response, args)
        }
        return true
      },
      get headersSent() {
        return held.hasStarted
      },
      get writableEnded() {
        return held.#hasEnded
      },
      get writableFinished() {
        return held.#hasEnded
      },
      closed: false,
      get destroyed() {
        return false
      },
      set destroyed(isDestroyed) {
        held.#isDestroyed = isDestroyed
      },
    }
  }

  #start(status: number, [first, second]: unknown[]): void {
    if (this.hasStarted || this.#isAbandoned) return
    if (!(status >= 200 && status <= 599)) throw new RangeError(`${status} is no final status`)
    const response = this.#response
    response.statusCode = status
    if (typeof first === 'string') this.#statusMessage = first
    setHeaders(response, (typeof first === 'string' ? second : (first ?? second)) ?? {})
    this.#head = { status, headers: response.getHeaders() }
  }

  /** Whether the response was still open. */
  #collect(args: unknown[]): boolean {
    const callback = args.find((each) => typeof each === 'function')
    if (callback) queueMicrotask(callback as () => void)
    if (this.#hasEnded || this.#isAbandoned) return false
    const bytes = copyOf(args[0], args[1])
    // Through the response, since the handler may have wrapped `writeHead`.
    if (!this.hasStarted) this.#response.writeHead(this.#response.statusCode)
    this.#chunks.push(bytes)
    this.#size += bytes.length
    return true
  }

  #report(): void {
    if (this.#isReported || this.#head === undefined) return
    this.#isReported = true
    this.#resolve({ ...this.#head, body: Buffer.concat(this.#chunks), isWhole: this.#hasEnded })
  }

  #write(args: unknown[]): boolean {
    if (!this.#collect(args)) return false
    if (this.#size >= this.#streamFromBytes) this.#report()
    // Sending this much fills the socket's buffer, so the real `drain` will wake the writer.
    return this.#size <= MAX_RESPONSE_BYTES
  }

  #end(args: unknown[]): void {
    if (!this.#collect(args)) return
    this.#hasEnded = true
    this.#report()
  }

  #tellHandler(event: string): void {
    for (const listener of this.#takeListeners(event)) listener.call(this.#response)
  }

  #takeListeners(event: string): Listener[] {
    const all = this.#response.rawListeners(event) as Listener[]
    const added = all.filter((listener) => !this.#earlierListeners.has(listener))
    for (const listener of added) this.#response.removeListener(event, listener)
    return added
  }
}

/** A copy, since a writer may reuse its buffer. */
function copyOf(chunk: unknown, encoding: unknown): Uint8Array {
  if (chunk === undefined || chunk === null || typeof chunk === 'function') return new Uint8Array()
  if (chunk instanceof Uint8Array) return new Uint8Array(chunk)
  if (typeof chunk !== 'string') throw new TypeError('A response takes only strings and bytes')
  return Buffer.from(chunk, typeof encoding === 'string' ? (encoding as BufferEncoding) : 'utf8')
}

/** Takes an object, a list of pairs, or a flat list of names and values, as `writeHead` does. */
export function setHeaders(response: NodeResponse, headers: object): void {
  const isFlat = Array.isArray(headers) && !Array.isArray(headers[0])
  const list = isFlat
    ? headers
    : (Array.isArray(headers) ? headers : Object.entries(headers)).flat()
  const byName = new Map<string, string | string[]>()
  for (let at = 0; at < list.length; at += 2) {
    const name = list[at].toLowerCase()
    const earlier = byName.get(name)
    byName.set(name, earlier === undefined ? list[at + 1] : [earlier, list[at + 1]].flat())
  }
  for (const [name, value] of byName) response.setHeader(name, value)
}
