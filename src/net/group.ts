import { createHmac, randomBytes, timingSafeEqual } from 'node:crypto'
import {
  type ConnectionEncrypter,
  type MultiaddrConnection,
  type PeerId,
  type SecureConnectionOptions,
  type SecuredConnection,
  TypedEventEmitter,
  type TypedEventTarget,
  type Upgrader,
} from '@libp2p/interface'
import { byteStream } from '@libp2p/utils'
import { CODE_P2P, type Multiaddr } from '@multiformats/multiaddr'
import { parseSecret } from './addresses.js'
import { type NodeComponents, needsSocket, sibling, socketOf, withEncrypters } from './internals.js'

/** Noise, and then each side's proof. It takes the place of `/noise`, so a stranger gets no further. */
export const GROUP_PROTOCOL = '/softstate/group/1.0.0'
/** The same after TLS, which the commands prefer. */
const GROUP_TLS_PROTOCOL = '/softstate/group-tls/1.0.0'
const TAG = 'softstate/group'
const NONCE_BYTES = 32
const PROOF_BYTES = 32
/** libp2p passes on only the message of an encrypter's error. */
const NO_COMMON_PROTOCOL = 'Protocol selection failed'

const REFUSALS = {
  missing: 'it admits only its group, and no secret was given',
  wrong: 'its group has another secret, so the one that was given is wrong or outdated',
  needless: 'it is open, and a node that has a secret talks only to its group',
}

/** The two ends of a connection are not in one group. */
export class NotAMemberError extends Error {
  override readonly name = 'NotAMemberError'
}

export interface GroupEvents {
  /** A peer dialled in from this address, and did not prove that it has the secret. */
  stranger: CustomEvent<Multiaddr>
  /** A dial to this address met a peer that is not in the node's group. */
  refused: CustomEvent<{ address: Multiaddr; error: NotAMemberError }>
}

export interface Group extends TypedEventTarget<GroupEvents> {
  readonly isClosed: boolean
}

/**
 * Makes a node a member of a closed group. It then has no connection, in or out, but with peers
 * that prove that they have the secret. The node needs Noise.
 *
 * @param secret The secret, or an address that ends in it.
 * @example
 * const node = await createLibp2p({ ...options, services: { group: closedGroup(hubAddress) } })
 * @throws An error named `InvalidOptionsError` if that is no secret.
 */
export function closedGroup(secret: string): (components: NodeComponents) => Group {
  return groupGate(parseSecret(secret))
}

/**
 * The commands' service. Without a secret it only names the cause when a closed peer is dialled.
 *
 * @param openPeers Ids of peers that are dialled with no proof. They cannot dial in.
 */
export function groupGate(
  secret: string | undefined,
  openPeers: readonly string[] = [],
): (components: NodeComponents) => Group {
  return (components) => new GroupGate(components, secret, openPeers)
}

/** For a sibling service, once all of them are made. */
export function isInClosedGroup(components: object): boolean {
  return sibling<Group>(components, TAG)?.isClosed === true
}

/** It works on the upgrader, which every connection passes before any protocol runs on it. */
class GroupGate extends TypedEventEmitter<GroupEvents> implements Group {
  readonly [Symbol.toStringTag] = TAG
  readonly isClosed: boolean

  constructor(
    { upgrader, peerId }: NodeComponents,
    secret: string | undefined,
    openPeers: readonly string[],
  ) {
    super()
    this.isClosed = secret !== undefined
    const encrypters = upgrader.getConnectionEncrypters()
    const open = withEncrypters(upgrader, new Map(encrypters))
    const { upgradeInbound, upgradeOutbound } = upgrader
    if (secret !== undefined) {
      const noise = encrypters.get('/noise')
      if (noise === undefined) throw new TypeError('closedGroup needs the Noise encrypter')
      const tls = [...encrypters.values()].find(needsSocket)
      encrypters.clear()
      for (const [protocol, inner] of [
        [GROUP_TLS_PROTOCOL, tls],
        [GROUP_PROTOCOL, noise],
      ] as const) {
        if (inner) encrypters.set(protocol, withProofs(inner, protocol, peerId, secret))
      }
    }

    upgrader.upgradeOutbound = async (connection, options) => {
      const peer = connection.remoteAddr.getComponents().findLast(({ code }) => code === CODE_P2P)
      const isOpenPeer = openPeers.includes(peer?.value as string)
      this.#requireHandshake(options)
      return upgradeOutbound
        .call(isOpenPeer ? open : upgrader, connection, options as never)
        .catch((error) => {
          throw this.#explain(error, connection, this.isClosed && !isOpenPeer)
        })
    }
    upgrader.upgradeInbound = async (connection, options) => {
      this.#requireHandshake(options)
      return upgradeInbound.call(upgrader, connection, options as never).catch((error) => {
        // A check of the port says nothing, and is no peer.
        const hasSpoken = socketOf(connection)?.bytesRead !== 0
        if (this.isClosed && hasSpoken && error.name === 'EncryptionFailedError') {
          this.safeDispatchEvent('stranger', { detail: connection.remoteAddr })
        }
        throw error
      })
    }
  }

  /** WebRTC and QUIC bring their own encryption, and would pass by the proofs. */
  #requireHandshake(options: Parameters<Upgrader['upgradeInbound']>[1] | object): void {
    if (!this.isClosed || !('skipEncryption' in options && options.skipEncryption)) return
    throw new NotAMemberError("This transport has no place for the proof of a group's secret")
  }

  #explain(cause: Error, { remoteAddr }: MultiaddrConnection, hasProof: boolean): Error {
    const isWrong = cause.message === REFUSALS.wrong
    if (!isWrong && !cause.message?.startsWith(NO_COMMON_PROTOCOL)) return cause
    const refusal = isWrong ? 'wrong' : hasProof ? 'needless' : 'missing'
    const error = new NotAMemberError(REFUSALS[refusal], { cause })
    this.safeDispatchEvent('refused', { detail: { address: remoteAddr, error } })
    return error
  }
}

/**
 * After `inner` has authenticated both peer ids, the dialler sends a nonce, the listener a nonce and
 * its proof, and the dialler its proof. A proof is an HMAC of its role, both ids and both nonces,
 * so it is good for no other connection, and cannot be reflected. No byte is encrypted twice.
 */
function withProofs(
  inner: ConnectionEncrypter,
  protocol: string,
  self: PeerId,
  secret: string,
): ConnectionEncrypter {
  async function prove(
    secured: SecuredConnection,
    isDialler: boolean,
    { signal }: SecureConnectionOptions = {},
  ): Promise<SecuredConnection> {
    const stream = byteStream(secured.connection)
    const read = async (bytes: number): Promise<Uint8Array> =>
      (await stream.read({ bytes, signal })).slice()
    const own = randomBytes(NONCE_BYTES)
    await stream.write(own, { signal })
    const theirs = await read(NONCE_BYTES)
    const proofBy = (dialler: boolean): Uint8Array => {
      const ids = isDialler ? [self, secured.remotePeer] : [secured.remotePeer, self]
      const label = [protocol, dialler ? 'dialler' : 'listener', ...ids, ''].join('\n')
      const nonces = Buffer.concat(isDialler ? [own, theirs] : [theirs, own])
      return createHmac('sha256', secret).update(label).update(nonces).digest()
    }
    // The listener goes first, so that the dialler can tell its user what is wrong.
    if (!isDialler) await stream.write(proofBy(false), { signal })
    if (!timingSafeEqual(await read(PROOF_BYTES), proofBy(!isDialler))) {
      throw new NotAMemberError(REFUSALS.wrong)
    }
    if (isDialler) await stream.write(proofBy(true), { signal })
    return { ...secured, connection: stream.unwrap() }
  }
  return {
    protocol,
    ...(needsSocket(inner) && { needsSocket: true }),
    secureOutbound: async (connection, options) =>
      prove(await inner.secureOutbound(connection, options), true, options),
    secureInbound: async (connection, options) =>
      prove(await inner.secureInbound(connection, options), false, options),
  }
}
