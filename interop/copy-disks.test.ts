import { execFileSync } from 'node:child_process'
import * as fs from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { Cli, runCli } from '../test/support/cli.js'
import { Blocks, startHolder } from '../test/support/content.js'
import { eventually, startTestnet } from '../test/support/dht.js'
import { writeFiles } from '../test/support/files.js'
import { startOrigin } from '../test/support/mirrors.js'
import { noise, snapshot, summaries } from '../test/support/snapshot.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'
import { startKubo } from './support/kubo.js'
import { startMountNamespace } from './support/mount-namespace.js'

const FILES = { 'index.html': 'one', 'sub/large.bin': noise(600_000) }

function startMirror(origin, dir, state, within = []) {
  const env = { XDG_STATE_HOME: temporaryFolder() }
  const args = [origin.holder.address, dir, '--peer', origin.peers[0], '--state', state, '--json']
  const cli = new Cli(['mirror', ...args], { env, within })
  onTestFinished(async () => void (await cli.stop('SIGKILL')))
  return cli
}

const publish = async (origin, files) => ({
  root: `${await origin.publish(await origin.blocks.import(files))}`,
})

test.each([
  ['another disk at its folder', '', true],
  ['another disk above its folder', 'a/site', true],
  ['a bind mount of the same disk', '', false],
])(
  'a mirror waits while %s is unmounted, and writes nothing there',
  async (_, below, isOwnDisk) => {
    const [origin, mounts] = [await startOrigin(), await startMountNamespace()]
    const disk = isOwnDisk ? mounts.addDisk('20m') : temporaryFolder()
    const [point, state] = [temporaryFolder(), temporaryFolder()]
    const dir = join(point, below)
    mounts.run('mount', '--bind', disk, point)
    const first = startMirror(origin, dir, state, mounts.within)
    await first.waitForEvent('mirrored', await publish(origin, FILES))

    // In the middle of an update, which has folders to make and needs one block more.
    const files = { 'index.html': 'two', 'new/er/large.bin': FILES['sub/large.bin'] }
    origin.holder.read = async (id) => {
      const block = origin.blocks.get(id)
      if (`${block}` !== 'two') return block
      mounts.run('umount', '--lazy', point)
      origin.holder.read = async (id) => origin.blocks.get(id)
      return block
    }
    const version = await publish(origin, files)
    await first.waitForStderr(`The disk at ${point} is not mounted`)
    expect((await first.stop()).code).toBe(0)

    const second = startMirror(origin, dir, state, mounts.within)
    const { status } = await second.waitForEvent('ready')
    await second.waitForStderr(`The disk at ${point} is not mounted`)
    expect(await (await fetch(new URL('status.json', status))).text()).toContain('is not mounted')
    mounts.run('mount', '--bind', disk, point)
    await second.waitForEvent('mirrored', version)
    expect(snapshot(mounts.seen(dir))).toEqual(summaries(files))
    expect(fs.readdirSync(point)).toEqual([])
    expect(fs.existsSync(join(state, 'set-aside'))).toBe(false)
  },
)

test('a local change reaches a state folder on another disk', async () => {
  const [origin, mounts] = [await startOrigin(), await startMountNamespace()]
  const [dir, state] = [temporaryFolder(), mounts.addDisk('20m')]
  const mirror = startMirror(origin, dir, state, mounts.within)
  await mirror.waitForEvent('mirrored', await publish(origin, FILES))
  const mine = writeFiles(temporaryFolder(), { 'deep/notes': 'my notes' })
  fs.symlinkSync('nowhere', join(mine, 'link'))
  const before = snapshot(mine)
  execFileSync('mkfifo', [join(mine, 'pipe')])
  fs.renameSync(mine, join(dir, 'mine'))
  const { to } = await mirror.waitForEvent('set-aside', { path: 'mine' })
  expect(to.startsWith(`${state}/`)).toBe(true)
  expect(snapshot(mounts.seen(to))).toEqual(before)
  await mirror.waitForEvent('restored')
  expect(snapshot(dir)).toEqual(summaries(FILES))
})

test('a mirror whose state disk fills goes on serving, and recovers', async () => {
  const [origin, mounts] = [await startOrigin(), await startMountNamespace()]
  const [dir, disk] = [temporaryFolder(), mounts.addDisk('8m')]
  const state = join(disk, 'state')
  const mirror = startMirror(origin, dir, state, mounts.within)
  const { addresses } = await mirror.waitForEvent('ready')
  const first = await publish(origin, FILES)
  await mirror.waitForEvent('mirrored', first)
  const filler = mounts.seen(join(disk, 'filler'))
  expect(() => fs.writeFileSync(filler, Buffer.alloc(9e6))).toThrow('ENOSPC')

  // Its records need more than what is left of the log's last page.
  const many = Object.fromEntries(Array.from({ length: 100 }, (_, n) => [`${n}/file`, `${n}`]))
  await publish(origin, { ...FILES, ...many })
  await mirror.waitForStderr('No space left')
  const files = { ...FILES, ...many, last: 'last' }
  const last = await publish(origin, files)
  await mirror.waitForEvent('update-failed', last)
  const { read } = origin.holder
  origin.holder.read = async () => undefined
  const copy = temporaryFolder()
  const got = await runCli(['get', first.root, copy, '--peer', addresses[0]])
  expect(got.code, got.stderr.join('\n')).toBe(0)
  expect(snapshot(copy)).toEqual(summaries(FILES))

  origin.holder.read = read
  fs.rmSync(filler)
  await mirror.waitForEvent('mirrored', last)
  await mirror.stop('SIGKILL')
  // No record was lost behind a torn one: it knows its own files from the user's.
  const again = startMirror(origin, dir, state, mounts.within)
  await again.waitForEvent('mirrored', await publish(origin, FILES))
  expect(snapshot(dir)).toEqual(summaries(FILES))
  expect(again.stdout.join()).not.toContain('set-aside')
})

test.each([
  ['different files', (blocks, n) => [blocks.raw(noise(1e6, n)), 1]],
  ['one file under many names', (blocks) => [blocks.raw(noise(1e6)), 0]],
  [
    'files with their data in a node',
    (blocks, n) => [blocks.node({ type: 'file', data: noise(1e6, n) }), 1],
  ],
])('links that understate the sizes of %s are stopped before the disk is full', async (_, link) => {
  const [mounts, blocks] = [await startMountNamespace(), new Blocks()]
  const disk = mounts.addDisk('20m')
  const root = blocks.directory(Array.from({ length: 40 }, (_, n) => [`${n}`, ...link(blocks, n)]))
  const { address } = await startHolder(await startTestnet(1), blocks)
  const freeBytes = []
  const look = () => {
    const { bavail, bsize } = fs.statfsSync(mounts.seen(disk))
    freeBytes.push(bavail * bsize)
  }
  const timer = setInterval(look, 2)
  const args = ['get', `${root}`, join(disk, 'out'), '--peer', address]
  const { code, stderr } = await runCli(args, mounts).finally(() => clearInterval(timer))
  look()
  expect([code, stderr.at(-1)]).toEqual([1, expect.stringMatching(/has (no )?room for/)])
  expect(Math.min(...freeBytes)).toBeGreaterThan(2e6)
})

test("a mirror that is out of descriptors for 3 s answers Kubo's wants afterwards", async () => {
  const origin = await startOrigin()
  const mirror = startMirror(origin, temporaryFolder(), temporaryFolder())
  const { addresses } = await mirror.waitForEvent('ready')
  const version = await publish(origin, FILES)
  await mirror.waitForEvent('mirrored', version)
  await origin.holder.node.stop()
  const [kubo] = (await startKubo(1)).nodes
  onTestFinished(() => kubo.stop())
  await kubo.ipfs('swarm', 'connect', addresses[0])

  const limit = (files) => execFileSync('prlimit', [`--pid=${mirror.pid}`, `--nofile=${files}:`])
  const copy = join(temporaryFolder(), 'copy')
  limit(3)
  const isDone = vi.fn()
  const getting = kubo.ipfs('--timeout=30s', 'get', version.root, '-o', copy).finally(isDone)
  await eventually(() => kubo.ipfs('bitswap', 'wantlist')).not.toBe('')
  await expect(vi.waitUntil(() => isDone.mock.calls.length, 3_000)).rejects.toThrow('Timed out')
  limit(256)
  await getting
  expect(snapshot(copy)).toEqual(summaries(FILES))
})
