import {
  type GossipSub,
  type GossipSubComponents,
  gossipsub,
  type Message,
  TopicValidatorResult,
} from '@libp2p/gossipsub'
import type { PeerId } from '@libp2p/interface'
import { type Announcement, decodeAnnouncement } from './announcement.js'

const MAX_FRAME_BYTES = 64 * 1024
/** Each message costs a signature check, and honest peers send them one at a time. */
const MAX_MESSAGES_IN_FRAME = 16

export function rootTopic(publisher: PeerId): string {
  return `/softstate/root/1/${publisher}`
}

/** Undefined unless `publisher` signed the message. Gossipsub has verified the signature. */
export function readAnnouncement(message: Message, publisher: PeerId): Announcement | undefined {
  if (message.type !== 'signed' || !message.from.equals(publisher)) return undefined
  return decodeAnnouncement(message.data)
}

/** Gossipsub that carries one peer's announcements, and neither delivers nor relays anything else. */
export function rootFeedService(publisher: PeerId): (components: GossipSubComponents) => GossipSub {
  const topic = rootTopic(publisher)
  const author = Buffer.from(publisher.toMultihash().bytes)
  const create = gossipsub({
    globalSignaturePolicy: 'StrictSign',
    allowedTopics: [topic],
    allowPublishToZeroTopicPeers: true,
    // Followers often share an address: loopback, or one office.
    scoreParams: { IPColocationFactorWeight: 0 },
    // This runs first. A validator comes too late for a stranger's flood: by then each message has
    // cost a signature check, which some key types queue without bound, and a seen-cache entry.
    fastMsgIdFn({ from, signature }) {
      if (from === undefined || signature === undefined || !author.equals(from)) {
        throw new Error('not from the publisher')
      }
      return Buffer.from(signature).toString('base64')
    },
    // In order of arrival, so that a version is not overtaken and then dropped as late.
    awaitRpcHandler: true,
    awaitRpcMessageHandler: true,
    maxInboundStreams: 4,
    maxInboundDataLength: MAX_FRAME_BYTES,
    maxOutboundBufferSize: MAX_FRAME_BYTES,
    decodeRpcLimits: {
      maxMessages: MAX_MESSAGES_IN_FRAME,
      // A relay names all its topics in one frame.
      maxSubscriptions: 1024,
      maxControlMessages: 256,
      maxIhaveMessageIDs: 256,
      maxIwantMessageIDs: 256,
      maxIdontwantMessageIDs: 256,
      maxPeerInfos: 16,
    },
  })
  return (components) => {
    const pubsub = create(components)
    pubsub.topicValidators.set(topic, (_relay, message) =>
      readAnnouncement(message, publisher) === undefined
        ? TopicValidatorResult.Reject
        : TopicValidatorResult.Accept,
    )
    return pubsub
  }
}
