import { execFile, execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { copyFile, mkdir, readFile, rename, writeFile } from 'node:fs/promises'
import { type AddressInfo, createServer } from 'node:net'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { type Cleanups, withCleanups } from '../../src/runtime/cleanups.js'
import { Cli } from '../../test/support/cli.js'
import { freePort } from '../../test/support/free-port.js'
import { advantage, type Measurement, type Row, reading } from '../row.js'
import { largeFile, startShare, temporaryFolder } from '../support/sharing.js'
import { portThrough, type Wire } from '../support/throttle.js'

const FILE_BYTES = 300_000_000
const LIMIT_BYTES_PER_SECOND = 10_000_000
const EDIT = Buffer.alloc(100, 'edit')
const WAIT_MS = 300_000

function insertNearStart(bytes: Buffer): Buffer {
  return Buffer.concat([bytes.subarray(0, 1_000), EDIT, bytes.subarray(1_000)])
}

function scatterWrites(bytes: Buffer): Buffer {
  for (let write = 0; write < 100; write++) EDIT.copy(bytes, ((write + 0.5) * bytes.length) / 100)
  return bytes
}

interface Scene {
  cleanups: Cleanups
  home: string
  /** It holds the file before the edit. */
  origin: string
  copy: string
  wire: Wire
}

/** Makes a first copy through the scene's wire, and gives a call that returns once that is up to date. */
type Copier = (scene: Scene) => Promise<() => Promise<unknown>>

/** From the moment that the edited file is at the origin, until it is in the copy. */
function update(copier: Copier): (versions: string) => Promise<Measurement> {
  return (versions) =>
    withCleanups(async (cleanups) => {
      const { context: home, tearDown } = await temporaryFolder()
      cleanups.defer(tearDown)
      const [origin, copy, next] = ['origin', 'copy', 'next'].map((name) => join(home, name))
      await mkdir(origin)
      await copyFile(join(versions, 'large'), join(origin, 'large'))
      const wire = { bytesPerSecond: Infinity, carriedBytes: 0 }
      const catchUp = await copier({ cleanups, home, origin, copy, wire })
      if (wire.carriedBytes < FILE_BYTES) throw new Error('The copy went round the throttle')
      await copyFile(join(versions, 'edited'), next)
      execFileSync('sync')
      Object.assign(wire, { bytesPerSecond: LIMIT_BYTES_PER_SECOND, carriedBytes: 0 })
      const startMs = performance.now()
      await rename(next, join(origin, 'large'))
      await catchUp()
      const seconds = (performance.now() - startMs) / 1000
      const megabytes = wire.carriedBytes / 1e6
      execFileSync('cmp', [join(versions, 'edited'), join(copy, 'large')])
      return { metrics: { seconds, megabytes } }
    })
}

/** The time includes the share's hashing of the new file. It does not wait for the folder to rest. */
function mirror(access: '--closed' | '--open'): Copier {
  return async ({ cleanups, home, origin, copy, wire }) => {
    const start = (...args: string[]): Cli => {
      const cli = new Cli([...args, '--json'], {
        env: { XDG_STATE_HOME: home },
        timeoutMs: WAIT_MS,
      })
      cleanups.defer(() => cli.stop())
      return cli
    }
    const [address] = (await start('hub', access).waitForEvent('ready')).addresses
    const port = await freePort()
    const share = await startShare(cleanups, origin, { address }, [
      ...['--listen', `/ip4/127.0.0.1/tcp/${port}`, '--settle', '10ms'],
      ...['--announce', `/ip4/127.0.0.1/tcp/${await portThrough(cleanups, port, wire)}`],
    ])
    const { name } = await share.waitForEvent('ready')
    await share.waitForEvent('announced')
    const follower = start('mirror', name, copy, '--peer', address)
    await follower.waitForEvent('mirrored')
    return () => follower.waitForEvent('mirrored')
  }
}

/** Its daemon, started for each connection as inetd does. `--fsync`, since a mirror syncs too. */
const rsync: Copier = async ({ cleanups, home, origin, copy, wire }) => {
  const config = join(home, 'rsyncd.conf')
  const owner = process.getuid?.() === 0 ? 'uid = 0\ngid = 0\n' : ''
  await writeFile(config, `use chroot = no\n${owner}[origin]\npath = ${origin}\n`)
  const daemon = createServer({ pauseOnConnect: true }, (socket) => {
    spawn('rsync', ['--daemon', `--config=${config}`], { stdio: [socket, socket, 'inherit'] })
    socket.destroy()
  }).listen(0, '127.0.0.1')
  await once(daemon, 'listening')
  cleanups.defer(() => void daemon.close())
  const port = await portThrough(cleanups, (daemon.address() as AddressInfo).port, wire)
  const source = `rsync://127.0.0.1:${port}/origin/`
  const pull = () => promisify(execFile)('rsync', ['-r', '--ignore-times', '--fsync', source, copy])
  await pull()
  return pull
}

function row(name: string, label: string, edit: typeof scatterWrites, atMost: number): Row<string> {
  const [bytes, time] = [
    { metric: 'megabytes', unit: 'MB' },
    { metric: 'seconds', unit: 's' },
  ]
  return {
    name,
    async setUp() {
      const folder = await largeFile(FILE_BYTES)
      const edited = edit(await readFile(join(folder.context, 'large')))
      await writeFile(join(folder.context, 'edited'), edited)
      return folder
    },
    contenders: {
      softstate: update(mirror('--open')),
      closed: update(mirror('--closed')),
      rsync: update(rsync),
    },
    figures: [
      reading(`On the wire for a mirror to follow ${label}`, { ...bytes, atMost }),
      reading('The same in a closed group', { ...bytes, of: 'closed', atMost }),
      reading('The same with rsync', { ...bytes, of: 'rsync' }),
      reading(`Time at 10 MB/s for a mirror to follow ${label}`, time),
      reading('The same in a closed group', { ...time, of: 'closed' }),
      reading('The same with rsync', { ...time, of: 'rsync' }),
      advantage(`Following ${label} at 10 MB/s, against rsync`, { ...time, peer: 'rsync' }),
    ],
  }
}

export const patchRows: Row<string>[] = [
  row('patch-insert', 'an insert of 100 bytes near the start of 300 MB', insertNearStart, 3),
  row('patch-scattered', '100 scattered writes of 100 bytes in 300 MB', scatterWrites, 5),
]
