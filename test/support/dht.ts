import { lpStream } from '@libp2p/utils'
import { CID } from 'multiformats/cid'
import { create } from 'multiformats/hashes/digest'
import { expect, onTestFinished } from 'vitest'
import { sweepingDHT } from '../../src/net/index.js'
import { createTestnet } from '../../src/net/testnet/index.js'

export async function startTestnet(size) {
  const testnet = await createTestnet({ size })
  onTestFinished(() => testnet.stop())
  return testnet
}

export const forever = () => new Promise(() => {})

export const recordsOf = (cids) =>
  cids.map((cid) => ({ hash: cid.multihash.bytes, coverage: Uint8Array.of(1) }))

/** A CID with another hash function's code, which js servers refuse. */
export const withHashCode = (code, cid) => CID.createV1(0x55, create(code, cid.multihash.digest))

/** Whether a js server has stored the provider's record. */
export async function stores(server, cid, provider) {
  const providers = await server.services.dht.providers.getProviders(cid)
  return providers.some((id) => id.equals(provider.peerId))
}

export async function countStored(server, cids, provider) {
  const answers = await Promise.all(cids.map((cid) => stores(server, cid, provider)))
  return answers.filter(Boolean).length
}

/** Puts `handle(message, honestly)` in the way of a js server. If it throws, the stream is reset. */
export function intercept(server, handle) {
  const { rpc } = server.services.dht
  const original = rpc.handleMessage.bind(rpc)
  rpc.handleMessage = async (peer, message) => handle(message, () => original(peer, message))
}

/** Counts the messages of each type that the servers get from now on. */
export function countMessages(servers) {
  const counts = { ADD_PROVIDER: 0, GET_PROVIDERS: 0, FIND_NODE: 0 }
  for (const server of servers) {
    intercept(server, (message, honestly) => {
      counts[message.type]++
      return honestly()
    })
  }
  return counts
}

/** Makes a server answer each new DHT stream by calling `reply(stream)` after the first message. */
export async function replyWithBytes(server, protocol, reply) {
  const handler = async (stream) => {
    await lpStream(stream).read()
    reply(stream)
  }
  await server.handle(protocol, handler, { force: true })
}

export function startSweeper(testnet, init = {}, options = {}) {
  const dht = sweepingDHT({ ...testnet.dhtInit, ...init })
  return testnet.createNode({ ...options, services: { dht } })
}

/** Waits until the snapshot is read, and every receiver has answered for all that is due. */
export async function settled(node) {
  await expect
    .poll(() => node.services.dht.sweep.status(), { timeout: 30_000, interval: 10 })
    .toMatchObject({ seeding: false, inFlight: 0, overdue: 0 })
}

export const eventually = (read) => expect.poll(read, { timeout: 20_000, interval: 20 })
