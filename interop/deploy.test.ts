import { execFile } from 'node:child_process'
import { readdirSync, readFileSync, realpathSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { expect, onTestFinished, test } from 'vitest'
import { startHub } from '../src/apps/hub/index.js'
import { plainOf, secretOf } from '../test/group/support.js'
import { BIN, Cli, runCli } from '../test/support/cli.js'
import { writeFiles } from '../test/support/files.js'
import { startOrigin } from '../test/support/mirrors.js'
import { startShare } from '../test/support/shares.js'
import { noise, snapshot } from '../test/support/snapshot.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'

const exec = promisify(execFile)
const page = readFileSync(new URL('../docs/files/mirror.md', import.meta.url), 'utf8')
const [recipe] = /#!\/bin\/sh[^`]+/.exec(page)

async function shareInClosedGroup(files) {
  const hub = await startHub({ closed: true, stateDir: temporaryFolder() })
  onTestFinished(() => hub.stop())
  const [address] = hub.status().addresses
  const share = await startShare(writeFiles(temporaryFolder(), files), { peers: [address] })
  await share.untilEvent('announced')
  return { address, name: `/ipns/${share.status().name}`, root: share.root() }
}

test('with the recipe, a reader finds one whole version behind the link, through a failure and a return', async () => {
  const home = writeFiles(temporaryFolder(), { 'release.sh': recipe, www: 'in the way' })
  const { blocks, publish, holder } = await startOrigin()
  const filesOf = (version) =>
    Object.fromEntries(Array.from({ length: 40 }, (_, at) => [`d${at % 4}/${at}`, `${version}`]))
  const release = async (version) => `${await publish(await blocks.import(filesOf(version)))}`
  const first = await release(1)
  const command = ['sh', 'release.sh', 'site', 'www']
  const args = ['mirror', holder.address, 'site', '--json', '--state', 'state', '--', ...command]
  const mirror = new Cli(args, { cwd: home })
  onTestFinished(async () => void (await mirror.stop('SIGKILL')))
  await mirror.waitForEvent('run-failed', { root: first, reason: 'sh exited with status 1' })
  await exec('rm', [join(home, 'www')])
  await mirror.waitForEvent('ran', { root: first })

  const served = () => snapshot(realpathSync(join(home, 'www/current')))
  const seen = new Set()
  const look = () => {
    const contents = Object.values(served())
    seen.add(`${contents.length} of ${[...new Set(contents)]}`)
  }
  const reader = setInterval(look, 2)
  onTestFinished(() => clearInterval(reader))
  for (const version of [2, 3, 4, 3, 1]) {
    await mirror.waitForEvent('ran', { root: await release(version) })
    expect(served()).toEqual(filesOf(version))
    look()
  }
  clearInterval(reader)
  expect([...seen].sort()).toEqual(['40 of 1', '40 of 2', '40 of 3', '40 of 4'])
  expect(readdirSync(join(home, 'www/softstate-releases'))).toHaveLength(3)
  expect((await mirror.stop()).code).toBe(0)
})

test('the recipe removes only what it made, and shared uploads outlast its releases', async () => {
  const mine = {
    'old/a': 'mine',
    'next/a': 'mine',
    'releases/0/a': 'mine',
    'shared/uploads/a': 'mine',
  }
  const home = writeFiles(temporaryFolder(), { 'release.sh': recipe })
  const www = writeFiles(join(home, 'www'), mine)
  function release(version) {
    writeFiles(home, { 'site/index': `${version}` })
    return exec('sh', ['release.sh', 'site', 'www', `root${version}`], { cwd: home })
  }
  await release(1)
  writeFiles(www, { 'current/stray': 'stray', 'current/uploads/b': 'upload' })
  const first = realpathSync(join(www, 'current'))
  for (const version of [2, 3, 4, 5])
    expect((await release(version)).stderr).toContain('has been written to')
  expect(snapshot(www)).toMatchObject(mine)
  expect(readFileSync(join(first, 'stray'), 'utf8')).toBe('stray')
  expect(readFileSync(join(www, 'current/uploads/b'), 'utf8')).toBe('upload')
  expect(readdirSync(join(www, 'softstate-releases'))).toEqual(['1', '3', '4', '5'])

  writeFiles(home, { 'site/uploads/c': 'published' })
  await expect(release(6)).rejects.toThrow('uploads')
  expect(readFileSync(join(www, 'current/index'), 'utf8')).toBe('5')
})

test('in a closed group, --once adopts a folder, exits as its command does, and gives that no secret', async () => {
  const { address, name, root } = await shareInClosedGroup({ a: 'new' })
  const files = { a: 'old', 'uploads/b': 'mine' }
  const dir = writeFiles(temporaryFolder(), files)
  const env = {
    SOFTSTATE_SECRET: secretOf(address),
    HUB: address,
    XDG_STATE_HOME: temporaryFolder(),
  }
  const mirror = (...args) =>
    runCli(['mirror', name, dir, '--peer', plainOf(address), '--ignore', '/uploads', ...args], {
      env,
    })
  const preview = await mirror('--adopt', '--dry-run', '--', 'false')
  expect(preview).toMatchObject({ code: 0, stdout: ['set-aside  a', 'add        a'] })
  expect([snapshot(dir), readdirSync(env.XDG_STATE_HOME)]).toEqual([files, []])

  const failed = await mirror('--adopt', '--once', '--', 'false')
  expect([failed.code, failed.stderr.at(-1)]).toEqual([1, 'error: false exited with status 1'])
  expect(snapshot(dir)).toEqual({ ...files, a: 'new' })
  const command = ['sh', '-c', 'env; echo "last $1"', 'sh']
  const ran = await mirror('--once', '--json', '--', ...command)
  expect(ran.code).toBe(0)
  expect(JSON.parse(ran.stdout.at(-1))).toMatchObject({ event: 'done', root, ran: true })
  expect(ran.stderr).toEqual(expect.arrayContaining([`last ${root}`, `HUB=${plainOf(address)}`]))
  expect(ran.stderr.join()).not.toContain(secretOf(address))
  const again = await mirror('--once', '--', ...command)
  expect([again.code, again.stderr]).toEqual([0, [expect.stringContaining('has already run')]])
  expect((await mirror('--once', '--', 'false')).code).toBe(1)

  const later = (...args) =>
    runCli(['mirror', name, dir, '--peer', plainOf(address), ...args], { env })
  expect(await later('--dry-run')).toMatchObject({ code: 0, stdout: [] })
  expect((await later('--dry-run', '--no-ignore')).stdout.join()).toContain('set-aside  uploads')
})

test('wrong usage exits with 2, and runs no stray argument', async () => {
  const mirror = ['mirror', 'target', temporaryFolder()]
  for (const [args, words] of [
    [[...mirror, '--ignore', 'a.sh', 'b.sh'], 'Put -- before a command'],
    [[...mirror, '--', ''], 'the command is empty'],
    [[...mirror, '--timeout', '1s'], 'goes with --once'],
    [['cat', 'target', '--range', '5'], 'as in HTTP'],
    [['cat', 'target', '--range', '5-4'], '--range needs'],
  ]) {
    const { code, stderr } = await runCli(args)
    expect([code, stderr.join()]).toEqual([2, expect.stringContaining(words)])
  }
})

test('ls and cat read in a closed group, keep nothing, print names as text, and refuse a stranger', async () => {
  const [large, odd] = [noise(5_000_000), 'a\u001b[2J\nb\u202e']
  const { address, name } = await shareInClosedGroup({ [odd]: 'x', 'sub/large': large })
  const cwd = temporaryFolder()
  const env = { ...process.env, HOME: cwd, XDG_STATE_HOME: cwd, TMPDIR: cwd }
  const run = (...args) => runCli([...args, '--peer', address], { cwd, env })
  expect(await run('ls', name)).toMatchObject({
    code: 0,
    stdout: ['file       1  a\\u001b[2J\\u000ab\\u202e', 'directory  -  sub'],
  })
  expect((await run('ls', name, '--json')).stdout.map((line) => JSON.parse(line))).toMatchObject([
    { event: 'entry', name: odd, kind: 'file', size: 1 },
    { name: 'sub', kind: 'directory' },
  ])

  const cat = [process.execPath, BIN, 'cat', `${name}/sub/large`, '--peer', address]
  const shell = (script) =>
    exec('bash', ['-o', 'pipefail', '-c', script, 'bash', ...cat], {
      cwd,
      env,
      encoding: 'buffer',
      maxBuffer: 1e7,
    })
  expect((await shell('"$@"')).stdout.equals(large)).toBe(true)
  expect((await shell('"$@" --range 1048570-1048580')).stdout).toEqual(
    large.subarray(1048570, 1048581),
  )
  expect((await shell('"$@" --range -3')).stdout).toEqual(large.subarray(-3))
  const cutShort = await shell('"$@" | head -c 3')
  expect([cutShort.stdout, `${cutShort.stderr}`]).toEqual([large.subarray(0, 3), ''])
  expect(readdirSync(cwd)).toEqual([])

  const stranger = await runCli(['cat', `${name}/sub/large`, '--peer', plainOf(address)])
  expect(stranger).toMatchObject({ code: 1, stdout: [] })
  expect(stranger.stderr.join()).toContain('secret')
})
