import { cpSync, readFileSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { startHub } from '../../src/apps/hub/index.js'
import { followFolder, getContent, mirrorFolder, previewShare } from '../../src/apps/index.js'
import { mirrorVerdict } from '../../src/apps/mirror/verdict.js'
import { parseTarget } from '../../src/net/names/target.js'
import { hubSource } from '../../src/status/kinds/hub.js'
import { eventually } from '../support/dht.js'
import { writeFiles } from '../support/files.js'
import { freeAddress } from '../support/free-port.js'
import { startShare } from '../support/shares.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { hubWith, OTHER_SECRET, plainOf, SECRET, secretOf } from './support.js'

const FILE = 'softstate-group.key'
/** Of the range for documentation. It makes a node count as exposed, though it listens on loopback. */
const EXPOSED = { announce: ['/ip4/192.0.2.1/tcp/4001'] }
const PEER = '/ip4/127.0.0.1/tcp/1/p2p/12D3KooWKnDdG3iXw9eTFijk3EWSunZcFi54Zka4wmtqtt6rPxc8'
const OTHER_PEER = PEER.replace('/1/', '/2/')

/** Runs a hub for a moment. */
async function run(stateDir, options = {}) {
  const hub = await hubWith({ stateDir, ...options })
  await hub.stop()
  const isTold = hub.events.some(({ type }) => type === 'group-closed')
  return { secret: secretOf(hub.address), isTold }
}

const fetched = async (target, options = {}) => {
  const { path } = await getContent(target, { dir: temporaryFolder(), ...options })
  return readFileSync(join(path, 'a'), 'utf8')
}

test('a hub closes beyond loopback, and stays closed until it is opened', async () => {
  const stateDir = temporaryFolder()
  const { secret, isTold } = await run(stateDir, EXPOSED)
  expect([secret, isTold]).toEqual([expect.stringMatching(/^[a-z0-9]{36}$/), false])
  expect(statSync(join(stateDir, FILE)).mode & 0o777).toBe(0o600)
  expect(await run(stateDir)).toEqual({ secret, isTold: false })
  expect((await run(stateDir, { ...EXPOSED, open: true })).secret).toBeUndefined()
  expect((await run(stateDir)).secret).toBeUndefined()
  expect(await run(stateDir, EXPOSED)).toEqual({ secret, isTold: true })
})

test('a hub that closes on the state of an open one says so, once', async () => {
  const stateDir = temporaryFolder()
  cpSync(new URL('../fixtures/identity-v1', import.meta.url), stateDir, { recursive: true })
  expect((await run(stateDir, EXPOSED)).isTold).toBe(true)
  expect((await run(stateDir, EXPOSED)).isTold).toBe(false)
})

test('a new secret is told apart from closing', async () => {
  const stateDir = temporaryFolder()
  await run(stateDir)
  for (const secretChanged of [false, true]) {
    const hub = await hubWith({ stateDir, newSecret: true })
    await hub.stop()
    expect(hub.events).toContainEqual({ type: 'group-closed', secretChanged })
  }
})

test('a stored secret of version 1 opens, and a damaged or newer one is left alone', async () => {
  const stateDir = temporaryFolder()
  const path = join(stateDir, FILE)
  cpSync(new URL('../fixtures/group-key-v1', import.meta.url), stateDir, { recursive: true })
  expect((await run(stateDir)).secret).toBe('ssg1fixturefixturefixturefixture2345')
  expect(statSync(path).mode & 0o777).toBe(0o600)

  writeFileSync(path, '{"version":2}')
  await expect(startHub({ stateDir, newSecret: true })).rejects.toThrow('newer softstate')
  writeFileSync(path, '{"version":1,"secr')
  await expect(startHub({ stateDir })).rejects.toThrow('damaged')
  expect(readFileSync(path, 'utf8')).toBe('{"version":1,"secr')
  expect((await run(stateDir, { newSecret: true })).secret).toMatch(/^ssg1/)
})

test('a second hub joins the group, and a reader needs only one of them', async () => {
  const first = await hubWith({ closed: true })
  const second = await hubWith({ secret: first.address })
  expect(secretOf(second.address)).toBe(secretOf(first.address))
  const peers = [first.address, second.address]
  const share = await startShare(writeFiles(temporaryFolder(), { a: 'a' }), { peers })
  await share.untilEvent('findable')
  await first.stop()
  expect(await fetched(share.root(), { peers })).toBe('a')
  await second.stop()
  expect((await run(second.stateDir)).secret).toBe(secretOf(first.address))
})

test('a share with no network leads a group of its own, with its embedded servers', async () => {
  const folder = writeFiles(temporaryFolder(), { a: 'a', 'sub/a': 'deep' })
  const share = await startShare(folder, { closed: true })
  await share.untilEvent('findable')
  const { addresses, entryPeers } = share.status()
  expect(await fetched(`${addresses[0]}/sub`)).toBe('deep')
  expect(await fetched(share.root(), { peers: entryPeers })).toBe('a')
  await expect(fetched(plainOf(addresses[0]))).rejects.toThrow('no secret was given')
  await expect(fetched(share.root(), { peers: entryPeers.map(plainOf) })).rejects.toThrow(
    'no secret was given',
  )
})

test('a mirror that leads a group of its own still copies an open share', async () => {
  const share = await startShare(writeFiles(temporaryFolder(), { a: 'a' }))
  const options = { stateDir: temporaryFolder(), closed: true }
  const mirror = await mirrorFolder(share.status().addresses[0], temporaryFolder(), options)
  onTestFinished(() => mirror.stop())
  await eventually(mirror.status).toMatchObject({ findable: true, closedGroup: true })
  const root = share.root()
  await share.stop()
  expect(
    await fetched(root, {
      peers: [mirror.status().addresses[0]].concat(mirror.status().entryPeers),
    }),
  ).toBe('a')
  await expect(fetched(plainOf(mirror.status().addresses[0]))).rejects.toThrow('no secret')
})

test("a closed hub's page marks the secret's place, and offers no address to copy", async () => {
  const history = { sliceMs: 1, succeeded: [], failed: [] }
  const viewOf = (hub) => hubSource(hub).view({ ...hub.status(), history })
  const [closed, open] = [await hubWith({ closed: true }), await hubWith()]
  expect(viewOf(closed).names).toEqual([])
  expect(viewOf(closed).details).toContainEqual(['Address', `${plainOf(closed.address)}+<secret>`])
  expect(viewOf(open).names).toEqual([['Address', open.address]])
})

test('a copy of a stored secret is never shared', async () => {
  const folder = writeFiles(temporaryFolder(), { a: 'a', [FILE]: 'x', [`${FILE}.bak`]: 'x' })
  const files = []
  for await (const entry of previewShare(folder)) if (entry.type === 'file') files.push(entry.path)
  expect(files).toEqual(['a'])
})

test('a path may follow the secret, and keeps its own plus signs', () => {
  expect(parseTarget(`${PEER}+${SECRET}/c++/a+b`)).toMatchObject({
    secret: SECRET,
    path: ['c++', 'a+b'],
  })
  expect(parseTarget(`${PEER}/c++`)).not.toHaveProperty('secret')
})

test.each([
  [{ peers: [`${PEER}+${SECRET}`], public: true }, 'cannot go with public'],
  [{ secret: SECRET, public: true }, 'cannot go with public'],
  [{ peers: [`${PEER}+${SECRET}`, OTHER_PEER] }, 'cannot go with the open peer'],
  [{ peers: [`${PEER}+${SECRET}`, `${OTHER_PEER}+${OTHER_SECRET}`] }, 'Two different secrets'],
  [{ peers: [`${PEER}+${SECRET}`], secret: OTHER_SECRET }, 'one of them by secret'],
  [{ peers: [`${PEER}+${SECRET}`], open: true }, 'open cannot go with a secret'],
  [{ peers: [`${PEER}+${SECRET}`], newSecret: true }, 'newSecret cannot go with a secret'],
  [{ peers: [PEER], closed: true }, 'closed cannot go with an open network'],
  [{ open: true, closed: true }, 'not both'],
  [{ peers: [`${PEER}+${SECRET}x`] }, 'cut short or mistyped'],
  [{ peers: [`${PEER}/${SECRET}`] }, "not a peer's TCP address"],
  [{ listen: [`${PEER}+${SECRET}`] }, 'not a TCP address to listen on'],
])('%j is wrong usage, and the error does not hold the secret', async (options, text) => {
  // With `start: false`, nothing would be dialled even if the options were taken.
  const error = await startShare(temporaryFolder(), { ...options, start: false }).catch((e) => e)
  expect(error).toMatchObject({
    name: 'InvalidOptionsError',
    message: expect.stringContaining(text),
  })
  expect(error.stack).not.toMatch(/a{16}|b{16}/)
})

test("a target's secret cannot go with an open peer either", async () => {
  const [target, options] = [`${PEER}+${SECRET}`, { peers: [OTHER_PEER] }]
  const stateDir = temporaryFolder()
  for (const call of [
    () => getContent(target, options),
    () => mirrorFolder(target, temporaryFolder(), { ...options, stateDir }),
    () => followFolder(target, { ...options, stateDir, onVersion() {} }),
  ]) {
    await expect(call()).rejects.toThrow('cannot go with the open peer')
  }
})

test("a mirror in a share's own group turns red when the share changes its secret", async () => {
  const [folder, stateDir] = [writeFiles(temporaryFolder(), { a: 'a' }), temporaryFolder()]
  const share = await startShare(folder, { stateDir, closed: true, listen: [await freeAddress()] })
  const copy = temporaryFolder()
  const mirror = await mirrorFolder(share.status().addresses[0], copy, {
    stateDir: temporaryFolder(),
  })
  onTestFinished(() => mirror.stop())
  await eventually(() => mirrorVerdict(mirror.status()).level).toBe('good')
  await share.stop()
  await startShare(folder, { stateDir, newSecret: true })
  await eventually(() => mirrorVerdict(mirror.status()).headline).toMatch(/^Refused/)
  expect(readFileSync(join(copy, 'a'), 'utf8')).toBe('a')
})

test("a peer's problem has the latest cause, when a hub comes back with another peer id", async () => {
  const options = { secret: SECRET, listen: [await freeAddress()] }
  const hub = await hubWith(options)
  const share = await startShare(writeFiles(temporaryFolder(), { a: 'a' }), {
    peers: [hub.address],
  })
  const reason = () => share.status().peerProblems[0]?.reason
  await hub.stop()
  await eventually(reason).toMatch('ECONNREFUSED')
  await hubWith(options)
  await eventually(reason).toMatch('does not match expected remote identity')
})
