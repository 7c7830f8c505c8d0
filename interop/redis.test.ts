import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { createClient, createCluster, RESP_TYPES } from '@redis/client'
import { Cluster, Redis } from 'ioredis'
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest'
import { Inbox } from '../packages/core/src/index.js'
import { redisStore } from '../packages/core/src/stores/redis/index.js'
import { FULL, heldHandler, inboxContract, nothing, refuse } from '../test/inbox/contract.js'
import { seededRandom } from '../test/support/random.js'
import { startRedis, startRedisCluster } from './support/redis.js'
import { suspendedLimit } from './support/time-limits.js'

const connect = (url, options) =>
  createClient({ url, ...options })
    .on('error', nothing)
    .connect()
const connectCluster = ([{ url }]) =>
  createCluster({ rootNodes: [{ url }] })
    .on('error', nothing)
    .connect()
const openOn = (client, options) =>
  Inbox.open({ store: redisStore(client, { namespace: 'app', ...options }) })
const unsafe = (words) => ({ name: 'StoreUnsafeError', message: expect.stringContaining(words) })
const failed = { name: 'StoreFailedError' }

describe.each([
  ['one server', async () => [await startRedis()], ([{ url }]) => connect(url)],
  ['a cluster of three', startRedisCluster, connectCluster],
])('on %s', (_, start, connectTo) => {
  let servers = []
  let nodes = []
  let client = null

  beforeAll(async () => {
    servers = await start()
    nodes = await Promise.all(servers.map(({ url }) => connect(url)))
    client = await connectTo(servers)
  })
  beforeEach(async () => {
    for (const node of nodes) await node.flushAll()
  })
  afterAll(async () => {
    for (const each of [client, ...nodes]) each.destroy()
    for (const server of servers) await server.stop()
  })

  /** The server's clock cannot be moved, so this brings each expiry nearer instead. */
  async function elapse(ms) {
    for (const node of nodes) {
      for (const key of await node.keys('*')) {
        const leftMs = await node.pTTL(key)
        if (leftMs >= 0) await node.pExpire(key, leftMs - ms)
      }
    }
  }

  async function holding(id, options) {
    const held = heldHandler()
    const outcome = (await openOn(client, options)).receive(id, held.handler)
    await held.started
    return { ...held, outcome }
  }

  inboxContract(() => ({ store: (namespace) => redisStore(client, { namespace }), elapse }), FULL)

  describe.each([{}, { enableAutoPipelining: true, stringNumbers: true }])(
    'through ioredis %j',
    (options) => {
      const connectIo = (more = {}) => {
        const address = { host: '127.0.0.1', port: servers[0].port }
        const all = { ...options, ...more }
        const io = servers.length > 1 ? new Cluster([address], all) : new Redis(address, all)
        onTestFinished(() => io.disconnect())
        return io.on('error', nothing)
      }

      inboxContract(() => {
        const io = connectIo()
        return { store: (namespace) => redisStore(io, { namespace }), elapse }
      }, FULL)

      test('it shares ids with the other client, finds eviction, and rejects when it is closed', async () => {
        const io = connectIo({ lazyConnect: true })
        const inbox = await openOn(io)
        await (await openOn(client)).once('m1', () => '語')
        expect(await inbox.once('m1', refuse)).toBe('語')
        const node = nodes.at(-1)
        onTestFinished(() => node.configSet({ maxmemory: '0', 'maxmemory-policy': 'noeviction' }))
        await node.configSet({ maxmemory: '1gb', 'maxmemory-policy': 'allkeys-lru' })
        await expect(openOn(io)).rejects.toMatchObject(unsafe('allkeys-lru'))
        io.disconnect()
        await expect(inbox.receive('m2', refuse)).rejects.toMatchObject(failed)
        expect(() => openOn(connectIo({ keyPrefix: 'a:', lazyConnect: true }))).toThrow('keyPrefix')
      })
    },
  )

  test('of two handlers that overlap after a lost lease, both callers get the first result', async () => {
    const [held, inbox] = [heldHandler(), await openOn(client)]
    const late = inbox.once('m1', held.handler)
    await held.started
    await elapse(31_000)
    expect(await inbox.once('m1', () => 'first')).toBe('first')
    held.finish('second')
    expect([await late, await inbox.once('m1', refuse)]).toEqual(['first', 'first'])
  })

  test('forget leaves a claim alone', async () => {
    const held = await holding('m1')
    const inbox = await openOn(client)
    expect([await inbox.forget('m1'), await inbox.receive('m1', refuse)]).toEqual([false, 'busy'])
    held.finish()
    await held.outcome
  })

  test('keys of format 2 are understood, and only a result raises format 1 to it', async () => {
    const fixture = readFileSync(new URL('../test/fixtures/redis-v2/keys.json', import.meta.url))
    const keys = JSON.parse(fixture)
    const inbox = await openOn(client)
    await inbox.receive('order-3', nothing)
    expect(await client.get('softstate:app:format')).toBe('1')
    await inbox.once('order-1', () => ({ total: 7 }), { fingerprint: 'print' })
    await inbox.once('order-2', nothing)
    for (const [key, value] of Object.entries(keys)) expect(await client.get(key)).toBe(value)
    const next = await openOn(client)
    expect(await next.once('order-1', refuse, { fingerprint: 'print' })).toEqual({ total: 7 })
    await client.set('softstate:app:s:order-1', 'result:{')
    await expect(next.once('order-1', refuse)).rejects.toMatchObject({ name: 'StoreDamagedError' })
  })

  test('ids spread over every node, and a large batch works', async () => {
    const ids = Array.from({ length: 5000 }, (_, index) => `m${index}`)
    const inbox = await openOn(client)
    await expect(inbox.receiveBatch(ids, refuse)).rejects.toThrow('refused')
    expect(await inbox.receiveBatch(ids, nothing)).toEqual(ids.map(() => 'handled'))
    for (const node of nodes) expect(await node.dbSize()).toBeGreaterThan(1000)
  })

  test('a consumer dies holding a 30 s lease: busy at 10 s, claimable at 31 s', async () => {
    const dying = await connectTo(servers)
    const held = heldHandler()
    void (await openOn(dying)).receive('m1', held.handler)
    await held.started
    dying.destroy()
    const inbox = await openOn(client)
    await elapse(10_000)
    expect(await inbox.receive('m1', refuse)).toBe('busy')
    await elapse(21_000)
    expect(await inbox.receive('m1', nothing)).toBe('handled')
  })

  test('A’s lease ends, B claims, A releases: B’s claim stands', async () => {
    const a = await holding('m1')
    await elapse(31_000)
    const b = await holding('m1')
    a.fail(new Error('late'))
    await expect(a.outcome).rejects.toThrow('late')
    expect(await (await openOn(client)).receive('m1', refuse)).toBe('busy')
    b.finish()
    expect(await b.outcome).toBe('handled')
  })

  test('A’s lease ends, B claims, A finishes, B fails: the id stays handled', async () => {
    const a = await holding('m1')
    await elapse(31_000)
    const b = await holding('m1')
    a.finish()
    await a.outcome
    b.fail(new Error('late'))
    await expect(b.outcome).rejects.toThrow('late')
    expect(await (await openOn(client)).receive('m1', refuse)).toBe('duplicate')
  })

  test('a lease is renewed while the handler runs, and no longer', async () => {
    vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] })
    onTestFinished(() => void vi.useRealTimers())
    const slow = await holding('m1')
    const other = await openOn(client)
    for (let round = 0; round < 6; round++) {
      await elapse(10_000)
      vi.advanceTimersByTime(10_000)
      await vi.waitUntil(async () => (await client.pTTL('softstate:app:s:m1')) > 25_000, 10_000)
      expect(await other.receive('m1', refuse)).toBe('busy')
    }
    slow.finish()
    await slow.outcome
    await other.receive('m2', refuse).catch(nothing)
    expect(vi.getTimerCount()).toBe(0)
  })

  test.each([
    ['the server has dropped it', () => elapse(31_000), 10_000],
    ['no renewal was answered', () => {}, 30_000],
  ])('the handler’s signal fires for a lost lease: %s', async (_, lose, passedMs) => {
    vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] })
    onTestFinished(() => void vi.useRealTimers())
    const outcome = await (await openOn(client)).receive('m1', async ({ signal }) => {
      await lose()
      expect(signal.aborted).toBe(false)
      vi.advanceTimersByTime(passedMs)
      await (signal.aborted || once(signal, 'abort'))
    })
    expect(outcome).toBe('handled')
  })

  test('a server that would evict is refused, unless that is accepted', async () => {
    const node = nodes.at(-1)
    onTestFinished(() => node.configSet({ maxmemory: '0', 'maxmemory-policy': 'noeviction' }))
    await node.configSet('maxmemory-policy', 'volatile-ttl')
    await openOn(client)
    await node.configSet('maxmemory', '1gb')
    await expect(openOn(client)).rejects.toMatchObject(unsafe('volatile-ttl'))
    const inbox = await openOn(client, { acceptEviction: true })
    expect(await inbox.receive('m1', nothing)).toBe('handled')
  })

  test('a renewal under a shorter retention leaves an id its life', async () => {
    await client.set('softstate:app:format', '1')
    await client.set('softstate:app:s:m1', '1', { PX: 86_400_000 })
    const store = redisStore(client, { namespace: 'app' })
    const inbox = await Inbox.open({ retentionMs: 60_000, expiry: 'last-seen', store })
    expect(await inbox.receive('m1', refuse)).toBe('duplicate')
    expect(await client.pTTL('softstate:app:s:m1')).toBeGreaterThan(86_000_000)
  })

  const openFor = (retentionMs, on = client) =>
    Inbox.open({ retentionMs, store: redisStore(on, { namespace: 'app' }) })

  test.each([
    [3_600_000, connectTo],
    [
      Infinity,
      ([{ port }]) =>
        servers.length > 1
          ? new Cluster([{ host: '127.0.0.1', port }])
          : new Redis(port, '127.0.0.1'),
    ],
  ])(
    'a raise to %d protects the live ids, and all that a running consumer stores',
    async (retentionMs, connectRaiser) => {
      const raiser = await connectRaiser(servers)
      onTestFinished(() => (raiser.destroy ? raiser.destroy() : raiser.disconnect()))
      const running = await openFor(60_000)
      const ids = [
        Uint8Array.of(1),
        '\ud800',
        ...Array.from({ length: 3500 }, (_, at) => `語${at}`),
      ]
      await running.receiveBatch(ids, nothing)
      await running.once('charge', () => 5)
      await (await openOn(client, { namespace: 'app2' })).receive('m1', nothing)
      const slow = await holding('slow')
      let isRaised = false
      const raising = openFor(retentionMs, raiser).finally(() => {
        isRaised = true
      })
      while (!isRaised) await running.receive(ids[ids.push(`m${ids.length}`) - 1], nothing)
      await raising
      expect(await client.pTTL('softstate:app:s:slow')).toBeLessThan(30_000)
      slow.finish()
      await slow.outcome
      await running.receive('after', nothing)
      await elapse(3_000_000)
      const outcomes = await running.receiveBatch([...ids, 'slow', 'after'], refuse)
      expect(new Set(outcomes)).toEqual(new Set(['duplicate']))
      expect(await running.once('charge', refuse)).toBe(5)
      expect(await client.pTTL('softstate:app2:s:m1')).toBeLessThan(600_000)
      await elapse(600_000)
      expect(await running.has('charge')).toBe(retentionMs === Infinity)
    },
  )

  test('a raise whose process died is completed by the next open', async () => {
    await (await openFor(60_000)).receive('m1', nothing)
    const dying = await connectTo(servers)
    // So that the raise stays in the pause between its two passes.
    vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] })
    onTestFinished(() => void vi.useRealTimers())
    const raising = openFor(3_600_000, dying)
    while ((await client.pTTL('softstate:app:s:m1')) <= 60_000);
    dying.destroy()
    vi.runOnlyPendingTimers().useRealTimers()
    await expect(raising).rejects.toMatchObject(failed)
    await client.set('softstate:app:s:missed', '1', { PX: 60_000 })
    await openOn(client)
    expect(await client.pTTL('softstate:app:s:missed')).toBeGreaterThan(3_000_000)
    expect(await client.get('softstate:app:raising')).toBe(null)
  })

  test('a restart with a lower retention shortens no life', async () => {
    const running = await openFor(3_600_000)
    await running.receive('before', nothing)
    const restarted = await openFor(60_000)
    await restarted.markSent('before', { durable: true })
    await restarted.receive('short', nothing)
    await running.receive('after', nothing)
    await elapse(61_000)
    expect(await restarted.receiveBatch(['before', 'after', 'short'], nothing)).toEqual([
      'duplicate',
      'duplicate',
      'handled',
    ])
  })

  test('a namespace of 0.1 keeps new ids until a retention is given, and a new one an hour', async () => {
    await client.set('softstate:app:format', '1')
    await (await openOn(client)).receive('m1', nothing)
    expect(await client.pTTL('softstate:app:s:m1')).toBe(-1)
    await (await openOn(client)).reconfigure({ retentionMs: 60_000 })
    expect((await openOn(client)).settings.retentionMs).toBe(60_000)
    const openNew = () => openOn(client, { namespace: 'new' })
    for (const { settings } of [...(await Promise.all([openNew(), openNew()])), await openNew()]) {
      expect(settings.retentionMs).toBe(3_600_000)
    }
    // That hour was nobody's choice, so it is not stored.
    const store = redisStore(client, { namespace: 'new' })
    const later = await Inbox.open({ defaults: { retentionMs: 86_400_000 }, store })
    expect(later.settings.retentionMs).toBe(86_400_000)
  })

  test('stored settings are understood, and a damaged one is reported', async () => {
    const fixture = readFileSync(
      new URL('../test/fixtures/redis-v1/settings.json', import.meta.url),
    )
    for (const [key, value] of Object.entries(JSON.parse(fixture))) await client.set(key, value)
    expect((await openOn(client)).settings).toMatchObject({
      maxTrackedMessages: null,
      retentionMs: 86_400_000,
      expiry: 'last-seen',
    })
    await client.set('softstate:app:setting:retentionMs', '-1')
    await expect(openOn(client)).rejects.toMatchObject({ name: 'StoreDamagedError' })
  })

  test('keys of format 1 are understood', async () => {
    const fixture = readFileSync(new URL('../test/fixtures/redis-v1/keys.json', import.meta.url))
    for (const [key, value] of Object.entries(JSON.parse(fixture))) await client.set(key, value)
    const inbox = await openOn(client, { namespace: 'shop/orders' })
    const outcomes = await inbox.receiveBatch(
      ['order-1', '語', '\ud800', Uint8Array.of(0, 255), 'order-2'],
      refuse,
    )
    expect(outcomes).toEqual([...Array(4).fill('duplicate'), 'busy'])
  })

  test('a newer format, and fuzzed values, are reported and never overwritten', async () => {
    const inbox = await openOn(client)
    const random = seededRandom(4)
    for (let round = 0; round < 100; round++) {
      const value = Buffer.from(Array.from({ length: 2 + round }, () => random() * 256))
      await client.set('softstate:app:s:m1', value)
      await expect(inbox.receiveBatch([`new ${round}`, 'm1'], refuse)).rejects.toMatchObject({
        name: 'StoreDamagedError',
      })
      expect(await client.get('softstate:app:s:m1')).toBe(`${value}`)
    }
    await vi.waitUntil(async () => (await inbox.receive('new 0', nothing)) === 'handled', 10_000)
    await client.hSet('softstate:app:s:m2', 'a', 'b')
    await expect(inbox.receive('m2', refuse)).rejects.toThrow('WRONGTYPE')
    for (const [format, name] of [
      ['3', 'StoreVersionError'],
      ['x', 'StoreDamagedError'],
    ]) {
      await client.set('softstate:app:format', format)
      await expect(openOn(client)).rejects.toMatchObject({ name })
      expect(await client.get('softstate:app:format')).toBe(format)
    }
  })

  test('a server that hangs makes receive reject at the deadline, and no handler runs', async () => {
    const limit = suspendedLimit(500)
    const inbox = await openOn(client, { timeoutMs: limit.ms })
    for (const server of servers) server.signal('SIGSTOP')
    const error = await limit.during(inbox.receive('m1', refuse)).catch((error) => error)
    for (const server of servers) server.signal('SIGCONT')
    expect(error).toMatchObject(failed)
    await vi.waitUntil(
      async () => (await inbox.receive('m1', nothing).catch(nothing)) === 'handled',
      10_000,
    )
  })

  test('when the servers are down receive rejects, and it works again when they are back', async () => {
    const inbox = await openOn(client)
    const held = await holding('m1')
    for (const server of servers) await server.kill()
    held.finish()
    await expect(held.outcome).rejects.toMatchObject(failed)
    await expect(inbox.receive('m2', refuse)).rejects.toMatchObject(failed)
    for (const server of servers) await server.restart()
    await vi.waitUntil(
      async () => (await inbox.receive('m2', nothing).catch(nothing)) === 'handled',
      30_000,
    )
  })
})

describe('with a server of its own', () => {
  async function start(options, ...settings) {
    const server = await startRedis(...settings)
    const client = await connect(server.url, options)
    onTestFinished(() => {
      client.destroy()
      return server.stop()
    })
    return client
  }

  test('a client’s own protocol and reply types make no difference', async () => {
    const typeMapping = { [RESP_TYPES.BLOB_STRING]: Buffer }
    const inbox = await openOn(await start({ RESP: 2, commandOptions: { typeMapping } }))
    expect(await inbox.receive('m1', nothing)).toBe('handled')
    expect(await inbox.receive('m1', refuse)).toBe('duplicate')
  })

  const asUser = (options, rights, ...settings) =>
    start(
      { username: 'app', password: 'pw', ...options },
      ...`--user app on >pw ~softstate:app:* ${rights}`.split(' '),
      ...settings,
    )
  const EVICTING = ['--maxmemory', '4mb', '--maxmemory-policy', 'allkeys-lru']

  test.each(['-@scripting', '-pexpire', '-del'])('a user with %s is refused', async (denied) => {
    const client = await asUser({}, `+@all ${denied}`)
    await expect(openOn(client)).rejects.toMatchObject(unsafe('+@scripting'))
    expect(await client.dbSize()).toBe(0)
  })

  test.each([
    [2, '-config'],
    [3, '-config'],
    [2, '-info'],
    [3, '-info'],
  ])('eviction is found under RESP%i by a user with %s', async (RESP, denied) => {
    const client = await asUser({ RESP }, `+@all ${denied}`, ...EVICTING)
    await expect(openOn(client)).rejects.toMatchObject(unsafe('allkeys-lru'))
  })

  test('the rights in the docs are enough, and a server that will not say is used', async () => {
    const inbox = await openOn(await asUser({}, '+get +set +del +pexpire +eval', ...EVICTING))
    await inbox.reconfigure({ expiry: 'last-seen' })
    await expect(inbox.receive('m1', refuse)).rejects.toThrow('refused')
    expect(await inbox.receive('m1', nothing)).toBe('handled')
    expect(await inbox.receive('m1', refuse)).toBe('duplicate')
  })

  test('without SCAN only a raise is refused, and it changes nothing', async () => {
    const client = await asUser({}, '+get +set +del +pexpire +eval')
    const openFor = (retentionMs) =>
      Inbox.open({ retentionMs, store: redisStore(client, { namespace: 'app' }) })
    await Promise.all([openFor(60_000), openFor(60_000)])
    await openFor(30_000)
    await expect(openFor(60_000)).rejects.toMatchObject(unsafe('+scan'))
    expect((await openOn(client)).settings.retentionMs).toBe(30_000)
  })

  test('commands do not pile up for a server that hangs', async () => {
    const server = await startRedis()
    const client = await connect(server.url)
    onTestFinished(() => {
      server.signal('SIGCONT')
      client.destroy()
      return server.stop()
    })
    const limit = suspendedLimit(500)
    const inbox = await openOn(client, { timeoutMs: limit.ms })
    const batchOf = (name) => Array.from({ length: 1000 }, (_, at) => `${name}/${at}`)
    const flood = (round) =>
      Array.from({ length: 20 }, (_, batch) =>
        inbox.receiveBatch(batchOf(`${round}/${batch}`), refuse).catch((error) => error.message),
      )
    server.signal('SIGSTOP')
    limit.enforce()
    for (const round of [1, 2]) await Promise.all(flood(round))
    for (const message of await Promise.all(flood(3))) expect(message).toContain('yet to answer')
    server.signal('SIGCONT')
    await vi.waitUntil(
      async () => (await inbox.receive('m1', nothing).catch(nothing)) === 'handled',
      30_000,
    )
  })

  test('a server that is out of memory gives its reason', async () => {
    const client = await start()
    const inbox = await openOn(client)
    await client.configSet('maxmemory', '1')
    await expect(inbox.receive('m1', refuse)).rejects.toThrow(/^Redis failed: OOM/)
    await expect(openOn(client)).rejects.toThrow(/^Redis failed: OOM/)
  })

  test('a wrong argument is named', async () => {
    const client = await start()
    expect(() => redisStore(client)).toThrow('namespace must')
    expect(() => redisStore(client, { namespace: 'a', leaseMs: 0 })).toThrow('leaseMs must')
    expect(() => redisStore(client, { namespace: 'a', lease: 1 })).toThrow('Unknown setting: lease')
    expect(() => redisStore('redis://127.0.0.1', { namespace: 'a' })).toThrow('client must')
  })
})
