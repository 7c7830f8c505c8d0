import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { type Kubo, startKubo } from '../../interop/support/kubo.js'
import { BLOCK_BYTES, until } from './announcing.js'

const LINKS_PER_BLOCK = 1024

interface SweepStats {
  connectivity: { status: string }
  operations: { past: { keys_provided: number; records_provided: number } }
}

/**
 * Announces the blocks of `content` with Kubo's sweep provider, on its default settings. The clocks
 * start once it has imported the blocks, walked them and queued their keys. They stop when it says
 * that all are provided, which means written to a socket: it waits for no confirmation.
 */
export async function announceWithKubo(
  servers: readonly string[],
  content: Uint8Array,
): Promise<{ peerId: string; seconds: number; cpuSeconds: number; records: number }> {
  const swarm = await startKubo(1, {
    join: servers,
    config: {
      'Provide.Enabled': true,
      // So that the import, which pins nothing, announces nothing.
      'Provide.Strategy': 'roots',
      'Routing.Type': 'dhtclient',
      // The first mount holds the blocks, so this only shortens the import. `add --nocopy` would
      // too, but it announces the blocks as it goes, whatever the strategy.
      'Datastore.Spec.mounts.0.sync': false,
    },
  })
  try {
    const [kubo] = swarm.nodes
    const file = join(kubo.repo, 'content')
    await writeFile(file, content)
    const flags = ['--pin=false', '--fast-provide-root=false', `--chunker=size-${BLOCK_BYTES}`]
    const root = await kubo.ipfs('add', '-Q', ...flags, file)
    const leaves = content.length / BLOCK_BYTES
    const keys = leaves + Math.ceil(leaves / LINKS_PER_BLOCK) + 1
    await until(async () => (await statsOf(kubo)).connectivity.status === 'online')
    const before = (await statsOf(kubo)).operations.past
    // A new repository has one root of its own.
    if (before.keys_provided > 1) throw new Error('Kubo began to announce during the import')
    await kubo.ipfs('routing', 'provide', '-r', root)

    const startMs = performance.now()
    const cpuBefore = await cpuSecondsOf(kubo)
    let after = before
    await until(async () => {
      after = (await statsOf(kubo)).operations.past
      return after.keys_provided - before.keys_provided >= keys
    }, 500)
    const seconds = (performance.now() - startMs) / 1000
    const cpuSeconds = (await cpuSecondsOf(kubo)) - cpuBefore
    const records = after.records_provided - before.records_provided
    return { peerId: kubo.peerId, seconds, cpuSeconds, records }
  } finally {
    await swarm.stop()
  }
}

export async function statsOf({ apiUrl }: Kubo): Promise<SweepStats> {
  const response = await fetch(`${apiUrl}/provide/stat?lan=true&all=true`, { method: 'POST' })
  return (await response.json()).Sweep
}

async function cpuSecondsOf({ apiUrl }: Kubo): Promise<number> {
  const metrics = await (await fetch(new URL('/debug/metrics/prometheus', apiUrl))).text()
  return Number(metrics.match(/^process_cpu_seconds_total (.+)$/m)?.[1])
}
