export interface Server {
  /** Its index in `Swarm.everyone`, which also has the departed. */
  readonly index: number
  readonly id: string
  readonly position: number
  readonly roundTripMs: number
  isAlive: boolean
  /** Beyond a partition: alive, but out of the node's reach. */
  isCutOff: boolean
  /** Answers lookups, but never a send. */
  isHanging: boolean
  /** Confirms every record, and keeps none. */
  isLying: boolean
  /** Takes this much longer over each send. */
  delayMs: number
  tokens: number
  tokensAtMs: number
}

/** The DHT's servers as they truly are. It shares no code with the region map that it judges. */
export class Swarm {
  readonly everyone: Server[] = []
  /** In order of position. */
  readonly alive: Server[] = []
  readonly #random: () => number

  constructor(random: () => number) {
    this.#random = random
  }

  join(position: number = this.#randomPosition()): Server {
    const index = this.everyone.length
    const server: Server = {
      index,
      id: String(index),
      position,
      roundTripMs: 20 + this.#random() * 280,
      isAlive: true,
      isCutOff: false,
      isHanging: false,
      isLying: false,
      delayMs: 0,
      tokens: 0,
      tokensAtMs: -Infinity,
    }
    this.everyone.push(server)
    this.alive.splice(firstAtOrAfter(this.alive, position, 0, this.alive.length), 0, server)
    return server
  }

  /** One server leaves with its records, and a stranger joins elsewhere. */
  replaceOne(): Server {
    const [departed] = this.alive.splice(Math.floor(this.#random() * this.alive.length), 1)
    departed.isAlive = false
    return this.join()
  }

  /** The closest by XOR distance, among the living or any other list in order of position. */
  closest(target: number, count: number, servers: Server[] = this.alive): Server[] {
    const found: Server[] = []
    const collect = (from: number, to: number, start: number, width: number): void => {
      const room = count - found.length
      if (to - from <= room || width < 2 ** -48) {
        for (let at = from; at < to && found.length < count; at++) found.push(servers[at])
        return
      }
      const half = width / 2
      const split = firstAtOrAfter(servers, start + half, from, to)
      const isLowNearer = target % width < half
      if (isLowNearer) collect(from, split, start, half)
      if (found.length < count) collect(split, to, start + half, half)
      if (!isLowNearer && found.length < count) collect(from, split, start, half)
    }
    collect(0, servers.length, 0, 1)
    return found
  }

  #randomPosition(): number {
    const bits = (): number => Math.floor(this.#random() * 2 ** 24)
    return (bits() * 2 ** 24 + bits()) / 2 ** 48
  }
}

function firstAtOrAfter(servers: Server[], position: number, from: number, to: number): number {
  let [low, high] = [from, to]
  while (low < high) {
    const middle = (low + high) >>> 1
    if (servers[middle].position < position) low = middle + 1
    else high = middle
  }
  return low
}
