import { spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { closeSync, existsSync, openSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { expect, test } from 'vitest'
import { readInstance } from '../../src/status/instances.js'
import { BIN, runCli } from '../support/cli.js'
import { HELD, serveMadeUpShare } from '../support/share-status.js'
import { temporaryFolder } from '../support/temporary-folder.js'

const status = (home, ...args) => runCli(['status', ...args], { env: { XDG_STATE_HOME: home } })

test('it finds an instance with a state folder of its own, and prints the verdict first', async () => {
  const { home, url } = await serveMadeUpShare()
  const { code, stdout } = await status(home)
  expect(code).toBe(0)
  expect(stdout[0]).toMatch(/^Findable, and keeping up/)
  const text = stdout.join('\n')
  for (const line of [
    /Hashes held +1,200 +900 files, 5\.4 MB/,
    /Replicas per record +3 +median; fewest 1, most 3/,
    /Name +\/ipns\/k51name/,
    /Sample found +16 of 16 +checked \d+ s ago/,
    /Reachable +Loopback/,
    /Served +7 MB/,
    /Sweep position +25%/,
    /█{60} 1,200 hashes/,
    /3,600 accepted/,
    /4 failed/,
    url,
  ]) {
    expect(text).toMatch(line)
  }
})

test('--state names an instance that is not on this user’s list, and --json is one line', async () => {
  const { stateDir } = await serveMadeUpShare()
  const { stdout } = await status(temporaryFolder(), '--state', stateDir, '--json')
  expect(stdout.map((line) => JSON.parse(line))).toMatchObject([{ command: 'share', stateDir }])
})

test('--cid shows one CID, and a file name cannot steer the terminal', async () => {
  const { home } = await serveMadeUpShare({ name: 'a\u001b[2J.txt' })
  const { stdout } = await status(home, '--cid', `${HELD}`)
  expect(stdout[0]).toMatch(/^Announced/)
  expect(stdout).toContain('  in a\\u001b[2J.txt')
  expect(await status(home, '--cid', 'nonsense')).toMatchObject({ code: 2, stdout: [] })
})

test('a closed pipe ends it quietly', async () => {
  const { stateDir } = await serveMadeUpShare()
  const child = spawn(process.execPath, [BIN, 'status', '--state', stateDir])
  child.stdout.destroy()
  expect(await Promise.all([once(child, 'exit'), child.stderr.toArray()])).toEqual([[0, null], []])
})

test('with nothing running it says how to name an instance, and clears what a kill left', async () => {
  const { home, stateDir, url, close } = await serveMadeUpShare()
  await close()
  const { pid } = spawnSync(process.execPath, ['--version'])
  const leftover = join(home, 'softstate', 'running', `${pid}.json`)
  writeFileSync(leftover, JSON.stringify({ format: 1, pid, port: +new URL(url).port, stateDir }))
  expect(await status(home)).toEqual({
    code: 1,
    stdout: [],
    stderr: [expect.stringContaining('--state <dir>')],
  })
  expect(existsSync(leftover)).toBe(false)
  // This process lives on, as one that took over a dead instance's id would.
  expect(await status(home, '--state', stateDir)).toMatchObject({
    code: 1,
    stderr: [expect.stringContaining('found nothing running with')],
  })
})

test('a status.json of format 1 opens, and a damaged one counts as absent', async () => {
  const fixture = fileURLToPath(new URL('../fixtures/status-v1', import.meta.url))
  expect(await readInstance(fixture)).toEqual({
    pid: 4242,
    port: 40123,
    stateDir: '/var/lib/softstate',
  })
  const folder = temporaryFolder()
  for (const text of ['', 'null', '{"format":2}', '{"format":1,"pid":-1,"port":1,"stateDir":""}']) {
    writeFileSync(join(folder, 'status.json'), text)
    expect(await readInstance(folder)).toBeUndefined()
  }
})

test('--cid takes a CID as `find` does', async () => {
  const { home } = await serveMadeUpShare()
  expect((await status(home, '--cid', `/ipfs/${HELD}/`)).stdout[0]).toMatch(/^Announced/)
})

test.runIf(process.platform === 'linux')('a full disk gets one clear line', async () => {
  const { stateDir } = await serveMadeUpShare()
  const full = openSync('/dev/full', 'w')
  const stdio = ['ignore', full, 'pipe']
  const child = spawn(process.execPath, [BIN, 'status', '--state', stateDir], { stdio })
  closeSync(full)
  const [[code], stderr] = await Promise.all([once(child, 'exit'), child.stderr.toArray()])
  expect(code).toBe(1)
  expect(stderr.join('')).toMatch(/^error: Cannot write the output: .*\n$/)
})

test('it reaches a --status-port that `fetch` refuses to use', async () => {
  const { home } = await serveMadeUpShare({ port: 10080 }).catch(() =>
    serveMadeUpShare({ port: 6566 }),
  )
  expect(await status(home)).toMatchObject({ code: 0, stderr: [] })
  expect((await status(home, '--cid', `${HELD}`)).stdout[0]).toMatch(/^Announced/)
})

test('an empty --state is wrong usage', async () => {
  expect(await status(temporaryFolder(), '--state', '')).toMatchObject({
    code: 2,
    stderr: ['error: --state needs a folder'],
  })
})
