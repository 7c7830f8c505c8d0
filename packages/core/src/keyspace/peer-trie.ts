import { POSITION_BITS } from './keyspace.js'

export interface PlacedPeer {
  id: string
  position: number
  /** Others name it, but it does not answer. It shows how far a lookup saw, and gets no record. */
  isSilent?: boolean
}

/** What one lookup taught. Its leaves share it, so all of them can be aged at once. */
export interface Lesson {
  learnedAtMs: number
  expiresAtMs: number
}

/** An aligned span of the keyspace. */
interface Span {
  start: number
  width: number
}

/** A span all of whose peers are known. It has one at most, unless their positions are equal. */
interface Leaf {
  lesson: Lesson
  peers: readonly PlacedPeer[]
}

interface Fork {
  lesson: undefined
  low: Node
  high: Node
}

/** Undefined is a span about which nothing is known. */
type Node = Leaf | Fork | undefined

const NARROWEST = 2 ** -POSITION_BITS

function fork(low: Node, high: Node): Fork {
  return { lesson: undefined, low, high }
}

function build(peers: readonly PlacedPeer[], start: number, width: number, lesson: Lesson): Node {
  const inside = peers.filter(({ position }) => position >= start && position < start + width)
  if (inside.length <= 1 || width <= NARROWEST) return { lesson, peers: inside }
  const half = width / 2
  return fork(build(inside, start, half, lesson), build(inside, start + half, half, lesson))
}

/** The known peers, as a binary trie that tells an empty span from an unexplored one. */
export class PeerTrie {
  #root: Node

  /** Records that there are no other peers at all. */
  learnAll(peers: readonly PlacedPeer[], lesson: Lesson): void {
    this.#root = build(peers, 0, 1, lesson)
  }

  /**
   * Records that no other peer is as close to `target` as the one at `farthest`. By XOR distance
   * that is not one span: on the way down to `farthest`, it is each half on the target's side.
   */
  learnAround(
    target: number,
    farthest: number,
    peers: readonly PlacedPeer[],
    lesson: Lesson,
  ): void {
    const visit = (node: Node, start: number, width: number, targetOffset: number): Node => {
      if (width <= NARROWEST) return build(peers, start, width, lesson)
      const half = width / 2
      const middle = start + half
      let { low, high } = halvesOf(node, start, half)
      const isTargetHigh = targetOffset >= half
      if (farthest >= middle) {
        if (!isTargetHigh) low = build(peers, start, half, lesson)
        high = visit(high, middle, half, targetOffset % half)
      } else {
        if (isTargetHigh) high = build(peers, middle, half, lesson)
        low = visit(low, start, half, targetOffset % half)
      }
      return fork(low, high)
    }
    this.#root = visit(this.#root, 0, 1, target)
  }

  /**
   * Up to `count` peers, closest to `target` first. It stops at the first span that is unexplored
   * or out of date, and returns that as `gap`. With `skipGaps` it goes on past such spans.
   */
  closest(
    target: number,
    count: number,
    nowMs: number,
    skipGaps = false,
  ): { ids: string[]; gap: Span | undefined } {
    const ids: string[] = []
    let gap: Span | undefined
    // Returns whether to go on.
    const visit = (node: Node, start: number, width: number, targetOffset: number): boolean => {
      if (node === undefined || (node.lesson !== undefined && node.lesson.expiresAtMs <= nowMs)) {
        gap ??= { start, width }
        return skipGaps
      }
      if (node.lesson !== undefined) {
        for (const peer of node.peers) if (ids.push(peer.id) === count) return false
        return true
      }
      const half = width / 2
      if (targetOffset < half) {
        return (
          visit(node.low, start, half, targetOffset) &&
          visit(node.high, start + half, half, targetOffset)
        )
      }
      return (
        visit(node.high, start + half, half, targetOffset - half) &&
        visit(node.low, start, half, targetOffset - half)
      )
    }
    visit(this.#root, 0, 1, target)
    return { ids, gap }
  }

  leafAt(position: number): Readonly<Leaf> | undefined {
    let node = this.#root
    for (let offset = position; node !== undefined && node.lesson === undefined; offset %= 1) {
      offset *= 2
      node = offset < 1 ? node.low : node.high
    }
    return node
  }

  clear(): void {
    this.#root = undefined
  }

  dropExpired(nowMs: number): void {
    const prune = (node: Node): Node => {
      if (node === undefined) return undefined
      if (node.lesson !== undefined) return node.lesson.expiresAtMs > nowMs ? node : undefined
      node.low = prune(node.low)
      node.high = prune(node.high)
      return node.low || node.high ? node : undefined
    }
    this.#root = prune(this.#root)
  }
}

function halvesOf(node: Node, start: number, half: number): { low: Node; high: Node } {
  if (node === undefined) return { low: undefined, high: undefined }
  if (node.lesson === undefined) return node
  return {
    low: build(node.peers, start, half, node.lesson),
    high: build(node.peers, start + half, half, node.lesson),
  }
}
