import { join } from 'node:path'
import type { GossipSub, SubscriptionChangeData } from '@libp2p/gossipsub'
import type { PeerId } from '@libp2p/interface'
import type { CID } from 'multiformats/cid'
import { loadAnnouncement, saveAnnouncement } from '../names/version-file.js'
import { type Announcement, encodeAnnouncement } from './announcement.js'
import { rootTopic } from './topic.js'

const REPEAT_MIN_MS = 45_000
export const REPEAT_MAX_MS = 75_000
/** Followers that join within this time share one announcement, which bounds the rate. */
const GREETING_DELAY_MS = 500
/** A follower's subscription can arrive before the stream towards it is open. */
const GREETING_ATTEMPTS = 5

interface RootPublisherInit {
  pubsub: GossipSub
  peerId: PeerId
  stateDir: string
  /** A repeat or a greeting failed. The next repeat tries again. */
  onFault(error: unknown): void
  /** A new announcement is on disk. */
  onSaved?(announcement: Announcement): void
  random?: () => number
}

/** Tells followers a folder's root: on each change, when one joins, and about once a minute. */
export class RootPublisher {
  readonly #pubsub: GossipSub
  readonly #topic: string
  readonly #path: string
  readonly #random: () => number
  readonly #onFault: (error: unknown) => void
  readonly #onSaved: RootPublisherInit['onSaved']
  #saved: Announcement | undefined
  /** The highest number that this identity is known to have used elsewhere. */
  #highestSeen = 0
  #isSavedInThisRun = false
  #root: string | undefined
  #lastSend: Promise<unknown> = Promise.resolve()
  #repeatTimer: NodeJS.Timeout | undefined
  #greetingTimer: NodeJS.Timeout | undefined
  #isStopped = false

  static async open(init: RootPublisherInit): Promise<RootPublisher> {
    const path = join(init.stateDir, 'root-version.json')
    return new RootPublisher(init, path, await loadAnnouncement(path))
  }

  private constructor(init: RootPublisherInit, path: string, saved: Announcement | undefined) {
    this.#pubsub = init.pubsub
    this.#topic = rootTopic(init.peerId)
    this.#random = init.random ?? Math.random
    this.#onFault = init.onFault
    this.#onSaved = init.onSaved
    this.#path = path
    this.#saved = saved
    this.#pubsub.addEventListener('subscription-change', this.#onSubscriptionChange)
  }

  /** Rejects if a new version cannot be saved. The next repeat then tries again. */
  async publish(root: CID): Promise<void> {
    this.#root = root.toString()
    await this.#send()
  }

  /** Publishes the root again, above a number that an earlier run drew from a clock that was ahead. */
  async outrank(stamp: number): Promise<void> {
    this.#highestSeen = Math.max(this.#highestSeen, stamp)
    await this.#send()
  }

  status(): { version: number | undefined; followers: number } {
    return {
      version: this.#saved?.version,
      followers: this.#pubsub.getSubscribers(this.#topic).length,
    }
  }

  async stop(): Promise<void> {
    this.#isStopped = true
    this.#pubsub.removeEventListener('subscription-change', this.#onSubscriptionChange)
    clearTimeout(this.#repeatTimer)
    clearTimeout(this.#greetingTimer)
    await this.#lastSend
  }

  readonly #onSubscriptionChange = ({ detail }: CustomEvent<SubscriptionChangeData>): void => {
    if (detail.subscriptions.some(({ topic, subscribe }) => subscribe && topic === this.#topic)) {
      this.#greet(GREETING_ATTEMPTS)
    }
  }

  #greet(attempts: number): void {
    if (this.#isStopped || attempts === 0) return
    this.#greetingTimer ??= setTimeout(async () => {
      this.#greetingTimer = undefined
      const missed = await this.#send().catch(this.#onFault)
      if (missed) this.#greet(attempts - 1)
    }, GREETING_DELAY_MS)
  }

  /** Resolves with whether a follower was missed. Sends take turns, so versions leave in order. */
  #send(): Promise<boolean> {
    const root = this.#root
    if (this.#isStopped || root === undefined) return Promise.resolve(false)
    clearTimeout(this.#repeatTimer)
    const repeatInMs = REPEAT_MIN_MS + this.#random() * (REPEAT_MAX_MS - REPEAT_MIN_MS)
    this.#repeatTimer = setTimeout(() => this.#send().catch(this.#onFault), repeatInMs)

    const send = this.#lastSend.then(async () => {
      const data = encodeAnnouncement(await this.#announcementOf(root))
      const { recipients } = await this.#pubsub.publish(this.#topic, data)
      return recipients.length < this.status().followers
    })
    this.#lastSend = send.catch(() => {})
    return send
  }

  async #announcementOf(root: string): Promise<Announcement> {
    const saved = this.#saved
    const last = saved?.renewed ?? saved?.version ?? 0
    if (saved?.root === root && this.#isSavedInThisRun && last > this.#highestSeen) return saved
    // The saved version outlasts a clock that steps back, and the clock a file that is lost or old.
    const stamp = Math.max(last + 1, this.#highestSeen + 1, Date.now())
    const next = saved?.root === root ? { ...saved, renewed: stamp } : { version: stamp, root }
    // Saved before it is sent, so that no kill can give one version two roots.
    await saveAnnouncement(this.#path, next)
    this.#saved = next
    this.#isSavedInThisRun = true
    this.#onSaved?.(next)
    return next
  }
}
