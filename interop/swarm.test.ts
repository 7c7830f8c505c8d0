import { renameSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { startFleet } from '../bench/support/fleet.js'
import { noise } from '../bench/support/sharing.js'
import { withCleanups } from '../src/runtime/cleanups.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'

const BYTES = 40_000_000

test('mirrors in a closed group share each version, also when one is killed and one stalls', () =>
  withCleanups(async (cleanups) => {
    const [folder, outside, next] = [temporaryFolder(), temporaryFolder(), noise()]
    writeFileSync(join(folder, 'first'), next(BYTES))
    const fleet = await startFleet(cleanups, folder, { access: '--closed', bytesPerSecond: 5e6 })
    const mirrors = fleet.startMirrors(5)
    await Promise.all(mirrors.map((mirror) => mirror.waitForEvent('mirrored')))
    mirrors.forEach(fleet.check)
    const first = await fleet.sentBytes()
    expect(first / BYTES).toBeLessThan(2)

    writeFileSync(join(outside, 'second'), next(BYTES))
    renameSync(join(outside, 'second'), join(folder, 'second'))
    await expect.poll(fleet.sentBytes, { timeout: 60_000 }).toBeGreaterThan(first + BYTES / 8)
    const [killed, stalled, ...healthy] = mirrors
    process.kill(stalled.pid, 'SIGSTOP')
    await killed.stop('SIGKILL')
    await Promise.all(healthy.map((mirror) => mirror.waitForEvent('mirrored')))
    healthy.forEach(fleet.check)
    // Apart, the three alone would take three copies.
    expect(((await fleet.sentBytes()) - first) / BYTES).toBeLessThan(2)

    process.kill(stalled.pid, 'SIGCONT')
    await stalled.waitForEvent('mirrored')
    fleet.check(stalled)
  }))
