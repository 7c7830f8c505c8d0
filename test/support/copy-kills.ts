import assert from 'node:assert/strict'
import { existsSync, mkdirSync, mkdtempSync, rmSync, symlinkSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { shareFolder } from '../../src/apps/index.js'
import { withCleanups } from '../../src/runtime/cleanups.js'
import { Cli } from './cli.js'
import { writeFiles } from './files.js'
import { seededRandom } from './random.js'
import { noise, snapshot } from './snapshot.js'

const WAIT_MS = 180_000
/** Some kills fall into the start, before anything is printed. */
const EARLY_SHARE = 0.1

/** Between versions, files change, move, go, and trade places with folders. */
function writeVersion(folder: string, version: number): void {
  rmSync(folder, { recursive: true, force: true })
  mkdirSync(folder)
  const small = Array.from({ length: 60 }, (_, n) => [
    `small/${n % 4}/${n + version}`,
    noise(500, n * version),
  ])
  writeFiles(folder, {
    ...Object.fromEntries(small),
    [`moved-${version % 2}.bin`]: noise(1_200_000),
    'large.bin': noise(2_500_000, version + 1),
    [version % 2 === 0 ? 'either' : 'either/file']: `${version}`,
  })
  symlinkSync(`target-${version}`, join(folder, 'link'))
}

/**
 * Sends `kills` SIGKILLs to a command that copies a share, at random moments. After each, every file
 * under its own name must be whole; after each run that ends, the folder must equal the share's.
 */
export function runCopyKills(command: 'get' | 'mirror', kills: number, seed: number) {
  return withCleanups(async (cleanups) => {
    const random = seededRandom(seed)
    const home = mkdtempSync(join(tmpdir(), 'softstate-kills-'))
    cleanups.defer(() => rmSync(home, { recursive: true, force: true }))
    const [source, copy] = [join(home, 'source'), join(home, 'copy')]
    writeVersion(source, 0)
    const share = await shareFolder(source, { stateDir: join(home, 'state'), settleMs: 50 })
    cleanups.defer(share.stop)
    const { name, entryPeers } = share.status()
    const args = [command, name, copy, '--json', '--peer', entryPeers[0]]
    const known = new Set<string>()
    const linesOf = (files: object): string[] =>
      Object.entries(files).flatMap(([path, sum]) =>
        sum === 'an empty folder' ? [] : `${path} ${sum}`,
      )
    const tally = { kills: 0, wholeCopies: 0, leftMixed: 0 }
    let [workMs, startMs, version] = [Number.POSITIVE_INFINITY, 0, 0]

    /** Whether it put the share's root in place before it was killed. */
    async function run(isKilled: boolean): Promise<boolean> {
      const spawnedAtMs = performance.now()
      const cli = new Cli(args, { env: { XDG_STATE_HOME: home }, timeoutMs: WAIT_MS })
      const isEarly = isKilled && random() < EARLY_SHARE
      try {
        const ending = cli.waitForEvent(command === 'get' ? 'done' : 'mirrored', {
          root: share.status().folder.root,
        })
        ending.catch(() => {})
        if (!isEarly) await cli.waitForEvent(command === 'get' ? 'fetching' : 'ready')
        const begunAtMs = performance.now()
        const killAtMs = random() * (isEarly ? startMs : workMs)
        const hasEnded = await Promise.race([
          ending.then(() => true),
          ...(isKilled ? [sleep(killAtMs, false)] : []),
        ])
        if (!isKilled) [startMs, workMs] = [begunAtMs - spawnedAtMs, performance.now() - begunAtMs]
        // The next kills come sooner if this one came too late, and later if not.
        else workMs *= hasEnded ? 0.7 : 1.15
        return hasEnded
      } finally {
        const { stderr } = await cli.stop('SIGKILL')
        assert.doesNotMatch(stderr.join('\n'), /error|set aside|cannot mirror/)
      }
    }

    for (;;) {
      const wanted = snapshot(source)
      for (const line of linesOf(wanted)) known.add(line)
      while (!(await run(tally.wholeCopies > 0 && tally.kills < kills))) {
        tally.kills++
        const lines = existsSync(copy) ? linesOf(snapshot(copy, { own: false })) : []
        assert.deepEqual(
          lines.filter((line) => !known.has(line)),
          [],
        )
        const fresh = lines.filter((line) => linesOf(wanted).includes(line)).length
        if (fresh > 2 && fresh < linesOf(wanted).length) tally.leftMixed++
      }
      assert.deepEqual(snapshot(copy), wanted)
      tally.wholeCopies++
      if (tally.kills >= kills) return tally
      if (command === 'get') {
        rmSync(copy, { recursive: true })
        continue
      }
      const before = share.status().folder.root
      writeVersion(source, ++version)
      const files = Object.keys(snapshot(source)).length
      const isPublished = ({ folder } = share.status()): boolean =>
        folder.root !== before && folder.files >= files - 1
      while (!isPublished()) await sleep(20)
    }
  })
}
