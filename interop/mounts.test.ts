import * as fs from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { Cli, runCli } from '../test/support/cli.js'
import { writeFiles } from '../test/support/files.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'
import { startMountNamespace } from './support/mount-namespace.js'

const eventually = (read) => expect.poll(read, { timeout: 30_000, interval: 50 })
const verdictAt = async (page) => (await (await fetch(`${page}status.json`)).json()).verdict

/** The share runs in a mount namespace of its own, and the mirror outside it. */
async function setUp() {
  const top = fs.realpathSync(temporaryFolder())
  const { within, run } = await startMountNamespace()
  const sh = (script) => run('sh', '-ec', `cd ${top}; ${script}`)
  const env = { XDG_STATE_HOME: join(top, 'state') }
  async function start(args, options = {}) {
    const cli = new Cli([...args, '--json'], { env, ...options })
    onTestFinished(() => cli.stop('SIGKILL').then(() => {}))
    return Object.assign(cli, { ready: await cli.waitForEvent('ready') })
  }
  const peer = ['--peer', (await start(['hub'])).ready.addresses[0]]
  const copy = join(top, 'copy')
  const listCopy = () =>
    fs
      .readdirSync(copy, { recursive: true })
      .filter((path) => !path.startsWith('.'))
      .sort()
  return {
    top,
    sh,
    listCopy,
    share: (...flags) =>
      start(['share', join(top, 'site'), '--settle', '100ms', ...peer, ...flags], { within }),
    dryRun: () => runCli(['share', join(top, 'site'), '--dry-run'], { env, within }),
    mirror: ({ ready }) => start(['mirror', ready.name, copy, ...peer]),
  }
}

test.each([
  ['another file system', 'mount -t tmpfs disk disk'],
  ['a bind mount from the same one', 'true'],
])('mirrors keep a subfolder whose disk is unmounted: %s', async (_name, makeDisk) => {
  const { top, sh, share, dryRun, mirror, listCopy } = await setUp()
  writeFiles(top, { 'site/page': 'page' })
  const mount = 'mount --bind disk "site/my disk"'
  sh(`mkdir disk "site/my disk"; ${makeDisk}; echo photo > disk/photo; ${mount}`)
  let origin = await share()
  const copy = await mirror(origin)
  await copy.waitForEvent('mirrored')
  const kept = ['my disk', 'my disk/photo', 'page']
  async function expectKept(newFile) {
    await origin.waitForStderr('cannot read my disk: its disk is not mounted')
    expect(await verdictAt(origin.ready.status)).toMatchObject({
      level: 'bad',
      detail: expect.stringContaining('my disk (its disk is not mounted)'),
    })
    const { stdout, stderr } = await dryRun()
    expect(stdout).toEqual(kept.slice(2))
    expect(stderr.join()).toContain('cannot read my disk: its disk is not mounted. Mirrors keep')
    sh(`echo new > site/${newFile}`)
    kept.push(newFile)
    await eventually(listCopy).toEqual(kept)
    await copy.waitForEvent('mirrored')
  }

  sh('umount "site/my disk"')
  await expectKept('while-running')
  sh(mount)
  await eventually(async () => (await verdictAt(origin.ready.status)).level).toBe('good')

  await origin.stop('SIGKILL')
  // A job that did not notice has written into the bare mount point.
  sh('umount "site/my disk"; echo stray > "site/my disk/stray"')
  origin = await share()
  await expectKept('while-stopped')

  sh('rm -r "site/my disk"')
  await eventually(listCopy).toEqual(kept.slice(2))
  await eventually(async () => (await verdictAt(origin.ready.status)).level).toBe('good')
})

test('mirrors keep an unmounted disk whose parent is renamed, running or stopped', async () => {
  const { top, sh, share, mirror, listCopy } = await setUp()
  writeFiles(top, { 'site/a/page': 'page', 'disk/photo': 'photo' })
  sh('mkdir site/a/photos; mount --bind disk site/a/photos')
  const origin = await share()
  await (await mirror(origin)).waitForEvent('mirrored')
  const below = (name) => ['', '/page', '/photos', '/photos/photo'].map((path) => name + path)
  sh('umount site/a/photos; mv site/a site/b')
  await eventually(listCopy).toEqual(below('b'))
  await origin.stop()
  sh('mv site/b site/c')
  await (await share()).waitForStderr('cannot read c/photos: its disk is not mounted')
  await eventually(listCopy).toEqual(below('c'))
})

test('a new reader gets all but the part whose disk is unmounted', async () => {
  const { top, sh, share } = await setUp()
  writeFiles(top, { 'site/page': 'page', 'disk/photo': 'photo' })
  sh('mkdir site/photos; mount --bind disk site/photos')
  const origin = await share()
  sh('umount site/photos')
  await origin.waitForEvent('unreadable', { path: 'photos' })
  const got = await runCli(['get', origin.ready.addresses[0], join(top, 'got'), '--timeout', '15s'])
  expect([got.code, got.stderr.at(-1)]).toEqual([1, expect.stringContaining('photos')])
  expect(fs.readdirSync(join(top, 'got')).filter((name) => !name.startsWith('.'))).toEqual(['page'])
})

test('a mount point that is made anew is still bare, until it is excluded or a folder replaces it', async () => {
  const { top, sh, share } = await setUp()
  writeFiles(top, { 'site/page': 'page', 'a/x': 'x', 'b/y': 'y' })
  sh('mkdir site/a site/b; mount --bind a site/a; mount --bind b site/b')
  const unreadableAtStart = async (...flags) => {
    const origin = await share(...flags)
    const { unreadable } = await (await fetch(`${origin.ready.status}status.json`)).json()
    await origin.stop()
    return unreadable.entries.map(({ path }) => path).sort()
  }
  expect(await unreadableAtStart()).toEqual([])
  sh('umount site/a site/b; rmdir site/a site/b; mkdir site/a site/b')
  expect(await unreadableAtStart()).toEqual(['a', 'b'])
  sh('rmdir site/a; cp -r a site/a')
  expect(await unreadableAtStart('--exclude', 'b')).toEqual([])
  expect(await unreadableAtStart()).toEqual([])
})

test('the name stays while the disk of the shared folder itself is unmounted', async () => {
  const { top, sh, share } = await setUp()
  writeFiles(top, { 'disk/page': 'page', 'site/stray': 'stray' })
  sh('mount --bind disk site')
  const first = await share()
  const { root } = await first.waitForEvent('named')
  sh('umount site')
  await first.waitForStderr('(its disk is not mounted)')
  await first.stop()
  const second = await share()
  await second.waitForEvent('named', { root })
  expect((await verdictAt(second.ready.status)).level).toBe('bad')
  sh('mount --bind disk site')
  await second.waitForEvent('changed', { root })
  await second.stop()
  sh('umount site')
  expect((await share('--allow-empty')).ready.root).not.toBe(root)
})

test('a folder that a sandbox mounted on itself is shared outside the sandbox too', async () => {
  const { top, sh, share } = await setUp()
  writeFiles(top, { 'site/page': 'page' })
  sh('mount --bind site site')
  await (await share()).stop()
  sh('umount site')
  await (await share()).waitForEvent('announced')
})
