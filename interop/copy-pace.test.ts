import { readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { expect, onTestFinished, test } from 'vitest'
import { Cli, runCli } from '../test/support/cli.js'
import { Blocks, startHolder } from '../test/support/content.js'
import { startTestnet } from '../test/support/dht.js'
import { writeFiles } from '../test/support/files.js'
import { noise, snapshot, summaries } from '../test/support/snapshot.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'

// Commands with their real timers, against origins that change fast, answer late, or are hostile.

function start(...args) {
  const env = { XDG_STATE_HOME: temporaryFolder() }
  // Beside other tests, the first copy of 50,000 files takes minutes.
  const cli = new Cli([...args, '--json'], { env, timeoutMs: 480_000 })
  onTestFinished(async () => void (await cli.stop('SIGKILL')))
  return cli
}

function keepEditing(path, everyMs) {
  let edits = 0
  const timer = setInterval(() => writeFileSync(path, `edit ${++edits}`), everyMs)
  const stop = () => clearInterval(timer)
  onTestFinished(stop)
  return stop
}

test('a file that is rewritten every 100 ms holds up only itself, in a mirror and in get', async () => {
  const quiet = { 'index.html': 'quiet', 'sub/large.bin': noise(3e6) }
  const folder = writeFiles(temporaryFolder(), { ...quiet, 'sub/busy': 'edit 0' })
  const { addresses } = await start('share', folder).waitForEvent('ready')
  const stopEditing = keepEditing(join(folder, 'sub/busy'), 100)
  writeFileSync(join(folder, 'sub/busy'), 'no longer in the first version')
  const [mirrored, got] = [temporaryFolder(), temporaryFolder()]
  const mirror = start('mirror', addresses[0], mirrored)
  const get = start('get', addresses[0], got, '--timeout', '15s')
  expect((await mirror.waitForEvent('held-back')).missing.entries).toMatchObject([
    { path: 'sub/busy' },
  ])
  await mirror.waitForStderr(/"sub\/busy".*keeps changing/)
  const { code, stderr } = await get.exited
  expect([code, stderr.at(-1)]).toEqual([1, expect.stringContaining('"sub/busy"')])
  for (const copy of [mirrored, got])
    expect(snapshot(copy, { own: false })).toEqual(summaries(quiet))
  stopEditing()
  await mirror.waitForEvent('mirrored')
  expect(snapshot(mirrored)).toEqual(snapshot(folder))
})

test('a mirror places versions of 50,000 files in one folder, of which one is edited every 3 s', async () => {
  const folder = temporaryFolder()
  for (let n = 0; n < 50_000; n++) writeFileSync(join(folder, `file-${n}`), `${n}`)
  // Announcing every block can slow the share so much that it never finds the file at rest.
  const { addresses } = await start('share', folder, '--provide', 'roots').waitForEvent('ready')
  keepEditing(join(folder, 'file-7'), 3_000)
  const dir = temporaryFolder()
  const mirror = start('mirror', addresses[0], dir)
  for (let placed = 0; placed < 3; placed++) await mirror.waitForEvent('mirrored')
  expect(readdirSync(dir).filter((name) => name.startsWith('file-'))).toHaveLength(50_000)
  expect(readFileSync(join(dir, 'file-7'), 'utf8')).toMatch(/^edit \d+$/)
}, 600_000)

test('get ends though its only holder answers each want after 6 s', async () => {
  const blocks = new Blocks()
  const root = blocks.directory({ a: blocks.raw('late') })
  const holder = await startHolder(await startTestnet(1), blocks)
  holder.read = (id) => sleep(6_000, blocks.get(id))
  const dir = temporaryFolder()
  expect((await runCli(['get', `${root}`, dir, '--peer', holder.address])).code).toBe(0)
  expect([snapshot(dir), holder.served.length]).toEqual([{ a: 'late' }, 2])
})

test('get refuses shards and parts that unfold into millions, within a heap of 512 MB', async () => {
  const blocks = new Blocks()
  const repeat = (times, wrap, first) => Array.from({ length: times }).reduce(wrap, first)
  const shard = (links) => blocks.node({ type: 'hamt-sharded-directory', fanout: 256n }, links)
  const slots = Array.from({ length: 256 }, (_, n) => n.toString(16).padStart(2, '0'))
  const shards = repeat(7, (below) => shard(slots.map((slot) => [slot, below])), shard([]))
  const [parts] = repeat(24, (part) => [blocks.file([part, part]), 2 * part[1]], [
    blocks.raw('x'),
    1,
  ])
  const { address } = await startHolder(await startTestnet(1), blocks)
  const env = { NODE_OPTIONS: '--max-old-space-size=512' }
  for (const [root, message] of [
    [shards, 'the same shard twice'],
    [parts, 'more than 4,000,000 blocks'],
  ]) {
    const args = ['get', `${root}`, temporaryFolder(), '--peer', address]
    const { code, stderr } = await runCli(args, { env })
    expect([code, stderr.at(-1)]).toEqual([1, expect.stringContaining(message)])
  }
})
