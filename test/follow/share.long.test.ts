import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { Cli, runCli } from '../support/cli.js'
import { freeAddress } from '../support/free-port.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { startFollower } from './support.js'

test('follow prints each version of a real share once, across a SIGKILL of the share', async () => {
  const [folder, home] = [temporaryFolder(), temporaryFolder()]
  const env = { XDG_STATE_HOME: home }
  const write = (text) => writeFileSync(join(folder, 'note.txt'), text)
  async function startShare(...flags) {
    const cli = new Cli(['share', folder, '--json', ...flags], { env })
    onTestFinished(() => cli.stop('SIGKILL'))
    return { cli, ...(await cli.waitForEvent('ready')) }
  }

  write('first')
  const before = await startShare('--listen', await freeAddress())
  const follower = await startFollower([before.addresses[0]], home)
  await follower.waitForStdout(before.root)
  write('the second')
  const { root: second } = await before.cli.waitForEvent('changed')
  await follower.waitForStdout(second)

  await before.cli.stop('SIGKILL')
  const { duplicates } = (await follower.report()).versions
  await startShare()
  await follower.untilVersions((versions) => versions.duplicates > duplicates)
  write('first')
  await follower.waitForStdout(before.root)

  const { stdout } = await runCli(['status', '--json'], { env })
  expect(stdout.map((line) => JSON.parse(line))).toMatchObject([
    { command: 'follow', verdict: { level: 'good' } },
    { command: 'share', folder: { root: before.root }, feed: { followers: 1 } },
  ])
  expect((await follower.stop()).stdout).toEqual([before.root, second, before.root])
})
