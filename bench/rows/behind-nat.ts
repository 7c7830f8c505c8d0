import { execFileSync } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { Internet } from '../../interop/support/internet.js'
import type { Kubo } from '../../interop/support/kubo.js'
import { startServers, startUser } from '../../interop/support/public-kubo.js'
import { type Cleanups, withCleanups } from '../../src/runtime/cleanups.js'
import { Cli } from '../../test/support/cli.js'
import { advantage, type Measurement, type Row, reading } from '../row.js'

const ROUND_TRIP_MS = 100
const SERVER_COUNT = 8
const BOOTSTRAP_COUNT = 3
const FILE_COUNT = 10
const FILE_BYTES = 100_000
/** Kubo looks for providers only once a minute, so the stranger asks again by hand. */
const TRY_SECONDS = 3
const GIVE_UP_MS = 120_000
/** New ones in each run, so that no router remembers them. */
const ANY_PORTS = { 'Addresses.Swarm': ['/ip4/0.0.0.0/tcp/0', '/ip4/0.0.0.0/udp/0/quic-v1'] }

interface Places {
  bootstrap: string[]
  holder: { within: string[] }
  stranger: { within: string[] }
}

type Offer = (places: Places, folder: string, cleanups: Cleanups) => Promise<void>

async function setUp(): Promise<{ context: Places; tearDown(): Promise<void> }> {
  const internet = await Internet.create({ roundTripMs: ROUND_TRIP_MS })
  const servers = await startServers(internet, SERVER_COUNT).catch((error) => {
    internet.destroy()
    throw error
  })
  const bootstrap = servers.slice(0, BOOTSTRAP_COUNT).map(({ address }) => address)
  return {
    context: { bootstrap, holder: await internet.addHome(), stranger: await internet.addHome() },
    async tearDown() {
      await Promise.all(servers.map((server) => server.stop()))
      internet.destroy()
    },
  }
}

/** A new identity offers new content. The stranger, a Kubo behind another NAT, has joined before. */
function contender(offer: Offer): (places: Places) => Promise<Measurement> {
  return (places) =>
    withCleanups(async (cleanups) => {
      const work = mkdtempSync(join(tmpdir(), 'softstate-bench-'))
      cleanups.defer(() => rmSync(work, { recursive: true }))
      const [folder, copy] = [join(work, 'folder'), join(work, 'copy')]
      mkdirSync(folder)
      for (let file = 0; file < FILE_COUNT; file++) {
        writeFileSync(join(folder, `${file}.bin`), randomBytes(FILE_BYTES))
      }
      const stranger = await startUser(places.stranger, places.bootstrap, ANY_PORTS)
      cleanups.defer(() => stranger.stop())
      const root = await stranger.ipfs('add', '-r', '-Q', '--only-hash', folder)

      const startMs = performance.now()
      await Promise.all([offer(places, folder, cleanups), download(stranger, root, copy)])
      const seconds = (performance.now() - startMs) / 1000
      execFileSync('diff', ['-r', folder, copy])
      return { metrics: { seconds } }
    })
}

async function download(stranger: Kubo, root: string, copy: string): Promise<void> {
  const endMs = performance.now() + GIVE_UP_MS
  for (;;) {
    try {
      return void (await stranger.ipfs(`--timeout=${TRY_SECONDS}s`, 'get', root, '-o', copy))
    } catch (error) {
      if (performance.now() > endMs) throw error
    }
  }
}

const softstate: Offer = async ({ bootstrap, holder }, folder, cleanups) => {
  const peers = bootstrap.flatMap((address) => ['--peer', address])
  const env = { XDG_STATE_HOME: join(folder, '..', 'state') }
  const share = new Cli(['share', folder, '--json', '--public', ...peers], { ...holder, env })
  cleanups.defer(() => share.stop())
  await share.waitForEvent('ready')
}

const kubo: Offer = async ({ bootstrap, holder }, folder, cleanups) => {
  const daemon = await startUser(holder, bootstrap, { ...ANY_PORTS, 'Provide.Enabled': true })
  cleanups.defer(() => daemon.stop())
  const root = await daemon.ipfs('add', '-r', '-Q', folder)
  // By itself Kubo announces before it has a relay, and then not again for minutes. So it gets help.
  const helping = setInterval(() => daemon.ipfs('routing', 'provide', root).catch(() => {}), 1_000)
  cleanups.defer(() => clearInterval(helping))
}

const LABEL = 'Start behind NAT to a finished download'

export const behindNatRow: Row<Places> = {
  name: 'behind-nat',
  setUp,
  contenders: { softstate: contender(softstate), kubo: contender(kubo) },
  figures: [
    reading(`${LABEL}: time`, { metric: 'seconds', unit: 's' }),
    reading(`${LABEL}: Kubo's time`, { metric: 'seconds', of: 'kubo', unit: 's' }),
    advantage(`${LABEL}: speed against Kubo`, { metric: 'seconds', peer: 'kubo', atLeast: 1 }),
  ],
}
