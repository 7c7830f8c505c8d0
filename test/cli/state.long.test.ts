import { spawn } from 'node:child_process'
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import { cpSync, readdirSync, realpathSync, renameSync, rmSync, symlinkSync } from 'node:fs'
import { basename, join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { startFollower, startSender } from '../follow/support.js'
import { BIN, Cli } from '../support/cli.js'
import { writeFiles } from '../support/files.js'
import { freeAddress } from '../support/free-port.js'
import { until } from '../support/gossip.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { setUp } from './share-support.js'

/** What release 0.1 left after sharing `a.txt` with "alpha" in it, and after following that. */
const RELEASED = new URL('../fixtures/folder-state-0.1/', import.meta.url)
const RELEASED_PEER = '12D3KooWBmqv1GdEzPzPehBbFQ6o8QBmD2uGYAQQmPxw5ZjLFAJX'
const onLinux = test.runIf(process.platform === 'linux')

const deleted = (state) => `error: The state folder ${state} was deleted or replaced`
const peerOf = ({ addresses }) => addresses[0].split('/').at(-1)

function startShare(path, home, { cwd, env, flags = [] } = {}) {
  const cli = new Cli(['share', path, '--json', ...flags], {
    cwd,
    env: { XDG_STATE_HOME: home, ...env },
  })
  onTestFinished(async () => void (await cli.stop('SIGKILL')))
  return cli
}

function deploy(link, files) {
  const release = realpathSync(writeFiles(temporaryFolder(), files))
  symlinkSync(release, `${link}.next`)
  renameSync(`${link}.next`, link)
  return release
}

test('an idle share whose state folder is deleted ends with an error', async () => {
  const state = join(realpathSync(temporaryFolder()), 'state')
  const cli = setUp().share('--json', '--state', state)
  await cli.waitForEvent('announced')
  await cli.waitForEvent('named')
  rmSync(state, { recursive: true })
  const { code, stderr } = await cli.exited
  expect([code, stderr.at(-1)]).toEqual([1, expect.stringContaining(deleted(state))])
})

test('so does a follower, even if it is stopped at once', async () => {
  const state = join(temporaryFolder(), 'state')
  const follower = await startFollower([(await startSender()).address, '--state', state])
  rmSync(state, { recursive: true })
  const { code, stderr } = await follower.stop()
  expect([code, stderr.at(-1)]).toEqual([1, expect.stringContaining(deleted(state))])
})

onLinux.for([
  [0, /^error: .*file too large/im],
  [1, /^warning: cannot use the file index .*file too large/im],
])('under ulimit -f %i, share says what it cannot write', async ([blocks, line]) => {
  const files = Object.fromEntries(Array.from({ length: 100 }, (_, index) => [index, `${index}`]))
  const { folder, home } = setUp(files)
  const script = `ulimit -f ${blocks}; exec "$0" "$1" share "$2"`
  const child = spawn('/bin/sh', ['-c', script, process.execPath, BIN, folder], {
    env: { XDG_STATE_HOME: home },
  })
  onTestFinished(() => void child.kill('SIGKILL'))
  const closed = once(child, 'close')
  let [stdout, stderr] = ['', '']
  child.stdout.on('data', (text) => (stdout += text))
  child.stderr.on('data', (text) => (stderr += text))
  await until(() => stdout.includes('Announced') || (child.exitCode ?? child.signalCode) !== null)
  child.kill('SIGTERM')
  const [code, signal] = await closed
  expect(stderr).toMatch(line)
  expect(signal).toBe(null)
  if (blocks === 0) expect(code).toBe(1)
})

onLinux('the state of 0.1 is adopted, and a deploy keeps the peer id', async () => {
  const [home, link] = [temporaryFolder(), join(temporaryFolder(), 'current')]
  const first = deploy(link, { 'a.txt': 'alpha' })
  const digest = createHash('sha256').update(first).digest('hex').slice(0, 16)
  const shares = join(home, 'softstate/share')
  const copy = (name, to) => cpSync(new URL(name, RELEASED), to, { recursive: true })
  copy('share', join(shares, `${basename(first)}-${digest}`))
  copy('follow', join(home, 'softstate/follow', RELEASED_PEER))

  const before = startShare(link, home, { flags: ['--listen', await freeAddress()] })
  const ready = await before.waitForEvent('ready')
  expect(peerOf(ready)).toBe(RELEASED_PEER)
  const follower = await startFollower([ready.addresses[0]], home)
  await follower.untilVersions(({ duplicates }) => duplicates > 0)
  await before.stop()

  deploy(link, { 'a.txt': 'beta' })
  // As a shell runs it after `cd current`.
  const after = await startShare('.', home, { cwd: link, env: { PWD: link } }).waitForEvent('ready')
  expect(peerOf(after)).toBe(RELEASED_PEER)
  await follower.waitForStdout(after.root)
  expect(follower.stdout).toEqual([after.root])
  expect(readdirSync(shares)).toEqual([expect.stringMatching(/^current-/)])
})

onLinux(
  'a link does not take the identity of a folder that is shared by its own path',
  async () => {
    const [home, link] = [temporaryFolder(), join(temporaryFolder(), 'current')]
    const direct = startShare(deploy(link, { 'a.txt': 'alpha' }), home)
    const own = peerOf(await direct.waitForEvent('ready'))
    await direct.stop()
    expect(peerOf(await startShare(link, home).waitForEvent('ready'))).not.toBe(own)
  },
)
