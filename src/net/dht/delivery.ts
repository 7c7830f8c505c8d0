import { MAX_KEY_BYTES } from './messages.js'

const SHA2_256 = 0x12
const SHA2_256_LENGTH = 34
/** How many keys are tried alone before it is held that a receiver takes none of their kind. */
const SAMPLE_COUNT = 3

/** One receiver, as `deliver` sees it. Each call rejects if the receiver stalls or is gone. */
export interface Receiver {
  /** The most keys in one window. */
  readonly windowSize: number
  offer(keys: Uint8Array[]): Promise<Outcome>
  /** Whether it answers a plain question. */
  responds(): Promise<boolean>
}

export class RecordsRefusedError extends Error {
  override name = 'RecordsRefusedError'
}

/**
 * Says for each key whether the receiver confirmed it.
 *
 * A server that dislikes one key resets the stream without saying which, and what follows is lost.
 * Mostly it dislikes the hash function, so each function's keys travel apart. A window that is
 * still reset is halved until the bad keys stand alone.
 *
 * @throws {RecordsRefusedError} If it takes no sha2-256 keys, which every working server does.
 */
export async function deliver(receiver: Receiver, keys: readonly Uint8Array[]): Promise<boolean[]> {
  const confirmed = new Array<boolean>(keys.length).fill(false)

  async function offer(indexes: number[]): Promise<boolean> {
    const outcome = await receiver.offer(indexes.map((index) => keys[index]))
    if (outcome === 'stored') for (const index of indexes) confirmed[index] = true
    if (outcome === 'ignored' && isStandard(keys[indexes[0]])) {
      throw new RecordsRefusedError('The peer read the records, but does not list them')
    }
    return outcome === 'stored'
  }

  async function halve(indexes: number[]): Promise<void> {
    if (indexes.length === 0 || (await offer(indexes)) || indexes.length === 1) return
    const middle = indexes.length >> 1
    await halve(indexes.slice(0, middle))
    await halve(indexes.slice(middle))
  }

  async function rescue(indexes: number[]): Promise<void> {
    // Drawn anew each time, so that the same bad keys cannot speak for the rest in every cycle.
    const samples = takeAtRandom(indexes, SAMPLE_COUNT)
    let takesSome = false
    for (const sample of samples) takesSome = (await offer([sample])) || takesSome
    if (takesSome) return halve(indexes)
    if (!isStandard(keys[samples[0]]) || confirmed.includes(true)) return
    if (indexes.length > 0 || !(await receiver.responds())) {
      throw new RecordsRefusedError('The peer resets the stream on every record')
    }
  }

  for (const group of groupByKind(keys)) {
    for (let start = 0; start < group.length; start += receiver.windowSize) {
      const window = group.slice(start, start + receiver.windowSize)
      if (!(await offer(window))) await rescue(window)
    }
  }
  return confirmed
}

function isStandard(key: Uint8Array): boolean {
  return key.length === SHA2_256_LENGTH && key[0] === SHA2_256 && key[1] === SHA2_256_LENGTH - 2
}

/** Indexes of the keys that a server could take: the standard ones, then each other function's. */
function groupByKind(keys: readonly Uint8Array[]): number[][] {
  const standard: number[] = []
  const others = new Map<number, number[]>()
  keys.forEach((key, index) => {
    if (isStandard(key)) standard.push(index)
    else if (key.length === 0 || key.length > MAX_KEY_BYTES) return
    else if (others.get(key[0])?.push(index) === undefined) others.set(key[0], [index])
  })
  return [standard, ...others.values()]
}

function takeAtRandom<Item>(items: Item[], count: number): Item[] {
  const length = Math.min(count, items.length)
  return Array.from({ length }, () => items.splice(Math.floor(Math.random() * items.length), 1)[0])
}

/** `'ignored'`: the server read the window, and does not list the record that it was asked about. */
export type Outcome = 'stored' | 'ignored' | 'reset'
