import { gatewayVerdict } from '../../apps/gateway/verdict.js'
import type { Gateway, GatewayStatus } from '../../apps/index.js'
import { count, counted, size } from '../../runtime/words.js'
import type { StatusSource } from '../types.js'
import { figure } from '../view.js'
import { describeOrigin, holderSource, type WithForecast } from './holder.js'

/** In a report, `url` is the status page's. */
type Shown = GatewayStatus & {
  gatewayUrl: string
  folder: { path: string; root: string | undefined }
}

export function gatewaySource(gateway: Gateway): StatusSource<WithForecast<Shown>> {
  function status(): Shown {
    const now = gateway.status()
    return { ...now, gatewayUrl: now.url, folder: { path: now.source, root: now.root } }
  }
  return holderSource<Shown>(
    { ...gateway, status },
    {
      command: 'gateway',
      verdict: gatewayVerdict,
      progress: () => undefined,
      figures: ({
        requests: { hits, misses, failed, savedBytes, sentBytes },
        cache,
        fetchedBytes,
      }) => [
        figure('Hits', hits, 'requests that needed no fetch', hits + misses || undefined),
        figure('Misses', misses, `${size(fetchedBytes)} fetched; ${count(failed)} failed`),
        { label: 'Saved', value: size(savedBytes), note: `of ${size(sentBytes)} sent over HTTP` },
        {
          label: 'Cache',
          value: size(cache.bytes),
          note: `of ${size(cache.mostBytes)}, in ${counted(cache.blocks, 'block')}`,
          fraction: cache.bytes / cache.mostBytes,
        },
      ],
      details: ({ gatewayUrl, naming }) => [
        ['URL', gatewayUrl],
        ['Origin', naming && describeOrigin(naming)],
      ],
      metrics: ({ requests, cache, fetchedBytes, root, naming }) => [
        ['softstate_gateway_hits_total', requests.hits, 'Requests that needed no fetch'],
        ['softstate_gateway_misses_total', requests.misses, 'Requests that needed one'],
        ['softstate_gateway_failures_total', requests.failed, 'Requests that got a 5xx or a reset'],
        ['softstate_gateway_sent_bytes_total', requests.sentBytes, 'Bytes of bodies sent'],
        ['softstate_gateway_saved_bytes_total', requests.savedBytes, 'Those that needed no fetch'],
        ['softstate_gateway_cache_bytes', cache.bytes, 'What the cache takes on disk'],
        ['softstate_gateway_cache_limit_bytes', cache.mostBytes, 'The most that it may take'],
        ['softstate_gateway_cache_blocks', cache.blocks, 'Cached blocks, of any version'],
        ['softstate_gateway_version', root ? 1 : undefined, 'The root served', { root: `${root}` }],
        [
          'softstate_bytes_fetched_total',
          fetchedBytes,
          'Bytes in verified blocks from the network',
        ],
        ['softstate_name_expiry_timestamp_seconds', naming?.expiresAtMs, 'When the record expires'],
      ],
    },
  )
}
