import { join, resolve } from 'node:path'
import { LONGEST_TIMER_MS, requireInRange } from '@softstate/core/internal'
import { Fetcher } from '../../content/fetch/fetcher.js'
import { HolderSearch } from '../../files/sync/holder-search.js'
import { OnDemandBlocks } from '../../files/sync/on-demand.js'
import { planSource, type Source, type Version } from '../../files/sync/source.js'
import type { Teller } from '../../net/names/watch.js'
import { InvalidOptionsError, requireShapes } from '../../runtime/invalid-options.js'
import { launch, type Opened } from '../../runtime/launch.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { gatewayStateFolder } from '../../runtime/locations.js'
import { holdStateFolder } from '../../runtime/state-folder.js'
import { openHolder } from '../holder/holder.js'
import { type HolderPlan, planHolder } from '../holder/plan.js'
import { keptName } from '../names/kept-name.js'
import { BlockCache } from './cache.js'
import { type HttpPlan, listen, planHttp } from './listener.js'
import { linksIn, OfferedBlocks } from './offered-blocks.js'
import { newDecodedNodes } from './reading.js'
import { Responder } from './responder.js'
import { servedRecord } from './served-record.js'
import type { Gateway, GatewayEvent, GatewayOptions, GatewayStatus } from './types.js'
import { Versions } from './versions.js'

const LEAST_CACHE_BYTES = 1_000_000
/** Not `immutable`: the URL lacks the CID, and a gateway for another may take the port. */
const CID_CACHE_CONTROL = 'max-age=60'

interface GatewayPlan extends Source, Omit<HolderPlan, 'origin'> {
  http: HttpPlan
  cacheBytes: number
  timeoutMs: number
}

/**
 * Serves the newest version of a name (or one CID) over HTTP, from a cache that fills on demand,
 * and serves and announces what is cached to peers. It resolves once requests are taken.
 *
 * @param target A name, a share's address or a CID, with an optional path.
 * @example
 * const gateway = await startGateway('/ipns/k51…', { peers: [hub], http: 8080 })
 * await fetch(`${gateway.url}index.html`)
 * await gateway.stop()
 * @throws An error named `InvalidOptionsError` for a bad option; another if the state folder or a
 * port cannot be used.
 */
export async function startGateway(target: string, options: GatewayOptions = {}): Promise<Gateway> {
  const { onEvent, signal, start, ...own } = options
  const { http = 0, allowHosts = [], cacheBytes = 10e9, timeoutMs = 20_000, ...settings } = own
  requireShapes({ allowHosts })
  requireInRange('timeoutMs', timeoutMs, 1, LONGEST_TIMER_MS)
  if (!Number.isFinite(cacheBytes) || cacheBytes < LEAST_CACHE_BYTES)
    throw new InvalidOptionsError((name) => `${name('cacheBytes')} must be at least 1MB`)
  const httpPlan = planHttp(http, allowHosts)
  const source = planSource(target, settings)
  const plan = {
    ...planHolder({ ...settings, secret: source.network.secret }),
    ...source,
    stateDir: resolve(settings.stateDir ?? gatewayStateFolder(source.id)),
    http: httpPlan,
    cacheBytes,
    timeoutMs,
  }
  return launch<Gateway, GatewayEvent>(options, (life) => openGateway(plan, life))
}

async function openGateway(
  plan: GatewayPlan,
  life: Lifetime<GatewayEvent>,
): Promise<Opened<Gateway>> {
  const { stateDir, owner, named, timeoutMs } = plan
  const { emit, signal } = life
  const store = await holdStateFolder(stateDir, life)
  const cache: BlockCache = new BlockCache(join(stateDir, 'cache'), plan.cacheBytes, {
    onEvicted: (id) => offered.withdraw(id),
    onFailure: (reason) => emit({ type: 'cache-failed', reason }),
  })
  await cache.claim()
  const offered = new OfferedBlocks(cache, signal)
  const fetcher = new Fetcher(life)
  const holder = await openHolder({
    plan,
    store,
    life: { signal, defer: (step) => life.defer(step), emit: oncePerRoot(emit) },
    fetcher,
    served: {
      has: (id) => offered.has(id),
      async read(id) {
        if (offered.has(id)) await versions.untilSure(signal)
        return offered.has(id) ? cache.read(id) : undefined
      },
    },
    announced: offered,
  })
  offered.onChange = holder.update
  const { node, republisher } = holder
  const search = new HolderSearch({ node, fetcher, named, owner, signal })
  const network = new OnDemandBlocks({
    fetcher,
    search,
    timeoutMs,
    onBlock: (link, block) =>
      cache.put(link.id, block, linksIn(link, block).length > 0 ? 'nodes' : 'data'),
  })
  let isReady = false
  const versions: Versions = new Versions({
    supply: { cache, network, fetcher, decoded: newDecodedNodes(), spareBuffers: [] },
    offered,
    record: servedRecord(store, plan),
    cacheControl: owner ? 'no-cache' : CID_CACHE_CONTROL,
    timeoutMs,
    signal,
    isOriginUp: (signal) => search.isOriginUp(signal),
    onUnsaved: (error) => cache.giveWay(error),
    onServing({ root }) {
      if (isReady) emit({ type: 'serving', root: `${root}` })
    },
    onBehind: ({ root }) => emit({ type: 'behind', root: `${root}` }),
    onMissing: ({ root, path }) =>
      emit({ type: 'path-missing', root: `${root}`, path: path.join('/') }),
  })
  const currentRoot = (): string | undefined => versions.current?.version.root.toString()
  function onVersion(version: Version): void {
    search.lookFor(version.root)
    versions.offer(version)
  }
  const onUnsaved = (_: unknown, error: unknown): void => cache.giveWay(error)
  const hasNetwork = plan.network.kind !== 'embedded'
  function onHeard(version: Version, from?: Teller): void {
    // Embedded servers only repeat the record that this gateway gave them.
    if (hasNetwork || from === 'owner') versions.confirm(version)
  }
  function mayDoubtEndSoon(): boolean {
    const isFetching = versions.pending !== undefined && !search.isFruitless
    return isFetching || name.mayHearSoon(hasNetwork && !holder.status().cutOff)
  }
  const name = keptName({ node, source: plan, store, life, onVersion, onHeard, onUnsaved })
  const responder: Responder = new Responder({ cache, versions, admits: (host) => admits(host) })
  const { url, admits } = await listen(plan.http, life, responder.respond)

  async function start(): Promise<void> {
    await cache.restore(signal)
    await versions.restore()
    await name.restore()
    await holder.start(() => {
      const root = currentRoot()
      isReady = true
      emit({ type: 'ready', url, root })
      if (root !== undefined) emit({ type: 'serving', root })
    })
    life.spawn(() => search.run())
    life.spawn(name.follow)
    versions.limitDoubt(mayDoubtEndSoon)
  }

  function status(): GatewayStatus {
    const { bytes, mostBytes, blocks, problem } = cache
    return {
      ...holder.status(),
      url,
      ...name.status(),
      root: currentRoot(),
      pendingRoot: versions.pending?.root.toString(),
      missingPath: versions.missingPath,
      requests: { ...responder.counts },
      problem: responder.problem,
      fetchedBytes: fetcher.fetched.bytes,
      cache: { bytes, mostBytes, blocks, problem },
    }
  }

  return { stateDir, url, start, status, forecast: (slices) => republisher.forecast(slices) }
}

/** A holder reports again after each block that is cached, which would be a line for each request. */
function oncePerRoot(emit: (event: GatewayEvent) => void): (event: GatewayEvent) => void {
  const reported = new Map<string, string>()
  return (event) => {
    if (event.type === 'audit-failed') reported.delete('findable')
    if (event.type === 'announced' || event.type === 'findable') {
      if (reported.get(event.type) === event.root) return
      reported.set(event.type, event.root)
    }
    emit(event)
  }
}
