// A parser leaves what it made of a body, and a validator may add the time or a new id to that. So the
// bytes of a request that has a key are noted as they enter its stream, before any middleware has run.

/** The members that are used of a request's stream. */
export interface IncomingStream {
  readonly headers: Record<string, string | string[] | undefined>
  readonly readableDidRead: boolean
  readonly readableLength: number
  push(chunk: unknown, encoding?: string): boolean
}

/** Resolves at the body's end, or with nothing as soon as it is too long for every route. */
export type SentBody = () => Promise<Uint8Array | undefined>

const bodies = new WeakMap<object, SentBody>()
/** The highest limit of any route. */
let mostBytes: number | undefined

/** From now on, notes the bodies of up to `maxBytes` that Node's HTTP/1 servers receive. */
export function noteBodies(maxBytes: number): void {
  if (mostBytes === undefined) {
    const { subscribe } = process.getBuiltinModule('node:diagnostics_channel')
    subscribe('http.server.request.start', (start) =>
      note((start as { request: IncomingStream }).request),
    )
  }
  mostBytes = Math.max(mostBytes ?? 0, maxBytes)
}

/** For a request of HTTP/2 or an injected one, whose stream gets no bytes until it is read. */
export function noteUnreadBody(stream: IncomingStream): void {
  if (stream instanceof process.getBuiltinModule('node:http').IncomingMessage) return
  if (!stream.readableDidRead && stream.readableLength === 0) note(stream)
}

export function sentBodyOf(stream: object): SentBody | undefined {
  return bodies.get(stream)
}

function note(stream: IncomingStream): void {
  if (stream.headers['idempotency-key'] === undefined || bodies.has(stream)) return
  const chunks: Uint8Array[] = []
  let length = 0
  let settle: (isWhole: boolean) => void
  const ended = new Promise<boolean>((resolve) => (settle = resolve))
  bodies.set(stream, async () => ((await ended) ? Buffer.concat(chunks) : undefined))
  const { push } = stream
  stream.push = (chunk, encoding) => {
    if (chunk === null) settle(true)
    else {
      const bytes = chunk instanceof Uint8Array ? chunk : Buffer.from(`${chunk ?? ''}`)
      length += bytes.length
      if (length <= (mostBytes as number)) chunks.push(bytes)
      else {
        chunks.length = 0
        settle(false)
      }
    }
    return push.call(stream, chunk, encoding)
  }
}
