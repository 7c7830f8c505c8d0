import { spawnSync } from 'node:child_process'
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import { type AddressInfo, createServer } from 'node:net'
import { join } from 'node:path'
import type { Kubo } from '../../interop/support/kubo.js'
import { type Cleanups, withCleanups } from '../../src/runtime/cleanups.js'
import { type Figure, type Measurement, type Row, reading } from '../row.js'
import { cpuSecondsOf } from '../support/cpu.js'
import {
  largeFile,
  smallFiles,
  startOneKubo,
  startShare,
  temporaryFolder,
} from '../support/sharing.js'

const LARGE_BYTES = 600_000_000
const IPFS_BIN = process.env.IPFS_BIN ?? 'ipfs'
/** Only shortens the wait for the disk, when blocks are stored. */
const UNSYNCED = { 'Datastore.Spec.mounts.0.sync': false }
const ANY_PEER_ID = '12D3KooWLD1qUP22Y1B9zEnRrPUSg4Uqxm7sCbxj9nwrXYBVZreh'

function ratio(label: string, metric: string): Figure {
  return { label, unit: '×', value: ({ softstate, kubo }) => softstate[metric] / kubo[metric] }
}

/** What the holder's process spends while Kubo fetches the file. The answer is the bytes' hash. */
async function measureFetch(reader: Kubo, root: string, holderPid: number): Promise<Measurement> {
  const [startMs, cpuBefore] = [performance.now(), cpuSecondsOf(holderPid)]
  const { body } = await fetch(`${reader.apiUrl}/cat?arg=${root}`, { method: 'POST' })
  const hash = createHash('sha256')
  let bytes = 0
  for await (const piece of body ?? []) {
    hash.update(piece)
    bytes += piece.length
  }
  if (bytes !== LARGE_BYTES) throw new Error(`Kubo got ${bytes} bytes`)
  const cpuSeconds = cpuSecondsOf(holderPid) - cpuBefore
  const seconds = (performance.now() - startMs) / 1000
  return { metrics: { cpuSeconds, seconds }, answer: `${root} ${hash.digest('hex')}` }
}

export const serveRow: Row<string> = {
  name: 'share-serve',
  setUp: () => largeFile(LARGE_BYTES),
  contenders: {
    softstate: (folder) =>
      withCleanups(async (cleanups) => {
        const reader = await startOneKubo(cleanups, UNSYNCED)
        const share = await startShare(cleanups, join(folder, 'large'), reader)
        const { root } = await share.waitForEvent('announced')
        return measureFetch(reader, root, share.pid)
      }),
    kubo: (folder) =>
      withCleanups(async (cleanups) => {
        const reader = await startOneKubo(cleanups, UNSYNCED)
        const holder = await startOneKubo(cleanups, UNSYNCED)
        const root = await holder.ipfs('add', '-Q', join(folder, 'large'))
        await holder.ipfs('swarm', 'connect', reader.address)
        return measureFetch(reader, root, holder.pid)
      }),
  },
  figures: [
    reading('Serving 600 MB to Kubo: CPU', { metric: 'cpuSeconds', unit: 's' }),
    { ...ratio("Serving 600 MB to Kubo: CPU, as a multiple of Kubo's", 'cpuSeconds'), atMost: 1.2 },
  ],
}

function afterStartUp(wholeSeconds: number, startUpSeconds: number, root: string): Measurement {
  return { metrics: { cpuSeconds: wholeSeconds - startUpSeconds, wholeSeconds }, answer: root }
}

/** A share joins its network while it imports. Kubo has none in this row, so this one never answers. */
async function silentPeer(cleanups: Cleanups): Promise<{ address: string }> {
  const server = createServer((socket) => socket.on('error', () => {}).resume())
  await once(server.listen(0, '127.0.0.1'), 'listening')
  cleanups.defer(() => server.close())
  const { port } = server.address() as AddressInfo
  return { address: `/ip4/127.0.0.1/tcp/${port}/p2p/${ANY_PEER_ID}` }
}

/** Each process runs until it prints the root. What it spends before it reads a file is told apart. */
export const importRow: Row<string> = {
  name: 'share-import',
  setUp: smallFiles,
  contenders: {
    softstate: (folder) =>
      withCleanups(async (cleanups) => {
        const share = await startShare(cleanups, folder, await silentPeer(cleanups))
        await share.waitForStderr('Importing')
        const startUpSeconds = cpuSecondsOf(share.pid)
        const { root } = await share.waitForEvent('ready')
        return afterStartUp(cpuSecondsOf(share.pid), startUpSeconds, root)
      }),
    // With no daemon, which spares Kubo its HTTP API and the network.
    kubo: (folder) =>
      withCleanups(async (cleanups) => {
        const repo = await temporaryFolder()
        cleanups.defer(repo.tearDown)
        const timed = (...args: string[]): [cpuSeconds: number, output: string] => {
          const { error, status, stdout, stderr } = spawnSync(
            'time',
            ['-f', '%U %S', IPFS_BIN, ...args],
            {
              env: { ...process.env, IPFS_PATH: repo.context, IPFS_TELEMETRY: 'off' },
              encoding: 'utf8',
            },
          )
          if (status !== 0) throw new Error(`This row needs GNU time and Kubo: ${error ?? stderr}`)
          const [user, system] = stderr.trim().split(/\s/).slice(-2).map(Number)
          return [user + system, stdout.trim()]
        }
        timed('init', '--empty-repo', '--profile=test,autoconf-off,unixfs-v1-2025')
        const [startUpSeconds] = timed('add', '--offline', '-Q', join(repo.context, 'version'))
        const [wholeSeconds, root] = timed('add', '--offline', '-r', '-Q', folder)
        return afterStartUp(wholeSeconds, startUpSeconds, root)
      }),
  },
  figures: [
    reading('Importing 5,000 small files: CPU after start-up', { metric: 'cpuSeconds', unit: 's' }),
    {
      ...ratio(
        'Importing 5,000 small files: CPU after start-up, as a multiple of `ipfs add -r`',
        'cpuSeconds',
      ),
      atMost: 0.7,
    },
    ratio('Importing 5,000 small files: the same, with start-up', 'wholeSeconds'),
  ],
}
