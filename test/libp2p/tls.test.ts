import { randomBytes, X509Certificate } from 'node:crypto'
import { once } from 'node:events'
import { connect } from 'node:net'
import { setImmediate as nextTurn } from 'node:timers/promises'
import * as tls from 'node:tls'
import { generateKeyPair } from '@libp2p/crypto/keys'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { yamux } from '@libp2p/yamux'
import fc from 'fast-check'
import { createLibp2p } from 'libp2p'
import { Uint8ArrayList } from 'uint8arraylist'
import { expect, onTestFinished, test, vi } from 'vitest'
import { closedGroup } from '../../src/net/group.js'
import { baseNodeOptions } from '../../src/net/node/base-options.js'
import { certificateFor, peerOf } from '../../src/net/tls/certificate.js'
import { decodeElements, encodeElement } from '../../src/net/tls/der.js'
import { tlsOnSockets } from '../../src/net/tls/encrypter.js'
import { OTHER_SECRET, SECRET } from '../group/support.js'

const TLS = { tls: tlsOnSockets }
const FUZZ = { seed: 53594, numRuns: 200 }

async function nodeWith(services, options = {}) {
  const addresses = { listen: ['/ip4/127.0.0.1/tcp/0'] }
  const node = await createLibp2p({ ...baseNodeOptions(), addresses, services, ...options })
  onTestFinished(() => node.stop())
  return node
}

/** A socket that has chosen TLS. */
async function bareSocket(node) {
  const port = Number(`${node.getMultiaddrs()[0]}`.split('/')[4])
  const socket = connect(port, '127.0.0.1')
  onTestFinished(() => void socket.destroy())
  socket.write('\x13/multistream/1.0.0\n\x0b/tls/1.0.0\n')
  for (let heard = ''; !heard.includes('/tls/'); ) heard += (await once(socket, 'data'))[0]
  return socket
}

/** A bare TLS client that shows `credentials`. */
async function bareClient(node, credentials) {
  const socket = await bareSocket(node)
  const options = { socket, rejectUnauthorized: false, ALPNProtocols: ['/yamux/1.0.0'] }
  const secure = tls.connect({ ...options, ...credentials }).on('error', () => {})
  return { socket, closed: new Promise((resolve) => secure.resume().on('close', resolve)) }
}

test.each([
  ['/tls/1.0.0', TLS, TLS],
  ['/noise', TLS, {}],
  ['/noise', {}, TLS],
  ['/softstate/group-tls/1.0.0', ...Array(2).fill({ ...TLS, group: closedGroup(SECRET) })],
  [
    '/softstate/group/1.0.0',
    { ...TLS, group: closedGroup(SECRET) },
    { group: closedGroup(SECRET) },
  ],
])('%s carries all that was sent before the connection closes', async (encryption, ...services) => {
  const [dialler, listener] = await Promise.all(services.map((each) => nodeWith(each)))
  const received = []
  await listener.handle('/sink', async (stream) => {
    for await (const piece of stream) received.push(piece.subarray())
  })
  const connection = await dialler.dial(listener.getMultiaddrs())
  expect(connection).toMatchObject({ encryption, multiplexer: '/yamux/1.0.0' })
  const stream = await connection.newStream('/sink')
  expect(listener.getPeers().map(String)).toEqual([`${dialler.peerId}`])
  const message = randomBytes(2_000_000)
  stream.send(message)
  await expect.poll(() => Buffer.concat(received).length).toBe(message.length)
  stream.send(message.subarray(0, 100))
  await connection.close()
  await expect.poll(() => listener.getConnections()).toEqual([])
  expect(Buffer.concat(received).equals(Buffer.concat([message, message.subarray(0, 100)]))).toBe(
    true,
  )
})

test('long and short pieces of one write arrive in their order', async () => {
  const streamMuxers = [yamux({ streamOptions: { initialStreamWindowSize: 4_000_000 } })]
  const [dialler, listener] = await Promise.all([0, 1].map(() => nodeWith(TLS, { streamMuxers })))
  const received = []
  await listener.handle('/sink', async (stream) => {
    for await (const piece of stream) received.push(piece.subarray())
  })
  const stream = await dialler.dialProtocol(listener.getMultiaddrs(), '/sink')
  const pieces = [5, 600_000, 700_000, 3, 9, 600_000, 1].map((length) => randomBytes(length))
  const message = Buffer.concat(pieces)
  stream.send(Uint8ArrayList.fromUint8Arrays(pieces))
  await expect.poll(() => Buffer.concat(received).length).toBe(message.length)
  expect(Buffer.concat(received).equals(message)).toBe(true)
})

test('a connection that is aborted while it closes lets go of its socket', async () => {
  const [dialler, listener] = await Promise.all([TLS, TLS].map(nodeWith))
  const { maConn } = await dialler.dial(listener.getMultiaddrs())
  const errors = []
  maConn.socket.on('error', (error) => errors.push(error.message))
  const closed = new Promise((resolve) => maConn.socket.on('close', resolve))
  await nextTurn()
  const closing = maConn.sendClose()
  await new Promise(process.nextTick)
  maConn.abort(new Error('Given up'))
  expect(errors).toEqual([])
  await Promise.all([closing, closed])
})

test('a handshake that is aborted as its peer hangs up lets go of its socket', async () => {
  const node = await nodeWith(TLS)
  const upgrade = vi.spyOn(node.components.upgrader, 'upgradeInbound')
  const socket = (await bareSocket(node)).on('error', () => {})
  const [connection] = upgrade.mock.calls[0]
  // Only now has TLS the socket.
  await expect.poll(() => connection.socket.listenerCount('data')).toBe(0)
  const shutDown = tls.TLSSocket.prototype._final
  const abortInShutdown = vi.spyOn(tls.TLSSocket.prototype, '_final')
  onTestFinished(() => abortInShutdown.mockRestore())
  abortInShutdown.mockImplementation(function (done) {
    shutDown.call(this, done)
    if (this.remotePort === localPort)
      process.nextTick(() => connection.abort(new Error('Given up')))
  })
  const { localPort } = socket
  socket.end()
  await once(connection.socket, 'close')
  expect(connection.status).toBe('aborted')
})

test('TLS lets no stranger into a group', async () => {
  const member = await nodeWith({ ...TLS, group: closedGroup(SECRET) })
  const [open, other] = await Promise.all(
    [TLS, { ...TLS, group: closedGroup(OTHER_SECRET) }].map(nodeWith),
  )
  await expect(open.dial(member.getMultiaddrs())).rejects.toThrow('could not negotiate')
  await expect(other.dial(member.getMultiaddrs())).rejects.toThrow('another secret')
  await expect(member.dial(open.getMultiaddrs())).rejects.toThrow('it is open')
  await expect(member.dial(other.getMultiaddrs())).rejects.toThrow('another secret')
  expect(member.getConnections()).toEqual([])
})

test('a dial fails if another peer answers', async () => {
  const [dialler, listener, absent] = await Promise.all([TLS, TLS, {}].map(nodeWith))
  const address = listener
    .getMultiaddrs()[0]
    .decapsulateCode(421)
    .encapsulate(`/p2p/${absent.peerId}`)
  await expect(dialler.dial(address)).rejects.toThrow(`expected remote identity ${absent.peerId}`)
})

test('a client with no certificate, with two, or with one that its peer did not sign, is turned away', async () => {
  const node = await nodeWith(TLS)
  let connections = 0
  node.addEventListener('connection:open', () => connections++)
  const [named, signer] = [await generateKeyPair('Ed25519'), await generateKeyPair('Ed25519')]
  const sign = (bytes) => signer.sign(bytes)
  const forged = await certificateFor({ publicKey: named.publicKey, sign })
  const { key, cert } = await certificateFor(named)
  const chain = { key, cert: cert + forged.cert }
  for (const credentials of [{}, chain, forged]) await (await bareClient(node, credentials)).closed
  expect(connections).toBe(0)
})

test('a damaged record ends the connection', async () => {
  const node = await nodeWith(TLS)
  const { socket } = await bareClient(node, await certificateFor(await generateKeyPair('Ed25519')))
  await expect.poll(() => node.getConnections().length).toBe(1)
  socket.write(Buffer.concat([Buffer.from('1703030040', 'hex'), Buffer.alloc(0x40)]))
  await expect.poll(() => node.getConnections().length).toBe(0)
})

test.each(['Ed25519', 'secp256k1'])('a certificate names its %s peer', async (type) => {
  const key = await generateKeyPair(type)
  const peer = await peerOf(new X509Certificate((await certificateFor(key)).cert))
  expect(`${peer}`).toBe(`${peerIdFromPrivateKey(key)}`)
})

test.each([
  ['1969-12-31', 'is not valid until Jan  1 00:00:00 1970 GMT'],
  ['4096-01-02', 'has expired'],
])('on %s a certificate %s', async (today, reason) => {
  const { cert } = await certificateFor(await generateKeyPair('Ed25519'))
  const clock = vi.spyOn(Date, 'now').mockReturnValue(Date.parse(today))
  const checked = peerOf(new X509Certificate(cert))
  clock.mockRestore()
  await expect(checked).rejects.toThrow(reason)
})

test('a damaged certificate that is signed anew never names another peer', async () => {
  const key = await generateKeyPair('Ed25519')
  const { raw, validTo } = new X509Certificate((await certificateFor(key)).cert)
  const edits = fc.array(fc.tuple(fc.nat(raw.length - 1), fc.nat(255)), {
    minLength: 1,
    maxLength: 4,
  })
  const namesNoOther = async (changes) => {
    const damaged = Buffer.from(raw)
    for (const [at, byte] of changes) damaged[at] = byte
    const outcome = await peerOf({ raw: damaged, validTo, verify: () => true }).catch(
      (error) => error,
    )
    if (!(outcome instanceof Error)) expect(`${outcome}`).toBe(`${peerIdFromPrivateKey(key)}`)
  }
  await fc.assert(fc.asyncProperty(edits, namesNoOther), FUZZ)
})

test('any bytes are cut into elements that add up to them, or are refused', () => {
  const element = fc.tuple(fc.nat(255), fc.uint8Array({ maxLength: 400, size: 'max' }))
  const cuts = (elements, tail) => {
    const whole = Buffer.concat(elements.map(([tag, content]) => encodeElement(tag, content)))
    const decoded = decodeElements(whole).map(({ tag, content }) => [tag, Uint8Array.from(content)])
    expect(decoded).toEqual(elements)
    const bytes = Buffer.concat([whole, tail])
    let pieces: Buffer[]
    try {
      pieces = decodeElements(bytes).map((each) => each.whole)
    } catch (error) {
      return void expect(error.message).toContain('malformed')
    }
    expect(Buffer.concat(pieces).equals(bytes)).toBe(true)
  }
  fc.assert(fc.property(fc.array(element, { maxLength: 3 }), fc.uint8Array(), cuts), FUZZ)
})
