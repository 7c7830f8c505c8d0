import { setTimeout as sleep } from 'node:timers/promises'
import { LONGEST_TIMER_MS, withDeadline } from '@softstate/core/internal'
import { BITSWAP_PROTOCOL, MOST_STREAMS_PER_CONNECTION } from '../../content/bitswap/messages.js'
import type { Fetcher } from '../../content/fetch/fetcher.js'
import type { NameRecord } from '../../net/names/record.js'
import { NameNotFoundError, resolveName } from '../../net/names/resolve.js'
import type { NameTarget } from '../../net/names/target.js'
import type { PeerEvent } from '../../net/node/membership.js'
import { type DhtNode, startNode } from '../../net/node/node.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { duration } from '../../runtime/words.js'
import { HolderSearch } from './holder-search.js'
import { type Source, type Version, versionOf } from './source.js'

const NAME_RETRY_MS = 1_000

/** `name-not-found`: the name has no record yet. It is looked up again until the timeout. */
export type ReadingEvent = { type: 'name-not-found'; reason: string } | PeerEvent

type Life = Pick<Lifetime<ReadingEvent>, 'signal' | 'emit' | 'defer' | 'spawn' | 'fail'>

/** `timeoutMs` is how long to go on while no record of the name comes, or no wanted block. */
export type TimedSource = Source & { timeoutMs: number }

export interface ReadingNode {
  node: DhtNode
  search: HolderSearch
  /** Why blocks may fail to come. */
  readonly problem: string | undefined
  /** @throws {NameNotFoundError} */
  resolve(target: NameTarget): Promise<NameRecord>
  /** What the source leads to now. Its holders are looked for. */
  version(): Promise<Version>
}

/** A node that only fetches, for a command that ends by itself. It serves and announces nothing. */
export async function startReadingNode(
  source: TimedSource,
  fetcher: Fetcher,
  life: Life,
): Promise<ReadingNode> {
  const { target, network, origin, owner, named, timeoutMs } = source
  const { node, membership } = await startNode(network, life, { origin, onShutOut: life.fail })
  await node.handle(
    BITSWAP_PROTOCOL,
    (stream, connection) => {
      if (fetcher.listen(stream, connection))
        stream.addEventListener('remoteCloseWrite', () => void stream.close().catch(() => {}))
      else stream.abort(new Error('This node serves nothing'))
    },
    { maxInboundStreams: MOST_STREAMS_PER_CONNECTION },
  )
  membership.join()
  const search = new HolderSearch({ node, fetcher, named, owner, signal: life.signal })
  life.spawn(() => search.run())
  const resolve = (name: NameTarget) => resolveInTime(node, name, timeoutMs, life)
  return {
    node,
    search,
    get problem() {
      const isCutOff = origin === undefined && !membership.status().joined
      return isCutOff ? 'No DHT server was reached.' : search.problem
    },
    resolve,
    async version() {
      const version = versionOf(source, target.kind === 'name' ? await resolve(target) : target)
      search.lookFor(version.root)
      return version
    },
  }
}

/** A share that has only just started may not have published its name yet. */
async function resolveInTime(
  node: DhtNode,
  target: NameTarget,
  timeoutMs: number,
  life: Life,
): Promise<NameRecord> {
  let problem: Error | undefined
  const limits = { timeoutMs: Math.min(timeoutMs, LONGEST_TIMER_MS), signal: life.signal }
  return withDeadline({ ...limits, what: 'The lookup' }, async (signal) => {
    for (;;) {
      try {
        return await resolveName(node, target, { signal })
      } catch (error) {
        if (!(error instanceof NameNotFoundError)) throw error
        if (problem === undefined) life.emit({ type: 'name-not-found', reason: error.message })
        problem = error
      }
      await sleep(NAME_RETRY_MS, undefined, { signal })
    }
  }).catch((error) => {
    if (error?.name !== 'TimeoutError' || life.signal.aborted) throw error
    throw problem ?? new NameNotFoundError(`The name was not found within ${duration(timeoutMs)}`)
  })
}
