import { cpSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { Versions } from '../../src/apps/gateway/versions.js'
import { getContent } from '../../src/apps/index.js'
import { cidOf, NO_CONTENT } from '../../src/content/unixfs/block.js'
import { NameServers } from '../../src/net/names/servers.js'
import { nameOf } from '../../src/net/names/target.js'
import { openStateDatastore } from '../../src/stores/state-datastore.js'
import { idOf } from '../support/content.js'
import { eventually } from '../support/dht.js'
import { startOrigin } from '../support/mirrors.js'
import { testSignal } from '../support/shares.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { hurryStall } from '../support/time-limits.js'
import { gatewayFor } from './support.js'

const FIXTURES = new URL('../fixtures/', import.meta.url)

/** A gateway that has cached `/blog/kept` and `/gone`, and versions without the latter. */
async function setUp() {
  const origin = await startOrigin()
  const { blocks, publish, holder, peers } = origin
  const kept = blocks.raw('kept')
  const first = blocks.directory({
    blog: blocks.directory({ kept }),
    gone: blocks.raw('gone'),
    page: blocks.raw('old'),
  })
  await publish(first)
  let gateway = await gatewayFor(holder.address, { peers })
  for (const path of ['/blog/kept', '/gone']) expect((await gateway.ask(path)).status).toBe(200)
  async function restart(options = {}) {
    await gateway.stop()
    gateway = await gatewayFor(holder.address, { peers, stateDir: gateway.stateDir, ...options })
    return gateway
  }
  function edit(text = 'new') {
    const blog = blocks.directory({ kept, post: blocks.raw(text) })
    return { blog, root: blocks.directory({ blog, page: blocks.raw(text) }) }
  }
  /** Resolves once the origin is asked for that block, which it denies while `isHeld`. */
  function hold(cid, isHeld = () => true) {
    const asked = Promise.withResolvers()
    const { read } = holder
    holder.read = async (id) => {
      if (id !== idOf(cid) || !isHeld()) return read(id)
      asked.resolve()
    }
    return asked.promise
  }
  return { ...origin, first: `${first}`, gateway, restart, edit, hold }
}

test.each(['root', 'blog'])(
  'if the origin dies before the new %s has come, what is cached is served, after a restart too',
  async (lacking) => {
    const { gateway, restart, edit, hold, publish, holder, first } = await setUp()
    const next = edit()
    await Promise.all([hold(next[lacking]), publish(next.root)])
    await holder.node.stop()
    expect((await gateway.ask('/blog/kept')).text).toBe('kept')
    const again = await restart({ timeoutMs: 100 })
    expect((await again.ask('/page')).status).toBe(504)
    expect((await again.ask('/blog/kept')).text).toBe('kept')
    expect(again.status()).toMatchObject({ root: first, pendingRoot: `${next.root}` })
    const behind = again.events.filter(({ type }) => type === 'behind')
    expect(behind).toEqual([{ type: 'behind', root: `${next.root}` }])
  },
)

test('a request that waits moves to the new version, and what that removed never comes back', async () => {
  const { gateway, restart, edit, hold, publish, holder, blocks } = await setUp()
  const { root, blog } = edit()
  let isHeld = true
  await Promise.all([hold(blog, () => isHeld), publish(root)])
  const asked = hold(blocks.raw('old'))
  const page = gateway.ask('/page')
  await asked
  isHeld = false
  expect((await page).text).toBe('new')
  expect(gateway.status()).toMatchObject({ root: `${root}`, pendingRoot: undefined })

  const lost = edit('lost').root
  await Promise.all([hold(lost), publish(lost)])
  await holder.node.stop()
  const again = await restart()
  expect((await again.ask('/gone')).status).toBe(404)
  expect((await again.ask('/blog/kept')).text).toBe('kept')
})

test('after a restart, requests and peers wait for word of the name, and for its version', async () => {
  const { restart, edit, hold, publish, signed, holder, blocks, peers } = await setUp()
  const limit = vi.spyOn(Versions.prototype, 'limitDoubt').mockReturnValue()
  const waits = vi.spyOn(Versions.prototype, 'untilSure')
  onTestFinished(() => [limit, waits].forEach((spy) => void spy.mockRestore()))
  const unchanged = await restart()
  expect((await unchanged.ask('/gone')).text).toBe('gone')
  await unchanged.stop()

  const { root } = edit()
  let isHeld = true
  void hold(root, () => isHeld)
  await publish(root)
  // As a share does, or the servers could vouch for the last version before the origin answers.
  const servers = new NameServers(holder.node.services.dht, holder.node.peerId)
  const signal = testSignal()
  for (const { server } of await servers.ask(signal)) await servers.put(server, signed(), signal)
  const gateway = await restart()
  waits.mockClear()
  const gone = `${blocks.raw('gone')}`
  const options = { peers: [...peers, gateway.status().addresses[0]], dir: temporaryFolder() }
  const fetching = getContent(gone, options).catch((error) => error)
  await eventually(() => waits.mock.calls.length).toBeGreaterThan(0)
  const asking = gateway.ask('/gone')
  isHeld = false
  expect((await asking).status).toBe(404)
  hurryStall(gone)
  expect(await fetching).toMatchObject({ name: 'MissingBlocksError' })
})

test.each([
  [0, 3_000],
  [8_000, 8_000],
  [Infinity, 20_000],
])('with word that may come for %d ms, a restart waits for %d', async (mayComeMs, waitMs) => {
  vi.useFakeTimers()
  onTestFinished(() => void vi.useRealTimers())
  const versions = new Versions({
    supply: { cache: {} },
    offered: { begin() {}, reach() {}, settle() {} },
    record: { read: async () => ({ root: cidOf(NO_CONTENT), path: [] }) },
    timeoutMs: 20_000,
    signal: testSignal(),
    onServing() {},
  } as never)
  await versions.restore()
  const endMs = performance.now() + mayComeMs
  versions.limitDoubt(() => performance.now() < endMs)
  await vi.advanceTimersByTimeAsync(waitMs - 1)
  expect(versions.served).toBeUndefined()
  await vi.advanceTimersByTimeAsync(1)
  expect(versions.served).toBeDefined()
})

test('a request for a busy file says so when its time is up', async () => {
  const { restart, publish, blocks } = await setUp()
  const root = await publish(blocks.directory({ 'app.js': cidOf(NO_CONTENT) }))
  const gateway = await restart({ timeoutMs: 300 })
  await eventually(() => gateway.status().root).toBe(`${root}`)
  expect(await gateway.ask('/app.js')).toMatchObject({
    status: 504,
    text: expect.stringContaining('still being written at the origin'),
  })
})

test('a folder that a live origin lacks does not hold back its version', async () => {
  const { restart, edit, publish, blocks } = await setUp()
  const { root, blog } = edit()
  blocks.delete(idOf(blog))
  const gateway = await restart({ timeoutMs: 300 })
  await publish(root)
  await eventually(async () => (await gateway.ask('/gone')).status).toBe(404)
})

test('versions that come faster than their folders are served all the same', async () => {
  const { gateway, edit, hold, publish } = await setUp()
  const versions = ['a', 'b', 'c', 'd'].map(edit)
  for (const { root, blog } of versions) await Promise.all([hold(blog), publish(root)])
  expect(gateway.status().root).toBe(`${versions[3].root}`)
})

test('a stored record of the served version is read', async () => {
  const { holder, peers } = await startOrigin()
  await holder.node.stop()
  const stateDir = temporaryFolder()
  const store = await openStateDatastore(stateDir)
  const key = `/gateway/served/ipns/${nameOf(holder.node.peerId)}`
  await store.db.put(key, readFileSync(new URL('gateway-served-v1/record.json', FIXTURES)))
  await store.close()
  cpSync(new URL('gateway-cache-v1/cache', FIXTURES), join(stateDir, 'cache'), { recursive: true })
  const gateway = await gatewayFor(holder.address, { peers, stateDir })
  expect((await gateway.ask('/docs/')).text).toBe('<h1>Cached</h1>\n')
})
