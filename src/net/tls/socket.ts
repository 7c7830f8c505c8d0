// A connection of @libp2p/tcp goes on as the same object once it is encrypted, so that the
// multiplexer sits right on it.
import { once } from 'node:events'
import type { Socket } from 'node:net'
import type { TLSSocket } from 'node:tls'
import type { MessageStream } from '@libp2p/interface'
import { Uint8ArrayList } from 'uint8arraylist'
import { type TcpConnection, writeThrough } from '../internals.js'

/** Copying less than this costs less than another write. */
const SHORTEST_LONE_WRITE_BYTES = 512 * 1024

/** The connection's socket, with the bytes that nobody has read yet put back. */
export function takeSocket(connection: MessageStream): Socket {
  const { socket, readBuffer, status } = connection as TcpConnection
  if (status !== 'open') throw new Error('The peer hung up during the handshake')
  socket.pause().removeAllListeners('data')
  if (readBuffer.length > 0) socket.unshift(readBuffer.slice())
  readBuffer.consume(readBuffer.length)
  // TLS shuts the socket down if the peer hangs up, and it must not be reset then: see `carryOver`.
  ;(connection as TcpConnection).sendReset = () => void socket.destroy()
  return socket
}

/** From now on the connection reads and writes through `secure`. */
export function carryOver(stream: MessageStream, secure: TLSSocket): void {
  const connection = stream as TcpConnection
  // A record holds 16 KiB. Those of one turn of the event loop pass the layers above together.
  let records: Uint8Array[] = []
  const deliver = (): void => {
    const data = Uint8ArrayList.fromUint8Arrays(records)
    records = []
    connection.onData(data)
  }
  secure.on('data', (record: Buffer) => {
    if (records.push(record) === 1) setImmediate(deliver)
  })
  secure.on('end', () => {
    deliver()
    connection.onTransportClosed()
  })
  secure.on('error', (error) => connection.abort(error))
  secure.on('drain', () => connection.safeDispatchEvent('drain'))
  writeThrough(connection, secure)
  writeLongPiecesAlone(secure)
  connection.sendPause = () => secure.pause()
  connection.sendResume = () => secure.resume()
  // A socket that is reset while it shuts down never closes, and Node then spins for ever at exit.
  // The connection guards against that by the plain socket's state, which no longer tells.
  const reset = Object.getPrototypeOf(connection).sendReset.bind(connection)
  connection.sendReset = (error) => (secure.writableEnded ? void secure.destroy() : reset(error))
  connection.sendClose = async (options) => {
    if (secure.destroyed) return
    secure.destroySoon()
    await once(secure, 'close', { signal: options?.signal })
  }
}

/** Node copies the pieces of a gathered write into one before it encrypts them, but not a lone piece. */
function writeLongPiecesAlone(secure: TLSSocket): void {
  const writeGathered = (secure._writev as NonNullable<TLSSocket['_writev']>).bind(secure)
  secure._writev = function write(pieces, done) {
    const long = pieces.findIndex(({ chunk }) => chunk.length >= SHORTEST_LONE_WRITE_BYTES)
    if (long === -1 || pieces.length === 1) return writeGathered(pieces, done)
    const count = Math.max(long, 1)
    writeGathered(pieces.slice(0, count), (error) =>
      error ? done(error) : write(pieces.slice(count), done),
    )
  }
}
