import { gossipsub } from '@libp2p/gossipsub'
import { identify } from '@libp2p/identify'
import { createLibp2p } from 'libp2p'
import { onTestFinished, vi } from 'vitest'
import { baseNodeOptions } from '../../src/net/node/base-options.js'

export const until = (condition) => vi.waitUntil(condition, { timeout: 40_000, interval: 10 })

export const plainGossipsub = (options = {}) =>
  gossipsub({
    allowPublishToZeroTopicPeers: true,
    ...options,
    scoreParams: { IPColocationFactorWeight: 0, ...options.scoreParams },
  })

/** A real node on loopback, stopped when the running test ends. `pubsub: null` leaves it out. */
export async function startGossipNode({ privateKey, port = 0, pubsub = plainGossipsub() } = {}) {
  const node = await createLibp2p({
    ...baseNodeOptions(),
    privateKey,
    addresses: { listen: [`/ip4/127.0.0.1/tcp/${port}`] },
    services: { identify: identify(), ...(pubsub && { pubsub }) },
  })
  onTestFinished(() => node.stop())
  return node
}

export const addressOf = (node) => node.getMultiaddrs()[0]

/** Whether `node` would now send a message on `topic` straight to at least `count` peers. */
export function reaches(node, topic, count = 1) {
  const { pubsub } = node.services
  const ready = pubsub.getSubscribers(topic).filter((id) => pubsub.streamsOutbound.has(`${id}`))
  return ready.length >= count
}
