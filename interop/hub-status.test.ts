import { expect, onTestFinished, test } from 'vitest'
import { startHub } from '../src/apps/hub/index.js'
import { mirrorFolder } from '../src/apps/index.js'
import { mirrorVerdict } from '../src/apps/mirror/verdict.js'
import { shareVerdict } from '../src/apps/share/verdict.js'
import { setUp } from '../test/cli/share-support.js'
import { cidOf } from '../test/support/cids.js'
import { eventually } from '../test/support/dht.js'
import { writeFiles } from '../test/support/files.js'
import { freeAddress } from '../test/support/free-port.js'
import { startShare } from '../test/support/shares.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'

const REFUSED = 'Not all findable: records are refused'

async function hubWith(options = {}) {
  const listen = [await freeAddress()]
  const hub = await startHub({ stateDir: temporaryFolder(), listen, ...options })
  onTestFinished(() => hub.stop())
  const { addresses, peerId } = hub.status()
  return { ...hub, peerId, address: addresses[0], listen }
}

const filesNamed = (length) => Object.fromEntries(Array.from({ length }, (_, at) => [at, `${at}`]))

test.each([
  ['most', 3],
  ['one', 200],
])(
  'a share says so when its hub refuses %s of 201 records, until there is room',
  async (_, most) => {
    const hub = await hubWith({ limits: { recordsPerHost: most } })
    const cli = setUp(filesNamed(200)).share('--json', '--peer', hub.address)
    const { status } = await cli.waitForEvent('ready')
    const verdict = async () => (await fetch(`${status}healthz`)).json()
    expect(await cli.waitForStderr(REFUSED)).toContain(hub.peerId)
    await eventually(verdict).toMatchObject({ level: 'bad', headline: REFUSED })
    expect(cli.stdout.join()).not.toContain('findable')

    await hub.stop()
    await eventually(verdict).toMatchObject({ headline: 'Not findable: offline' })
    await hubWith({ stateDir: hub.stateDir, listen: hub.listen })
    await cli.waitForEvent('findable')
  },
)

test('the cause changes when the hub comes back with another peer id', async () => {
  const hub = await hubWith()
  const share = await startShare(writeFiles(temporaryFolder(), { a: 'a' }), {
    peers: [hub.address],
  })
  await share.untilEvent('findable')
  const detail = () => shareVerdict(share.status()).detail
  await hub.stop()
  await eventually(detail).toContain('nothing listens on that port')
  await hubWith({ listen: hub.listen })
  await eventually(detail).toContain('another peer id')
})

test('a new mirror that has fetched nothing names its dead hub at the first failed dial', async () => {
  const hub = await hubWith()
  const mirror = await mirrorFolder(`${cidOf('nobody has it')}`, temporaryFolder(), {
    peers: [hub.address],
    stateDir: temporaryFolder(),
  })
  onTestFinished(() => mirror.stop())
  await eventually(() => mirror.status().joined).toBe(true)
  await hub.stop()
  await eventually(() => mirror.status().peerProblems).toHaveLength(1)
  expect(mirrorVerdict(mirror.status())).toMatchObject({
    level: 'bad',
    detail: expect.stringContaining(hub.address),
  })
})

test('a hub lists who is connected, and what a host still has once it has left', async () => {
  const hub = await hubWith()
  const share = await startShare(writeFiles(temporaryFolder(), { a: 'a' }), {
    peers: [hub.address],
  })
  const stored = { host: '127.0.0.1', records: 2, providers: 1, names: 1, reservations: 0 }
  await eventually(() => hub.status().hosts).toEqual([
    { ...stored, peers: [share.status().peerId], connections: 1 },
  ])
  await share.stop()
  await eventually(() => hub.status().hosts).toEqual([{ ...stored, peers: [], connections: 0 }])
})
