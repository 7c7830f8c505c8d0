import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import { type Cleanups, withCleanups } from '../../src/runtime/cleanups.js'
import { Cli, runCli } from '../../test/support/cli.js'
import { freePort } from '../../test/support/free-port.js'
import { advantage, type Measurement, type Row, reading } from '../row.js'
import {
  largeFile,
  smallFiles,
  startOneKubo,
  startShare,
  temporaryFolder,
} from '../support/sharing.js'
import { throttle } from '../support/throttle.js'

const LARGE_BYTES = 600_000_000
const LIMITED_BYTES = 150_000_000
const LIMIT_BYTES_PER_SECOND = 8_000_000
const GET_TIMEOUT_MS = 300_000

/** Times a download into a new folder, and compares that with the original, byte by byte. */
async function measure(
  cleanups: Cleanups,
  original: string,
  root: string,
  download: (into: string) => Promise<unknown>,
): Promise<Measurement> {
  const place = await temporaryFolder()
  cleanups.defer(place.tearDown)
  const copy = join(place.context, 'copy')
  // Or what the set-up wrote would go to the disk during the download.
  execFileSync('sync')
  const startMs = performance.now()
  await download(copy)
  const seconds = (performance.now() - startMs) / 1000
  execFileSync('diff', ['-r', original, copy])
  return { metrics: { seconds }, answer: root }
}

/** The whole command: Node's start, the lookup in the DHT, the download and the exit. */
async function get(root: string, into: string, server: string): Promise<void> {
  const { code, stderr } = await runCli(['get', root, into, '--peer', server], {
    timeoutMs: GET_TIMEOUT_MS,
  })
  if (code !== 0) throw new Error(stderr.join('\n'))
}

function againstKubo(
  name: string,
  label: string,
  atLeast: number,
  setUp: Row<string>['setUp'],
): Row<string> {
  return {
    name,
    setUp,
    contenders: {
      softstate: (folder) =>
        withCleanups(async (cleanups) => {
          const server = await startOneKubo(cleanups)
          const share = await startShare(cleanups, folder, server)
          const { root } = await share.waitForEvent('announced')
          return measure(cleanups, folder, root, (into) => get(root, into, server.address))
        }),
      // Both daemons run and are connected before the clock starts.
      kubo: (folder) =>
        withCleanups(async (cleanups) => {
          const [reader, holder] = await Promise.all([
            startOneKubo(cleanups),
            startOneKubo(cleanups),
          ])
          const root = await holder.ipfs('add', '-r', '-Q', folder)
          await reader.ipfs('swarm', 'connect', holder.address)
          return measure(cleanups, folder, root, (into) =>
            reader.ipfs('get', '--progress=false', root, '-o', into),
          )
        }),
    },
    figures: [
      reading(`\`share\` to \`get\`, ${label}`, { metric: 'seconds', unit: 's' }),
      advantage(`\`share\` to \`get\`, ${label}, against Kubo to Kubo`, {
        metric: 'seconds',
        peer: 'kubo',
        atLeast,
      }),
    ],
  }
}

/** Each is a share of the same folder, which announces only the address of its throttle. */
function fromLimited(holders: number): (folder: string) => Promise<Measurement> {
  return (folder) =>
    withCleanups(async (cleanups) => {
      const server = await startOneKubo(cleanups)
      const starting = Array.from({ length: holders }, async () => {
        const port = await freePort()
        const limited = await throttle(cleanups, port, LIMIT_BYTES_PER_SECOND)
        const flags = [
          '--listen',
          `/ip4/127.0.0.1/tcp/${port}`,
          '--announce',
          `/ip4/127.0.0.1/tcp/${limited}`,
        ]
        return (await startShare(cleanups, folder, server, flags)).waitForEvent('announced')
      })
      const [{ root }] = await Promise.all(starting)
      const measured = await measure(cleanups, folder, root, (into) =>
        get(root, into, server.address),
      )
      if (measured.metrics.seconds < LIMITED_BYTES / LIMIT_BYTES_PER_SECOND / holders)
        throw new Error('The download went round a throttle')
      return measured
    })
}

/** The same commands through a hub on loopback, which is closed or open. */
function throughHub(access: '--closed' | '--open'): (folder: string) => Promise<Measurement> {
  return (folder) =>
    withCleanups(async (cleanups) => {
      const state = await temporaryFolder()
      cleanups.defer(state.tearDown)
      const hub = new Cli(['hub', '--json', access], { env: { XDG_STATE_HOME: state.context } })
      cleanups.defer(() => hub.stop())
      const [address] = (await hub.waitForEvent('ready')).addresses
      const share = await startShare(cleanups, folder, { address })
      const { root } = await share.waitForEvent('announced')
      return measure(cleanups, folder, root, (into) => get(root, into, address))
    })
}

export const getRows: Row<string>[] = [
  againstKubo('get-large', 'one file of 600 MB', 2, () => largeFile(LARGE_BYTES)),
  againstKubo('get-small', '5,000 small files', 1.5, smallFiles),
  {
    name: 'get-closed',
    setUp: () => largeFile(LARGE_BYTES),
    contenders: { closed: throughHub('--closed'), open: throughHub('--open') },
    figures: [
      {
        label: 'Time of a `get` of 600 MB in a closed group, over that in an open one',
        unit: '×',
        atMost: 1.1,
        value: ({ closed, open }) => closed.seconds / open.seconds,
      },
    ],
  },
  {
    name: 'get-holders',
    setUp: () => largeFile(LIMITED_BYTES),
    contenders: { three: fromLimited(3), one: fromLimited(1) },
    figures: [
      advantage('`get` of 150 MB from three holders of 8 MB/s each, against one', {
        metric: 'seconds',
        ours: 'three',
        peer: 'one',
        atLeast: 2.5,
      }),
    ],
  },
]
