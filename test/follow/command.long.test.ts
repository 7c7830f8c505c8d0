import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { temporaryFolder } from '../support/temporary-folder.js'
import { rootOf, startFollower, startSender } from './support.js'

const [a, b] = ['a', 'b'].map(rootOf)

test('the command gets the root last, with no shell, and its output stays off stdout', async () => {
  const sender = await startSender()
  const follower = await startFollower([sender.address, '--', 'echo', '$HOME;', '--state', '*'])
  await sender.say(1, 'a')
  await follower.waitForStdout(a)
  const { stdout, stderr } = await follower.stop()
  expect(stdout).toEqual([a])
  expect(stderr).toContain(`$HOME; --state * ${a}`)
})

test('a run that fails, or cannot start, is tried again at the next repeat', async () => {
  const sender = await startSender()
  const program = join(temporaryFolder(), 'program')
  const exitWith = (code) => writeFileSync(program, `#!/bin/sh\nexit ${code}\n`, { mode: 0o755 })
  const follower = await startFollower([sender.address, '--', program])

  await sender.say(1, 'a')
  await follower.waitForStderr('no such program')
  exitWith(3)
  await sender.say(1, 'a')
  await follower.waitForStderr('exited with status 3')
  expect((await follower.report()).verdict.headline).toBe('Behind: the command failed')
  expect(follower.stdout).toEqual([])

  exitWith(0)
  await sender.say(1, 'a')
  await follower.untilVersions(({ handled }) => handled === 1)
  await sender.say(1, 'a')
  await follower.untilVersions(({ duplicates }) => duplicates === 1)
  expect((await follower.stop()).stdout).toEqual([a])
})

test('a failed run is promised another try only if no newer version waits', async () => {
  const sender = await startSender()
  const folder = temporaryFolder()
  const script = 'until [ -e "$0/go" ]; do sleep 0.02; done; exit 1'
  const follower = await startFollower([sender.address, '--', 'sh', '-c', script, folder])
  await sender.say(1, 'a')
  await sender.say(2, 'b')
  await follower.untilVersions(({ waiting }) => waiting === 2)
  writeFileSync(join(folder, 'go'), '')
  expect(await follower.waitForStderr(a)).toMatch(/going on with a newer version$/)
  expect(await follower.waitForStderr(b)).toMatch(/the next repeat tries again$/)
})

test('a slow command runs one at a time, behind a bounded queue', async () => {
  const sender = await startSender()
  const folder = temporaryFolder()
  const script = 'cd "$0"; echo "+$1" >>log; until [ -e go ]; do sleep 0.02; done; echo "-$1" >>log'
  const follower = await startFollower([sender.address, '--', 'sh', '-c', script, folder])
  for (let version = 1; version <= 70; version++) await sender.say(version, version)
  await follower.untilVersions(({ waiting, skipped }) => waiting === 65 && skipped === 5)
  await follower.waitForStderr(`skipped ${rootOf(2)}`)

  writeFileSync(join(folder, 'go'), '')
  await follower.waitForStdout(rootOf(70))
  const expected = [1, ...Array.from({ length: 64 }, (_, index) => 7 + index)].map(rootOf)
  expect(follower.stdout).toEqual(expected)
  const log = readFileSync(join(folder, 'log'), 'utf8')
  expect(log).toBe(expected.map((root) => `+${root}\n-${root}\n`).join(''))
})

test('a stop ends the running command, and its version runs again next time', async () => {
  const sender = await startSender()
  const first = await startFollower([
    sender.address,
    '--',
    'sh',
    '-c',
    'echo pid $$; exec sleep 60',
  ])
  await sender.say(2, 'b')
  const pid = Number((await first.waitForStderr(/^pid/)).slice(4))
  expect(await first.stop('SIGTERM')).toMatchObject({ code: 0, stdout: [] })
  expect(() => process.kill(pid, 0)).toThrow('ESRCH')
  await sender.untilAlone()

  const second = await startFollower([sender.address, '--', 'true'], first.home)
  await sender.say(1, 'a')
  await sender.say(2, 'b')
  await second.waitForStdout(b)
  expect(second.stdout).toEqual([b])
})

test('a program path that leads through a file is a failed run, like any other', async () => {
  const sender = await startSender()
  const follower = await startFollower([sender.address, '--', join(process.execPath, 'program')])
  await sender.say(1, 'a')
  await follower.waitForStderr('could not be started')
  expect(await follower.stop()).toMatchObject({ code: 0, stdout: [] })
})

test('a run that is cut short is not handled, even if it then exits with 0', async () => {
  const sender = await startSender()
  const script =
    'process.on("SIGTERM", () => process.exit(0)); console.log("up"); setInterval(Date, 1e3)'
  const follower = await startFollower([sender.address, '--', process.execPath, '-e', script])
  await sender.say(1, 'a')
  await follower.waitForStderr(/^up/)
  expect(await follower.stop('SIGTERM')).toMatchObject({ code: 0, stdout: [] })
})

test.each(['SIGTERM', 'SIGKILL'])(
  '%s to a follower also ends what its run started',
  async (how) => {
    const sender = await startSender()
    const script = 'sh -c "echo up; sleep 5; echo survived"; echo survived'
    const follower = await startFollower([sender.address, '--', 'sh', '-c', script])
    await sender.say(1, 'a')
    await follower.waitForStderr(/^up/)
    // This waits for the end of stderr, which every process of the run holds open.
    expect((await follower.stop(how)).stderr).not.toContain('survived')
  },
)

test('a SIGKILL in the instant in which a run starts ends the run', async () => {
  const sender = await startSender()
  const folder = temporaryFolder()
  const script = 'read id <"$0/id"; kill -s KILL $id; sleep 5; echo survived'
  const follower = await startFollower([sender.address, '--', 'sh', '-c', script, folder])
  writeFileSync(join(folder, 'id'), `${follower.pid}\n`)
  // The follower may be dead before it has closed the stream.
  await sender.say(1, 'a').catch(() => {})
  const { code, stderr } = await follower.exited
  expect(code).toBeNull()
  expect(stderr).not.toContain('survived')
})

test('a run gets variables whose names no shell takes, and Node’s own', async () => {
  const sender = await startSender()
  vi.stubEnv('app.mode-1', 'kept')
  vi.stubEnv('NODE_ENV', 'staging')
  onTestFinished(() => vi.unstubAllEnvs())
  const script = 'console.log("got", process.env["app.mode-1"], process.env.NODE_ENV)'
  const follower = await startFollower([sender.address, '--', process.execPath, '-e', script])
  await sender.say(1, 'a')
  expect(await follower.waitForStderr(/^got/)).toBe('got kept staging')
})

test('a run whose guard is killed has failed', async () => {
  const sender = await startSender()
  const script = 'echo guard $PPID; exec sleep 5'
  const follower = await startFollower([sender.address, '--', 'sh', '-c', script])
  await sender.say(1, 'a')
  process.kill(Number((await follower.waitForStderr(/^guard/)).slice(6)), 'SIGKILL')
  await follower.waitForStderr('its guard was ended')
  expect((await follower.stop()).stdout).toEqual([])
})
