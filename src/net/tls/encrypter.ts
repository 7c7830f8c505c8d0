import { constants } from 'node:crypto'
import type { Socket } from 'node:net'
import * as tls from 'node:tls'
import {
  type ConnectionEncrypter,
  type MessageStream,
  type SecureConnectionOptions,
  type SecuredConnection,
  UnexpectedPeerError,
} from '@libp2p/interface'
import { raceSignal } from 'race-signal'
import { type NodeComponents, needsSocket, socketOf, withEncrypters } from '../internals.js'
import { certificateFor, peerOf } from './certificate.js'
import { carryOver, takeSocket } from './socket.js'

const TLS_PROTOCOL = '/tls/1.0.0'
/** Offered after the multiplexers, for a peer that chooses one only after the handshake. */
const NO_MUXER = 'libp2p'
const SETTINGS = {
  minVersion: 'TLSv1.3',
  ciphers: 'TLS_AES_128_GCM_SHA256:TLS_CHACHA20_POLY1305_SHA256:TLS_AES_256_GCM_SHA384',
  secureOptions: constants.SSL_OP_NO_TICKET,
  // No authority signs these certificates, so none is loaded. `peerOf` checks them.
  rejectUnauthorized: false,
  ca: [],
} satisfies tls.TlsOptions

/**
 * A service that makes TLS the node's first choice on TCP. A relayed connection has no socket to
 * hand to OpenSSL, and keeps the other encrypters. List it before the group's service.
 */
export function tlsOnSockets(components: NodeComponents): object {
  const { upgrader } = components
  const encrypters = upgrader.getConnectionEncrypters()
  const others = [...encrypters]
  encrypters.clear()
  encrypters.set(TLS_PROTOCOL, new SocketTls(components))
  for (const [protocol, encrypter] of others) encrypters.set(protocol, encrypter)

  for (const method of ['upgradeInbound', 'upgradeOutbound'] as const) {
    const upgrade = upgrader[method]
    upgrader[method] = function (this: typeof upgrader, connection, options) {
      const usable = [...this.getConnectionEncrypters()].filter(
        ([, encrypter]) => socketOf(connection) !== undefined || !needsSocket(encrypter),
      )
      return Reflect.apply(upgrade, withEncrypters(this, new Map(usable)), [connection, options])
    }
  }
  return {}
}

/** libp2p's TLS handshake, run by OpenSSL on the socket itself, so no record passes through JavaScript. */
class SocketTls implements ConnectionEncrypter {
  readonly protocol = TLS_PROTOCOL
  readonly needsSocket = true
  readonly #components: NodeComponents
  /** Those who wait for the server, by the ends of their sockets. */
  readonly #accepting = new Map<string, (secure: tls.TLSSocket) => void>()
  #options: Promise<tls.TlsOptions & tls.ConnectionOptions> | undefined
  #context: tls.SecureContext | undefined
  #server: tls.Server | undefined

  constructor(components: NodeComponents) {
    this.#components = components
  }

  secureOutbound(connection: MessageStream, options?: SecureConnectionOptions) {
    return this.#secure(connection, options, (socket, settings, resolve, reject) => {
      this.#context ??= tls.createSecureContext(settings)
      const secure = tls.connect({ ...settings, secureContext: this.#context, socket })
      secure.once('secureConnect', () => resolve(secure)).on('error', reject)
    })
  }

  secureInbound(connection: MessageStream, options?: SecureConnectionOptions) {
    return this.#secure(connection, options, (socket, settings, resolve) => {
      // It listens on no port. Without a server, Node reports no error on an accepted socket.
      this.#server ??= tls.createServer({ ...settings, requestCert: true }, (secure) => {
        secure.on('error', () => secure.destroy())
        this.#accepting.get(endsOf(secure))?.(secure)
      })
      const ends = endsOf(socket)
      this.#accepting.set(ends, resolve)
      socket.once(
        'close',
        () => this.#accepting.get(ends) === resolve && this.#accepting.delete(ends),
      )
      this.#server.emit('connection', socket)
    })
  }

  /** The transport closes a failed socket. */
  async #secure(
    connection: MessageStream,
    { signal, remotePeer: expected }: SecureConnectionOptions = {},
    shakeHands: (
      socket: Socket,
      settings: tls.TlsOptions & tls.ConnectionOptions,
      resolve: (secure: tls.TLSSocket) => void,
      reject: (error: Error) => void,
    ) => void,
  ): Promise<SecuredConnection> {
    const { privateKey, upgrader } = this.#components
    const muxers = upgrader.getStreamMuxers()
    const ALPNProtocols = [...muxers.keys(), NO_MUXER]
    this.#options ??= certificateFor(privateKey).then((own) => ({
      ...SETTINGS,
      ...own,
      ALPNProtocols,
    }))
    const settings = await this.#options
    const handshake = new Promise<tls.TLSSocket>((resolve, reject) => {
      const socket = takeSocket(connection)
      socket.once('close', () => reject(new Error('The peer hung up during the handshake')))
      shakeHands(socket, settings, resolve, reject)
    })
    const secure = await raceSignal(handshake, signal)
    const certificate = secure.getPeerX509Certificate()
    carryOver(connection, secure)
    const remotePeer = await peerOf(certificate)
    // The upgrader would see it too, but only after a group's proofs.
    if (expected && !expected.equals(remotePeer)) {
      throw new UnexpectedPeerError(
        `The peer ${remotePeer} does not match expected remote identity ${expected}`,
      )
    }
    if (connection.status !== 'open') throw new Error('The peer hung up during the handshake')
    return { connection, remotePeer, streamMuxer: muxers.get(secure.alpnProtocol || NO_MUXER) }
  }
}

function endsOf({ localAddress, localPort, remoteAddress, remotePort }: Socket): string {
  return [localAddress, localPort, remoteAddress, remotePort].join(' ')
}
