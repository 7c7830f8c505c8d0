import { execFileSync } from 'node:child_process'
import { mkdirSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { Cli, runCli } from '../test/support/cli.js'
import { writeFiles } from '../test/support/files.js'
import { noise, snapshot } from '../test/support/snapshot.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'
import { Internet } from './support/internet.js'
import { type Kubo, startKubo, untilRouted } from './support/kubo.js'
import { startServers } from './support/public-kubo.js'

let kubo: Kubo

beforeAll(async () => {
  // So low that the folder `many` is sharded.
  const config = { 'Import.UnixFSHAMTDirectorySizeThreshold': '2KiB' }
  kubo = (await startKubo(1, { config })).nodes[0]
})

afterAll(() => kubo?.stop())

function sample() {
  const many = Array.from({ length: 100 }, (_, n) => [`many/file-${n}`, `${n}`])
  const files = { 'large.bin': noise(1_500_000), 'a/b/caf\u00e9': 'text', empty: '' }
  const folder = writeFiles(temporaryFolder(), { ...files, ...Object.fromEntries(many) })
  mkdirSync(join(folder, 'nothing'))
  symlinkSync('a/b', join(folder, 'link'))
  return folder
}

function start(args, options = {}) {
  const cli = new Cli([...args, '--json'], {
    env: { XDG_STATE_HOME: temporaryFolder() },
    ...options,
  })
  onTestFinished(async () => void (await cli.stop('SIGKILL')))
  return cli
}

test.each([
  '--cid-version=0 --raw-leaves=false --chunker=size-262144',
  '--trickle --raw-leaves=false --chunker=size-4096 --hash=blake2b-256',
  '--inline --raw-leaves=false --chunker=rabin-2048-8192-16384 --hash=sha2-512 --preserve-mode',
  '--chunker=buzhash --hash=blake3',
])('get reads what `ipfs add %s` writes', async (flags) => {
  const [folder, copy] = [sample(), temporaryFolder()]
  const root = await kubo.ipfs('add', '-r', '-Q', ...flags.split(' '), folder)
  const { code, stderr } = await runCli(['get', root, copy, '--peer', kubo.address])
  expect(code, stderr.join('\n')).toBe(0)
  expect(snapshot(copy)).toEqual(snapshot(folder))
  // By the name's hash, through Kubo's shards.
  const cwd = temporaryFolder()
  await runCli(['get', `${root}/many/file-77`, '--peer', kubo.address], { cwd })
  expect(snapshot(cwd)).toEqual({ 'file-77': '77' })
})

test('with the origin stopped, a new Kubo resolves the name and fetches all from a mirror', async () => {
  const [folder, copy] = [writeFiles(sample(), { new: 'to Kubo' }), join(temporaryFolder(), 'copy')]
  const share = start(['share', folder, '--peer', kubo.address])
  const { name, root } = await share.waitForEvent('named')
  const mirror = start(['mirror', name, temporaryFolder(), '--peer', kubo.address])
  await mirror.waitForEvent('announced', { root })
  await share.stop()
  const [reader] = (await startKubo(1, { join: [kubo.address] })).nodes
  onTestFinished(() => reader.stop())
  await untilRouted(reader)
  await reader.ipfs('--timeout=90s', 'get', `/ipns/${name}`, '-o', copy)
  expect(snapshot(copy)).toEqual(snapshot(folder))
})

test('get fetches a name through two NATs', async () => {
  const internet = await Internet.create()
  onTestFinished(internet.destroy)
  const servers = await startServers(internet, 3)
  onTestFinished(async () => void (await Promise.all(servers.map((server) => server.stop()))))
  const network = ['--public', '--peer', servers[0].address]
  const folder = writeFiles(temporaryFolder(), { 'large.bin': noise(20_000_000) })
  const share = start(['share', folder, ...network], await internet.addHome())
  const { name } = await share.waitForEvent('ready')
  await share.waitForEvent('reachability', { kind: 'punched' })
  await share.waitForEvent('announced')
  const copy = temporaryFolder()
  const { within } = await internet.addHome()
  const result = await runCli(['get', name, copy, ...network], { within, timeoutMs: 90_000 })
  expect(result).toMatchObject({ code: 0 })
  execFileSync('diff', ['-r', folder, copy])
})
