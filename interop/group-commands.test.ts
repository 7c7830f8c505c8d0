import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { hubWith, OTHER_SECRET, plainOf, SECRET, secretOf } from '../test/group/support.js'
import { cidOf } from '../test/support/cids.js'
import { Cli, runCli } from '../test/support/cli.js'
import { eventually } from '../test/support/dht.js'
import { writeFiles } from '../test/support/files.js'
import { freeAddress } from '../test/support/free-port.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'

const ROUTES = ['', 'status.json', 'view.json', 'healthz', 'metrics']
const CID = `${cidOf('held by nobody')}`

function start(args, env = {}) {
  const cli = new Cli(args, { env: { XDG_STATE_HOME: temporaryFolder(), ...env } })
  onTestFinished(async () => void (await cli.stop('SIGKILL')))
  return cli
}

const textOf = async (url) => (await fetch(url)).text()
const verdictAt = async (page) => JSON.parse(await textOf(`${page}healthz`))

test('a group at work shows its secret only in its addresses, and a new secret shuts members out', async () => {
  const hubArgs = ['hub', '--json', '--state', temporaryFolder(), '--listen', await freeAddress()]
  const hub = start([...hubArgs, '--closed'])
  const hubReady = await hub.waitForEvent('ready')
  const [address] = hubReady.addresses
  const secret = secretOf(address)
  const folder = writeFiles(temporaryFolder(), { a: 'a' })
  const share = start(['share', folder, '--json', '--peer', address])
  const shareReady = await share.waitForEvent('ready')
  const { name, root } = shareReady
  expect(shareReady.addresses.map(secretOf)).toContain(secret)

  const env = { SOFTSTATE_SECRET: secret, HUB: address }
  const peer = ['--json', '--peer', plainOf(address)]
  const copy = join(temporaryFolder(), 'copy')
  const mirror = start(['mirror', name, copy, ...peer], env)
  const follower = start(['follow', name, ...peer, '--', 'sh', '-c', 'env'], env)
  await mirror.waitForEvent('mirrored', { root })
  await follower.waitForEvent('version', { root })
  expect(follower.stderr).toContain(`HUB=${plainOf(address)}`)
  const finder = start(['find', root, ...peer], env)
  await finder.waitForEvent('provider')

  const members = [mirror, follower].map((cli) => cli.waitForEvent('ready'))
  const pages = [shareReady, ...(await Promise.all(members))].map(({ status }) => status)
  async function expectNoLeak(pages) {
    const served = pages.flatMap((page) => ROUTES.map((route) => textOf(page + route)))
    const printed = [hub, share, mirror, follower, finder]
      .flatMap(({ stdout, stderr }) => [...stdout, ...stderr])
      .filter((line) => !line.startsWith('{"event":"ready"'))
    expect([...(await Promise.all(served)), ...printed].join('\n')).not.toContain(secret)
  }
  await expectNoLeak([hubReady.status, ...pages])

  await hub.stop()
  const again = start([...hubArgs, '--new-secret'])
  const { addresses, status: hubPage } = await again.waitForEvent('ready')
  expect(plainOf(addresses[0])).toBe(plainOf(address))
  expect(secretOf(addresses[0])).not.toBe(secret)
  await again.waitForStderr('the secret has changed')
  for (const page of pages) {
    await expect
      .poll(() => verdictAt(page), { timeout: 20_000 })
      .toMatchObject({
        level: 'bad',
        detail: expect.stringContaining('wrong or outdated'),
      })
  }
  await mirror.waitForStderr(/warning: cannot join .*wrong or outdated/)
  expect(readFileSync(join(copy, 'a'), 'utf8')).toBe('a')
  expect(await textOf(`${hubPage}view.json`)).toMatch(/Peers refused.*wrong or outdated/s)
  expect(await textOf(`${hubPage}metrics`)).toMatch(/^softstate_hub_peers_refused_total [1-9]/m)
  await expectNoLeak(pages)

  await again.stop()
  await start(hubArgs, { SOFTSTATE_SECRET: secret }).waitForEvent('ready')
  await mirror.waitForStderr('Reached ')
  await eventually(async () => (await verdictAt(pages[1])).level).toBe('good')
}, 120_000)

test('get and find end at once on a missing, wrong or needless secret, and say which', async () => {
  const [closed, open] = [await hubWith({ secret: SECRET }), await hubWith()]
  for (const [command, peer, cause] of [
    [['get', CID, temporaryFolder()], plainOf(closed.address), 'no secret was given'],
    [['find', CID], `${plainOf(closed.address)}+${OTHER_SECRET}`, 'wrong or outdated'],
    [['find', CID], `${open.address}+${SECRET}`, 'it is open'],
  ]) {
    // Only the refusal can end it before the test's own limit.
    const { code, stderr } = await runCli([...command, '--peer', peer, '--timeout', '1h'])
    expect([code, stderr.at(-1)]).toEqual([1, expect.stringContaining(cause)])
    expect(stderr.join()).not.toContain('ssg1')
  }
})

test('wrong usage does not quote a secret', async () => {
  const { address } = await hubWith({ secret: SECRET })
  for (const args of [
    ['find', CID, `--pear=${address}`],
    ['find', SECRET, '--peer', address],
  ]) {
    const { code, stderr } = await runCli(args)
    expect(code).toBe(2)
    expect(stderr.join()).not.toContain(SECRET)
  }
})
