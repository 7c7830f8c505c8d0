// A parser leaves what it made of a body, and a validator may add the time or a new id to that. So a
// request's bytes are noted as they enter its stream. That is before any middleware has run, which may
// yet give it a key, and a host such as AWS Lambda tells nobody of the request that it makes.

/** The members that are used of a request's stream. */
export interface IncomingStream {
  /** A client's response, which is of the same class, has none. */
  readonly method?: string | null
  readonly headers: Record<string, string | string[] | undefined>
  readonly readableDidRead: boolean
  readonly readableLength: number
  push(chunk: unknown, encoding?: string): boolean
}

const bodies = new WeakMap<object, SentBody>()
/** The highest limit of any route. */
let mostBytes = 0

export class SentBody {
  /** It has ended, or is too long for every route. */
  isSettled = false
  onSettled: (() => void) | undefined
  #chunks: Uint8Array[] | undefined = []
  #length = 0

  /** Undefined if it is too long. */
  get bytes(): Uint8Array | undefined {
    return this.#chunks && Buffer.concat(this.#chunks)
  }

  add(chunk: unknown, encoding: string | undefined, declaredLength: number): void {
    if (this.isSettled) return
    if (chunk !== null) {
      const bytes =
        chunk instanceof Uint8Array
          ? chunk
          : Buffer.from(`${chunk ?? ''}`, encoding as BufferEncoding)
      this.#length += bytes.length
      this.#chunks?.push(bytes)
      if (Math.max(this.#length, declaredLength) <= mostBytes) return
      this.#chunks = undefined
    }
    this.isSettled = true
    this.onSettled?.()
  }
}

/** From now on, notes the bodies of up to `maxBytes` of requests of Node's class for HTTP/1. */
export function noteBodies(maxBytes: number): void {
  if (mostBytes === 0) notePushes(incomingMessage().prototype)
  mostBytes = Math.max(mostBytes, maxBytes)
}

/** For a request of HTTP/2 or an injected one, whose stream gets no bytes until it is read. */
export function noteUnreadBody(stream: IncomingStream): void {
  if (!(stream instanceof incomingMessage() || Object.hasOwn(stream, 'push'))) notePushes(stream)
}

export function sentBodyOf(stream: object): SentBody | undefined {
  return bodies.get(stream)
}

function notePushes(target: Pick<IncomingStream, 'push'>): void {
  const { push } = target
  target.push = function (this: IncomingStream, chunk, encoding) {
    const isFirst = chunk && this.method && !this.readableDidRead && this.readableLength === 0
    if (isFirst && !bodies.has(this)) bodies.set(this, new SentBody())
    bodies.get(this)?.add(chunk, encoding, Number(this.headers['content-length']) || 0)
    return push.call(this, chunk, encoding)
  }
}

function incomingMessage() {
  return process.getBuiltinModule('node:http').IncomingMessage
}
