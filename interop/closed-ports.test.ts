import { execFileSync } from 'node:child_process'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { Cli } from '../test/support/cli.js'
import { writeFiles } from '../test/support/files.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'
import { Internet } from './support/internet.js'

const LISTEN = ['--listen', '/ip4/0.0.0.0/tcp/4001']

let internet: Internet
beforeAll(async () => {
  internet = await Internet.create()
})
afterAll(() => internet?.destroy())

function start({ within }, ...args) {
  const cli = new Cli([...args, '--json'], { within, env: { XDG_STATE_HOME: temporaryFolder() } })
  onTestFinished(async () => void (await cli.stop('SIGKILL')))
  return cli
}

async function shareThroughHub(hubHost, host, ...flags) {
  const [hub] = (await start(hubHost, 'hub', ...LISTEN, '--open').waitForEvent('ready')).addresses
  const folder = writeFiles(temporaryFolder(), { a: 'a' })
  return start(host, 'share', folder, '--peer', hub, ...flags)
}

function nft({ within: [program, ...args] }, input) {
  execFileSync(program, [...args, 'nft', '-f', '-'], { input })
}

test('a firewall that keeps the LAN out is named, and nothing is findable until it opens', async () => {
  const home = await internet.addHome()
  const rule = 'iifname "uplink" ct state new drop'
  nft(home, `table ip wall { chain in { type filter hook input priority 0; ${rule}; }; }`)
  const share = await shareThroughHub(home.addNeighbour(), home)
  expect(await share.waitForEvent('reachability')).toMatchObject({
    kind: 'unreachable',
    problem: { cause: 'port-closed' },
  })
  await share.waitForEvent('announced')
  expect(share.stdout.join()).not.toContain('findable')

  nft(home, 'delete table ip wall')
  await share.waitForEvent('reachability', { kind: 'lan' })
  await share.waitForEvent('findable')
})

test("an announced address that is another host's is not taken on trust", async () => {
  const [hub, other] = [await internet.addPublicHost(), await internet.addPublicHost()]
  const announce = ['--announce', `/ip4/${other.ip}/tcp/4001`]
  const share = await shareThroughHub(hub, await internet.addHome(), ...LISTEN, ...announce)
  expect(await share.waitForEvent('reachability')).toMatchObject({
    reachable: false,
    problem: { cause: 'announced-address-unproven' },
  })
})

test('an announced port that the router forwards is public, though no packet loops back', async () => {
  const [hub, home] = [await internet.addPublicHost(), await internet.addHome()]
  home.forwardPort(4001)
  const announce = ['--announce', `/ip4/${home.outsideIp}/tcp/4001`]
  const share = await shareThroughHub(hub, home, ...LISTEN, ...announce)
  expect(await share.waitForEvent('reachability')).toMatchObject({ kind: 'public' })
})
