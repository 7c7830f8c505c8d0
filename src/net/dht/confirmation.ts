import { isOversized } from './dht-stream.js'
import type { Listing } from './messages.js'

export type Answer = Listing | 'reset'

/** `'ignored'`: the server read the window, and does not list the record that it was asked about. */
export type Outcome = 'stored' | 'ignored' | 'reset'

interface Server {
  /** Sends a record for each key of `window`, then asks for the providers of `probe`. */
  ask(window: readonly Uint8Array[], probe: Uint8Array): Promise<Answer>
  /** The next question goes on a new stream. */
  endStream(): void
}

/**
 * Sends a window of records and finds out whether the server took it. ADD_PROVIDER has no reply,
 * so the proof is an answer to GET_PROVIDERS, which comes only after the window was read.
 *
 * A healthy server can fail that question for one key: a popular CID has more providers than a
 * reply holds, and a js server resets the stream if it has forgotten any of them.
 */
export async function confirm(server: Server, window: readonly Uint8Array[]): Promise<Outcome> {
  const askAbout = (records: readonly Uint8Array[], index: number): Promise<Answer> =>
    server.ask(records, window[index % window.length]).catch((error) => {
      if (isOversized(error)) return 'reset'
      throw error
    })
  // Any key will do, and a peer that stores only some cannot know which will be asked.
  const probe = Math.floor(Math.random() * window.length)
  const first = await askAbout(window, probe)
  if (first === 'listed') return 'stored'
  if (first === 'reset') {
    // A key that nobody provides tells a bad record from a bad question.
    if ((await server.ask(window, unusedKey())) === 'reset') return 'reset'
  } else {
    // A js server lets a provider's addresses expire after an hour, and stops listing it.
    // It takes them again only from a new stream.
    server.endStream()
  }
  const second = await askAbout(first === 'reset' ? [] : window, probe + 1)
  return second === 'missing' ? 'ignored' : 'stored'
}

/** A well-formed sha2-256 multihash that names no content. */
export function unusedKey(): Uint8Array {
  return Uint8Array.of(0x12, 32, ...crypto.getRandomValues(new Uint8Array(32)))
}
