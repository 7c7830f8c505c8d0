import * as fs from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { setUp } from '../test/cli/share-support.js'
import { Cli } from '../test/support/cli.js'
import { writeFiles } from '../test/support/files.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'

test('the start and a dry run name what is hidden, and the flags reach the files', async () => {
  const { folder, run, share } = setUp({ tool: 't', '.env': 'e', '.well-known/a': 'a' })
  fs.chmodSync(join(folder, 'tool'), 0o700)
  const dry = await run('share', folder, '--dry-run')
  expect(dry.stdout).toEqual(['tool'])
  expect(dry.stderr).toEqual([
    'Hidden, and so left out: .env, .well-known. To share one, pass --include <name>.',
    expect.stringMatching(/^warning: only their owner may read .* --modes exec/),
    'Would share 1 file, 1 B.',
  ])
  const cli = share('--json', '--include', '.well-known', '--modes', 'exec')
  await cli.waitForStderr('Hidden, and so left out: .env. ')
  const { addresses } = await cli.waitForEvent('ready')
  for (const [flags, mode] of [
    [[], 0o100],
    [['--modes', 'none'], 0],
  ]) {
    const copy = temporaryFolder()
    await run('get', addresses[0], copy, ...flags)
    expect(fs.readdirSync(copy)).toEqual(['.well-known', 'tool'])
    expect(fs.statSync(join(copy, 'tool')).mode & 0o140).toBe(mode | 0o040)
  }
})

test('a restart on an empty folder leaves the name as it was, unless that is allowed', async () => {
  const { folder, run, share } = setUp({ page: 'text' })
  const first = share('--json')
  const { root } = await first.waitForEvent('named')
  await first.stop()
  fs.rmSync(join(folder, 'page'))
  fs.mkdirSync(join(folder, 'sub'))

  const second = share('--json')
  const { status } = await second.waitForEvent('ready', { root })
  await second.waitForStderr(/it is empty, and its last version was not.*--allow-empty/)
  await second.waitForEvent('named', { root })
  const { verdict } = await (await fetch(`${status}status.json`)).json()
  expect(verdict).toMatchObject({ level: 'bad', next: expect.stringContaining('--allow-empty') })
  writeFiles(folder, { page: 'back' })
  const changed = await second.waitForEvent('changed')
  await second.waitForEvent('named', { root: changed.root })
  await second.stop()
  fs.rmSync(join(folder, 'page'))

  const third = share('--json', '--allow-empty')
  const ready = await third.waitForEvent('ready')
  const got = await run('get', ready.addresses[0], temporaryFolder())
  expect(got.code).toBe(0)
  expect(got.stderr).toContain(`warning: ${ready.root} is empty: it has no files`)
})

test('a log in the folder stays out after a restart that logs elsewhere, and a link counts as a file', async () => {
  const { folder, home, run, share } = setUp({ page: 'text' })
  fs.symlinkSync('page', join(folder, 'link'))
  const log = join(folder, 'share.log')
  const within = ['sh', '-c', `exec "$@" > ${log} 2>&1`, 'sh']
  const first = new Cli(['share', folder], { env: { HOME: home, XDG_STATE_HOME: home }, within })
  onTestFinished(() => first.stop('SIGKILL'))
  await expect.poll(() => fs.readFileSync(log, 'utf8'), { timeout: 30_000 }).toContain(': 2 files')
  await first.stop()

  const dry = await run('share', folder, '--dry-run')
  expect([dry.stdout, dry.stderr.at(-1)]).toEqual([
    ['link -> page', 'page'],
    'Would share 2 files, 4 B.',
  ])
  const second = share()
  await second.waitForStderr('left out share.log: it was the log of this share')
  const root = await second.waitForStdout('Root: ')
  expect(fs.readFileSync(log, 'utf8')).toContain(root)
  fs.rmSync(log)
  writeFiles(folder, { 'share.log': 'a file of the user' })
  await second.waitForStdout('Changed.')
})
