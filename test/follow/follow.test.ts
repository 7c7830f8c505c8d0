import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { closeSync, openSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { BIN, runCli } from '../support/cli.js'
import { addressOf, startGossipNode } from '../support/gossip.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { rootOf, startFollower, startSender } from './support.js'

const [a, b, c] = ['a', 'b', 'c'].map(rootOf)

test('each version is printed once, through repeats, late copies and a SIGKILL', async () => {
  const sender = await startSender()
  const first = await startFollower([sender.address])
  for (const [version, content] of [
    [10, 'a'],
    [10, 'a'],
    [20, 'b'],
    [15, 'c'],
    [30, 'a'],
    [20, 'b'],
  ]) {
    await sender.say(version, content)
  }
  await first.untilVersions(({ handled, late }) => handled === 3 && late === 2)
  expect(await first.report()).toMatchObject({
    verdict: { level: 'good' },
    versions: { duplicates: 1, latest: { version: 30, root: a } },
  })
  const metrics = await (await fetch(`${first.url}metrics`)).text()
  expect(metrics).toContain('softstate_duplicates_dropped_total 1\n')
  expect(await (await fetch(`${first.url}cid/${a}`)).json()).toMatchObject({ held: true })
  expect((await first.stop('SIGKILL')).stdout).toEqual([a, b, a])
  await sender.untilAlone()

  const second = await startFollower([sender.address], first.home)
  await sender.say(25, 'b')
  await second.untilVersions(({ late }) => late === 1)
  expect((await second.report()).verdict.detail).toMatch(/^Only versions older than/)
  await sender.say(30, 'a')
  await second.untilVersions(({ duplicates, late }) => duplicates === 1 && late === 1)
  await sender.say(31, 'c')
  await second.waitForStdout(c)
  expect(await second.stop()).toMatchObject({ code: 0, stdout: [c] })
})

test('it waits for a sender that is down, and reconnects after it restarts', async () => {
  let sender = await startSender()
  await sender.node.stop()
  const follower = await startFollower([sender.address])
  await follower.waitForStderr('cannot reach')
  expect((await follower.report()).verdict.headline).toBe('Not connected')

  sender = await startSender(sender)
  await sender.say(1, 'a')
  await follower.waitForStdout(a)
  await sender.node.stop()
  sender = await startSender(sender)
  await sender.say(1, 'a')
  await sender.say(2, 'b')
  await follower.waitForStdout(b)
  expect(await follower.stop('SIGTERM')).toMatchObject({ code: 0, stdout: [a, b] })
})

test('a higher number for the stored root is no version, and makes those below it late', async () => {
  const [sender, state] = [await startSender(), temporaryFolder()]
  const first = await startFollower([sender.address, '--state', state])
  await sender.say(10, 'a')
  await first.untilVersions(({ handled }) => handled === 1)
  await first.stop()
  await sender.untilAlone()

  const second = await startFollower([sender.address, '--state', state])
  await sender.say(30, 'a')
  await sender.say(20, 'c')
  await sender.say(31, 'b')
  await second.waitForStdout(b)
  expect((await second.stop()).stdout).toEqual([b])
})

test('a state folder is locked while in use, and can later follow another peer', async () => {
  const state = temporaryFolder()
  const [one, other] = [await startSender(), await startSender()]
  const first = await startFollower([one.address, '--state', state])
  await one.say(9, 'a')
  await first.waitForStdout(a)
  const env = { XDG_STATE_HOME: first.home }
  expect(await runCli(['follow', one.address, '--state', state], { env })).toEqual({
    code: 1,
    stdout: [],
    stderr: [expect.stringMatching(/another process/)],
  })
  await first.stop()

  const second = await startFollower([other.address, '--state', state])
  await other.say(9, 'b')
  expect(await second.waitForStdout(b)).toBe(b)
})

test('a damaged version file stops it with one line, and is kept', async () => {
  const { address, node } = await startSender()
  const state = temporaryFolder()
  const path = join(state, `latest-${node.peerId}.json`)
  writeFileSync(path, 'damaged')
  const { code, stderr } = await runCli(['follow', address, '--state', state])
  expect({ code, stderr }).toEqual({ code: 1, stderr: [expect.stringContaining(path)] })
  expect(readFileSync(path, 'utf8')).toBe('damaged')
})

test('an address without a peer id is wrong usage', async () => {
  expect(await runCli(['follow', '/ip4/127.0.0.1/tcp/1'])).toEqual({
    code: 2,
    stdout: [],
    stderr: [expect.stringContaining('/p2p/<peer id>')],
  })
})

test('a closed pipe ends it quietly, and the line that was lost is printed next time', async () => {
  const sender = await startSender()
  const home = temporaryFolder()
  const child = spawn(process.execPath, [BIN, 'follow', sender.address], {
    env: { ...process.env, XDG_STATE_HOME: home },
  })
  onTestFinished(() => child.kill('SIGKILL'))
  const stderr = child.stderr.toArray()
  child.stdout.destroy()
  const exited = once(child, 'exit')
  await sender.say(1, 'a')
  expect(await exited).toEqual([0, null])
  expect((await stderr).join('')).not.toMatch(/error|EPIPE/i)
  await sender.untilAlone()

  const next = await startFollower([sender.address], home)
  await sender.say(1, 'a')
  expect(await next.waitForStdout(a)).toBe(a)
})

test.runIf(process.platform === 'linux')(
  'a full disk under stdout gets one clear line',
  async () => {
    const sender = await startSender()
    const full = openSync('/dev/full', 'w')
    const child = spawn(process.execPath, [BIN, 'follow', sender.address], {
      env: { ...process.env, XDG_STATE_HOME: temporaryFolder() },
      stdio: ['ignore', full, 'pipe'],
    })
    closeSync(full)
    onTestFinished(() => child.kill('SIGKILL'))
    const ended = Promise.all([once(child, 'exit'), child.stderr.toArray()])
    await sender.say(1, 'a')
    const [[code], stderr] = await ended
    expect(code).toBe(1)
    expect(stderr.join('').match(/^error.*/gm)).toEqual([
      expect.stringMatching(/^error: Cannot write the output: /),
    ])
  },
)

test('it goes on when nobody reads its stderr', async () => {
  const sender = await startSender()
  const child = spawn(process.execPath, [BIN, 'follow', sender.address], {
    env: { ...process.env, XDG_STATE_HOME: temporaryFolder() },
  })
  onTestFinished(() => child.kill('SIGKILL'))
  child.stderr.destroy()
  void sender.say(1, 'a').catch(() => {})
  const [output] = await Promise.race([once(child.stdout, 'data'), once(child, 'exit')])
  expect(`${output}`).toBe(`${a}\n`)
})

test('it says so when the address is that of a node which shares nothing', async () => {
  const server = await startGossipNode({ pubsub: null })
  const follower = await startFollower([`${addressOf(server)}`])
  expect(await follower.waitForStderr('warning')).toContain('is no share')
})

test('many peers bring no warning from Node', async () => {
  const sender = await startSender()
  await sender.node.stop()
  const peers = []
  for (let count = 0; count < 11; count++) {
    const gone = await startSender()
    await gone.node.stop()
    peers.push('--peer', gone.address)
  }
  const follower = await startFollower([sender.address, ...peers])
  for (let count = 0; count < 12; count++) await follower.waitForStderr('cannot reach')
  expect((await follower.stop()).stderr.join('\n')).not.toContain('MaxListeners')
})

test('a --state that is empty or a file gets one clear line', async () => {
  const { address } = await startSender()
  const follow = (state) => runCli(['follow', address, '--state', state])
  expect(await follow('')).toMatchObject({ code: 2, stderr: ['error: --state needs a folder'] })
  expect(await follow(BIN)).toMatchObject({
    code: 1,
    stderr: [`error: The state folder ${BIN} is not a folder`],
  })
})
