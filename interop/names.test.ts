import { execFileSync } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { renameSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { Cli, runCli } from '../test/support/cli.js'
import { writeFiles } from '../test/support/files.js'
import { freeAddress } from '../test/support/free-port.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'
import { startKubo, untilRouted } from './support/kubo.js'

function commands() {
  const env = { XDG_STATE_HOME: temporaryFolder() }
  return (...args) => {
    const cli = new Cli([...args, '--json'], { env })
    onTestFinished(async () => void (await cli.stop('SIGKILL')))
    return cli
  }
}

async function kubos(count, options) {
  const swarm = await startKubo(count, options)
  onTestFinished(() => swarm.stop())
  if (count > 1 || options?.join) await Promise.all(swarm.nodes.map(untilRouted))
  return swarm.nodes
}

const resolve = (kubo, name) => kubo.ipfs('name', 'resolve', '--nocache', `/ipns/${name}`)

test('Kubo resolves the newest root after an edit and after a restart, and with the share down', async () => {
  const [server, other] = await kubos(2)
  const [start, folder] = [commands(), writeFiles(temporaryFolder(), { a: '1' })]
  const flags = ['--peer', server.address, '--settle', '50ms', '--listen', await freeAddress()]
  const share = () => start('share', folder, ...flags)
  const first = share()
  const { name, root } = await first.waitForEvent('ready')
  await first.waitForEvent('named')
  expect(await resolve(other, name)).toBe(`/ipfs/${root}`)

  renameSync(join(writeFiles(temporaryFolder(), { a: '2' }), 'a'), join(folder, 'a'))
  const edited = await first.waitForEvent('named')
  expect(edited.root).not.toBe(root)
  expect(await resolve(other, name)).toBe(`/ipfs/${edited.root}`)
  await first.stop()

  writeFiles(folder, { a: '1' })
  const second = share()
  await second.waitForEvent('named', { name, root })
  await second.waitForEvent('announced')
  const [stranger] = await kubos(1, { join: [server.address] })
  expect(await stranger.ipfs('--timeout=60s', 'cat', `/ipns/${name}/a`)).toBe('1')
  expect((await second.stop()).stderr.join()).not.toMatch('warning')
  expect(await resolve(other, name)).toBe(`/ipfs/${root}`)
})

test("a hub keeps Kubo's records and name, for find, follow and another Kubo", async () => {
  const start = commands()
  const first = start('hub', '--listen', await freeAddress())
  const { addresses } = await first.waitForEvent('ready')
  const config = {
    'Routing.Type': 'dhtclient',
    'Provide.Enabled': true,
    'Provide.DHT.SweepEnabled': false,
  }
  const [owner] = await kubos(1, { config, join: addresses })
  const root = await owner.ipfs('add', '-rQ', writeFiles(temporaryFolder(), { a: 'from Kubo' }))
  await owner.ipfs('routing', 'provide', root)
  const name = await owner.ipfs('name', 'publish', '-Q', root)
  await first.stop()

  await start('hub').waitForEvent('ready')
  const [reader] = await kubos(1, { config: { 'Routing.Type': 'dhtclient' }, join: addresses })
  expect(await resolve(reader, name)).toBe(`/ipfs/${root}`)
  expect(await reader.ipfs('routing', 'findprovs', '-n1', root)).toBe(owner.peerId)
  expect(await runCli(['find', name, '--peer', addresses[0]])).toMatchObject({
    code: 0,
    stdout: [`${owner.peerId} ${owner.address}`],
  })
  await start('follow', name, '--peer', addresses[0]).waitForEvent('version', { root })
})

test.each([
  ['roots', 1],
  ['entities', 4],
])('Kubo fetches all of a share with --provide %s', async (provide, blocks) => {
  const [server] = await kubos(1)
  const folder = writeFiles(temporaryFolder(), { 'sub/big': randomBytes(3e6), small: 's' })
  const share = commands()('share', folder, '--peer', server.address, '--provide', provide)
  const { root } = await share.waitForEvent('announced', { blocks })
  const [reader] = await kubos(1, { join: [server.address] })
  const copy = join(temporaryFolder(), 'copy')
  await reader.ipfs('--timeout=60s', 'get', root, '-o', copy)
  execFileSync('diff', ['-r', folder, copy])
})
