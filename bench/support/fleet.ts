import { execFileSync } from 'node:child_process'
import { join } from 'node:path'
import type { Cleanups } from '../../src/runtime/cleanups.js'
import { Cli } from '../../test/support/cli.js'
import { freePort } from '../../test/support/free-port.js'
import { temporaryFolder } from './sharing.js'
import { throttle } from './throttle.js'

const TIMEOUT_MS = 120_000

export interface FleetOptions {
  access?: '--open' | '--closed'
  /** What the origin's line carries, for all mirrors together. */
  bytesPerSecond?: number
  /** Another build's command. */
  script?: string
}

export interface Fleet {
  origin: Cli
  /** Of the first version. */
  root: string
  startMirrors(count: number, flags?: string[]): Cli[]
  /** The bytes of blocks that the origin has sent so far. */
  sentBytes(): Promise<number>
  /** Throws unless that mirror's folder equals the origin's, byte by byte. */
  check(mirror: Cli): void
}

/** A hub, a share of `folder` and its mirrors, each a process on loopback. */
export async function startFleet(
  cleanups: Cleanups,
  folder: string,
  { access = '--open', bytesPerSecond, script }: FleetOptions = {},
): Promise<Fleet> {
  const { context: home, tearDown } = await temporaryFolder()
  cleanups.defer(tearDown)
  function start(...args: string[]): Cli {
    const env = { XDG_STATE_HOME: join(home, 'state') }
    const cli = new Cli([...args, '--json'], { env, script, timeoutMs: TIMEOUT_MS })
    cleanups.defer(() => cli.stop('SIGKILL'))
    return cli
  }
  const [hub] = (await start('hub', access).waitForEvent('ready')).addresses
  const line = bytesPerSecond ? await limitedLine(cleanups, bytesPerSecond) : []
  const origin = start('share', folder, '--peer', hub, ...line)
  const { name, status } = await origin.waitForEvent('ready')
  const { root } = await origin.waitForEvent('announced')
  const copies = new Map<Cli, string>()
  return {
    origin,
    root,
    startMirrors: (count, flags = []) =>
      Array.from({ length: count }, () => {
        const copy = join(home, `mirror-${copies.size}`)
        const mirror = start('mirror', name, copy, '--peer', hub, ...flags)
        copies.set(mirror, copy)
        return mirror
      }),
    async sentBytes() {
      const response = await fetch(new URL('status.json', status))
      return ((await response.json()) as { serving: { bytes: number } }).serving.bytes
    },
    check: (mirror) =>
      void execFileSync('diff', ['-r', '-x', '.softstate-*', folder, `${copies.get(mirror)}`]),
  }
}

async function limitedLine(cleanups: Cleanups, bytesPerSecond: number): Promise<string[]> {
  const port = await freePort()
  const limited = await throttle(cleanups, port, bytesPerSecond)
  return ['--listen', `/ip4/127.0.0.1/tcp/${port}`, '--announce', `/ip4/127.0.0.1/tcp/${limited}`]
}
