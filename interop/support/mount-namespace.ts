import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { onTestFinished } from 'vitest'
import { temporaryFolder } from '../../test/support/temporary-folder.js'

/** Real mounts that only the processes started `within` it see. It needs no root, and ends with the test. */
export async function startMountNamespace() {
  const keeper = spawn('unshare', ['--map-root-user', '--mount', 'sh', '-c', 'echo; exec cat'])
  onTestFinished(() => void keeper.kill())
  const [ready] = await Promise.race([once(keeper.stdout, 'data'), once(keeper, 'exit')])
  if (!Buffer.isBuffer(ready)) throw new Error('Cannot make a mount namespace with unshare')
  const within = [
    'nsenter',
    `--target=${keeper.pid}`,
    '--user',
    '--mount',
    '--preserve-credentials',
  ]
  const run = (...command: string[]) => execFileSync(within[0], [...within.slice(1), ...command])
  return {
    within,
    run,
    /** A path as it is in the namespace, for use from outside. */
    seen: (path: string) => `/proc/${keeper.pid}/root${path}`,
    /** The mount point of a new, empty disk. */
    addDisk(size: string): string {
      const path = temporaryFolder()
      run('mount', '-t', 'tmpfs', '-o', `size=${size}`, 'disk', path)
      return path
    },
  }
}
