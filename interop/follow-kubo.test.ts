import { randomBytes } from 'node:crypto'
import { mkdirSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { Cli } from '../test/support/cli.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'
import { startKubo } from './support/kubo.js'
import { ROOT, run } from './support/project.js'

const IPFS_BIN = process.env.IPFS_BIN ?? 'ipfs'

async function startShare() {
  const { nodes, addresses, stop } = await startKubo(2)
  onTestFinished(stop)
  const [kubo] = nodes
  const folder = temporaryFolder()
  writeFileSync(join(folder, 'note.txt'), 'first')
  const env = { ...kubo.env, XDG_STATE_HOME: temporaryFolder() }
  function start(...args) {
    const cli = new Cli(args, { env })
    onTestFinished(() => cli.stop('SIGKILL'))
    return cli
  }
  const share = start('share', folder, '--json', ...addresses.flatMap((each) => ['--peer', each]))
  const [address] = (await share.waitForEvent('ready')).addresses

  /** Waits until the follower prints the folder's root, then reads it back without the network. */
  async function expectInStep(follower) {
    const root = await kubo.ipfs('add', '--recursive', '--quieter', '--only-hash', folder)
    await follower.waitForStdout(root)
    expect(await kubo.ipfs('pin', 'ls', '--type=recursive', '--quiet')).toContain(root)
    const copy = join(temporaryFolder(), 'copy')
    await kubo.ipfs('--offline', 'get', '--output', copy, root)
    expect(await run(ROOT, 'diff', '--recursive', folder, copy)).toBe('')
  }
  return { folder, share, expectInStep, follow: (...args) => start('follow', address, ...args) }
}

test('follow -- ipfs pin add keeps a Kubo in step with a changing folder', async () => {
  const { folder, follow, expectInStep } = await startShare()
  const follower = follow('--', IPFS_BIN, 'pin', 'add')
  await expectInStep(follower)

  mkdirSync(join(folder, 'media'))
  writeFileSync(join(folder, 'media/large.bin'), randomBytes(3_000_000))
  await expectInStep(follower)

  writeFileSync(join(folder, 'note.txt'), 'edited')
  await expectInStep(follower)

  const { stdout } = await follower.stop()
  rmSync(join(folder, 'media'), { recursive: true })
  const restarted = follow('--', IPFS_BIN, 'pin', 'add')
  await expectInStep(restarted)
  for (const line of [...stdout, ...restarted.stdout]) expect(line).toMatch(/^bafy\w+$/)
})

test('a pin of a version that is no longer served gives way to the newest', async () => {
  const { folder, share, follow, expectInStep } = await startShare()
  const gate = join(temporaryFolder(), 'gate')
  const script = 'echo started; until [ -e "$0" ]; do sleep 0.02; done; exec "$@"'
  const follower = follow(
    '--stale-after',
    '3s',
    '--',
    'sh',
    '-c',
    script,
    gate,
    IPFS_BIN,
    'pin',
    'add',
  )
  await follower.waitForStderr('started')
  writeFileSync(join(folder, 'note.txt'), 'the first text is gone')
  await share.waitForEvent('changed')
  writeFileSync(gate, '')

  await expectInStep(follower)
  expect(follower.stdout).toHaveLength(1)
  expect(follower.stderr).toContainEqual(expect.stringMatching(/skipped .*--stale-after/))
})
