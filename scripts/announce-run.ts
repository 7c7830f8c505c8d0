// Announces many CIDs over real sockets to Kubo and js-libp2p servers, and has another node look
// up a sample. Run `npm run build` first. Needs Kubo on PATH, or in IPFS_BIN.
import '../src/cli/polyfill.js'
import { fork } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { Command } from 'commander'
import {
  announceWithSoftstate,
  BLOCK_BYTES,
  cidsOfBlocks,
  countFound,
  REPLICAS,
} from '../bench/support/announcing.js'
import { startKubo } from '../interop/support/kubo.js'

const {
  cids: count,
  kubo,
  js,
  samples,
} = new Command('tsx scripts/announce-run.ts')
  .option('--cids <n>', 'how many to announce', Number, 100_000)
  .option('--kubo <n>', 'Kubo servers', Number, 22)
  .option('--js <n>', 'js-libp2p servers', Number, 3)
  .option('--samples <n>', 'how many to look up', Number, 1_000)
  .parse()
  .opts()

const cleanUps: (() => unknown)[] = []

/** In a process of its own, so that its work is not counted as the sender's. */
async function startJsServer(peers: string[]): Promise<string> {
  const child = fork(new URL('js-dht-server.ts', import.meta.url), peers)
  cleanUps.push(() => child.kill())
  const ended = once(child, 'exit').then(() => Promise.reject(new Error('A js server ended')))
  const [address] = await Promise.race([once(child, 'message'), ended])
  return address
}

try {
  const swarm = await startKubo(kubo)
  cleanUps.push(swarm.stop)
  const servers = [...swarm.addresses]
  for (let started = 0; started < js; started++) servers.push(await startJsServer(servers))
  console.error(`${kubo} Kubo and ${js} js-libp2p servers are up`)

  const cids = cidsOfBlocks(randomBytes(count * BLOCK_BYTES))
  const { peerId, seconds, cpuSeconds, records } = await announceWithSoftstate(servers, cids)
  const wanted = count * Math.min(REPLICAS, servers.length)
  console.log(
    `Announced ${count} CIDs in ${seconds.toFixed(1)} s (${cpuSeconds.toFixed(1)} s of CPU)`,
  )
  console.log(`Records confirmed: ${records} of ${wanted}`)

  // It starts only now and is a client, so it holds no records and has never met the sender.
  const seeker = await startKubo(1, { config: { 'Routing.Type': 'dhtclient' }, join: servers })
  cleanUps.push(seeker.stop)
  const sampleSize = Math.min(samples, count)
  const found = await countFound(seeker.nodes[0].apiUrl, { cids, peerId, sampleSize })
  console.log(`Found by another node: ${found} of ${sampleSize}`)
  process.exitCode = found === sampleSize ? 0 : 1
} finally {
  await Promise.all(cleanUps.map((cleanUp) => cleanUp()))
}
