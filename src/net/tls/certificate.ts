// https://github.com/libp2p/specs/blob/master/tls/tls.md: a certificate is signed by a key of its
// own, and an extension holds the peer's key with its signature of that one.
import { generateKeyPairSync, randomBytes, sign, X509Certificate } from 'node:crypto'
import { publicKeyFromProtobuf, publicKeyToProtobuf } from '@libp2p/crypto/keys'
import type { PeerId, PrivateKey } from '@libp2p/interface'
import { peerIdFromPublicKey } from '@libp2p/peer-id'
import { childrenOf, contentOf, decodeElements, encodeElement, TAGS } from './der.js'

const SIGNED_PREFIX = Buffer.from('libp2p-tls-handshake:')
/** 1.3.6.1.4.1.53594.1.1 */
const PEER_KEY_EXTENSION = Buffer.from('2b0601040183a25a0101', 'hex')
/** 1.2.840.10045.4.3.2 */
const ECDSA_WITH_SHA_256 = Buffer.from('2a8648ce3d040302', 'hex')
/** 2.5.4.3 */
const COMMON_NAME = Buffer.from('550403', 'hex')
/** Of the signed fields, after the version, serial number, algorithm, issuer, dates and subject. */
const KEY_FIELD = 6

const sequence = (...parts: Uint8Array[]): Buffer => encodeElement(TAGS.sequence, ...parts)

/** A new key and its certificate, in PEM. It is valid whatever the peer's clock says. */
export async function certificateFor(identity: PrivateKey): Promise<{ key: string; cert: string }> {
  const { publicKey, privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' })
  const keyInfo = publicKey.export({ type: 'spki', format: 'der' })
  const signedKey = sequence(
    encodeElement(TAGS.bytes, publicKeyToProtobuf(identity.publicKey)),
    encodeElement(TAGS.bytes, await identity.sign(Buffer.concat([SIGNED_PREFIX, keyInfo]))),
  )
  const extension = sequence(
    encodeElement(TAGS.id, PEER_KEY_EXTENSION),
    encodeElement(TAGS.bytes, signedKey),
  )
  const algorithm = sequence(encodeElement(TAGS.id, ECDSA_WITH_SHA_256))
  const commonName = sequence(
    encodeElement(TAGS.id, COMMON_NAME),
    encodeElement(TAGS.text, Buffer.from('libp2p')),
  )
  const name = sequence(encodeElement(TAGS.set, commonName))
  const fields = sequence(
    encodeElement(TAGS.version, encodeElement(TAGS.integer, Buffer.of(2))),
    encodeElement(TAGS.integer, Buffer.of(1), randomBytes(7)),
    algorithm,
    name,
    sequence(
      encodeElement(TAGS.shortTime, Buffer.from('700101000000Z')),
      encodeElement(TAGS.longTime, Buffer.from('40960101000000Z')),
    ),
    name,
    keyInfo,
    encodeElement(TAGS.extensions, sequence(extension)),
  )
  const signature = encodeElement(TAGS.bits, Buffer.of(0), sign('sha256', fields, privateKey))
  return {
    key: privateKey.export({ type: 'pkcs8', format: 'pem' }) as string,
    cert: new X509Certificate(sequence(fields, algorithm, signature)).toString(),
  }
}

/**
 * The peer that vouches for the certificate's key.
 *
 * @throws If none does.
 */
export async function peerOf(certificate: X509Certificate | undefined): Promise<PeerId> {
  if (certificate === undefined) throw new Error('The peer sent no certificate')
  const refusal = (reason: string): Error => new Error(`The peer's certificate ${reason}`)
  if (certificate.issuerCertificate) throw refusal('is one of several')
  if (!certificate.verify(certificate.publicKey)) throw refusal('is not signed by its own key')
  if (Date.parse(certificate.validFrom) > Date.now())
    throw refusal(`is not valid until ${certificate.validFrom}: check the clocks of both machines`)
  if (Date.parse(certificate.validTo) < Date.now()) throw refusal('has expired')
  const fields = childrenOf(childrenOf(decodeElements(certificate.raw)[0])[0])
  let signedKey: Buffer | undefined
  for (const extension of childrenOf(childrenOf(fields.at(-1), TAGS.extensions)[0])) {
    const [id, ...rest] = childrenOf(extension)
    const isCritical = rest[0]?.tag === TAGS.boolean && rest[0].content[0] !== 0
    if (contentOf(id, TAGS.id).equals(PEER_KEY_EXTENSION)) {
      signedKey = contentOf(rest.at(-1), TAGS.bytes)
    } else if (isCritical) throw refusal('has a critical extension that is unknown')
  }
  if (signedKey === undefined) throw refusal('names no peer')
  const [key, signature] = childrenOf(decodeElements(signedKey)[0])
  const publicKey = publicKeyFromProtobuf(contentOf(key, TAGS.bytes))
  const signed = Buffer.concat([SIGNED_PREFIX, fields[KEY_FIELD].whole])
  if (!(await publicKey.verify(signed, contentOf(signature, TAGS.bytes)))) {
    throw refusal('is not signed by the peer that it names')
  }
  return peerIdFromPublicKey(publicKey)
}
