import { execFileSync } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { Cli } from '../test/support/cli.js'
import { writeFiles } from '../test/support/files.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'
import { Internet } from './support/internet.js'
import { startUser } from './support/public-kubo.js'

/** Runs commands on a host, which has a state folder of its own. */
function on({ within }) {
  const env = { XDG_STATE_HOME: temporaryFolder() }
  return (...args) => {
    const cli = new Cli([...args, '--json'], { within, env, timeoutMs: 90_000 })
    onTestFinished(async () => void (await cli.stop('SIGKILL')))
    return cli
  }
}

test('two machines behind different NATs share a folder with one hub, and no flag but --peer', async () => {
  const internet = await Internet.create()
  onTestFinished(() => internet.destroy())
  const host = await internet.addPublicHost()
  const [atHub, atHome, away] = [host, await internet.addHome(), await internet.addHome()].map(on)
  const startHub = () => atHub('hub', '--listen', '/ip4/0.0.0.0/tcp/4001')
  const hub = startHub()
  const [address] = (await hub.waitForEvent('ready')).addresses
  expect(address).toMatch(`/ip4/${host.ip}/tcp/4001/p2p/`)
  const peer = ['--peer', address]

  const folder = writeFiles(temporaryFolder(), { 'a.bin': randomBytes(10e6), 'b.txt': 'b' })
  const share = atHome('share', folder, ...peer)
  const { name, root } = await share.waitForEvent('ready')
  await share.waitForEvent('reachability', { kind: 'punched' })
  await share.waitForEvent('announced')
  async function expectFetched() {
    const copy = join(temporaryFolder(), 'copy')
    const { code, stderr } = await away('get', `/ipns/${name}`, copy, ...peer).exited
    expect(code, stderr.join('\n')).toBe(0)
    execFileSync('diff', ['-r', folder, copy])
  }
  const follower = away('follow', name, ...peer)
  await follower.waitForEvent('version', { root })
  await expectFetched()

  await hub.stop('SIGKILL')
  await startHub().waitForEvent('ready')
  await share.waitForEvent('reachability', { kind: 'punched' })
  writeFiles(folder, { 'b.txt': 'edited' })
  const changed = await share.waitForEvent('changed')
  await follower.waitForEvent('version', { root: changed.root })
  await share.waitForEvent('announced', { root: changed.root })
  await share.waitForEvent('named', { root: changed.root })
  await expectFetched()
})

test("Kubo learns from a hub's dial that it is public", async () => {
  const internet = await Internet.create()
  onTestFinished(() => internet.destroy())
  const hub = on(await internet.addPublicHost())(
    'hub',
    '--open',
    '--listen',
    '/ip4/0.0.0.0/tcp/4001',
  )
  const [address] = (await hub.waitForEvent('ready')).addresses
  const kubo = await startUser(await internet.addPublicHost(), [address])
  onTestFinished(() => kubo.stop())
  const verdict = () => kubo.ipfs('swarm', 'addrs', 'autonat')
  await expect.poll(verdict, { timeout: 45_000, interval: 1_000 }).toMatch(/Reachability: +Public/)
})
