// Leases, through the store's port, where one can be made to run out at once.
import { randomUUID } from 'node:crypto'
import { expect, test } from 'vitest'
import { newMessages } from '../../packages/core/src/outbox/messages.js'
import { seededRandom } from '../support/random.js'
import { type Backend, HOUR_MS, idsOf, range, until, withIds } from './trial.js'

const seqsOf = (messages) => messages.map(({ seq }) => seq)

async function openPort(backend: Backend) {
  const store = await backend.store(randomUUID()).openOutbox()
  const add = (messages) => store.add(newMessages(messages), undefined)
  function newSender() {
    const sender = randomUUID()
    const empty = { sender, leaseMs: HOUR_MS, done: [], failed: [], keep: [], limit: 0 }
    const ask = (request = {}) => store.exchange({ ...empty, ...request })
    const take = (request = {}) =>
      until(async () => {
        const { taken } = await ask({ limit: 100, ...request })
        expect(taken).not.toEqual([])
        return taken
      })
    return { ask, take }
  }
  return { store, add, newSender }
}

export function portCases(backend: Backend): void {
  test("gives a stalled sender's message to another, and ignores what it says later", async () => {
    const { store, add, newSender } = await openPort(backend)
    await add(withIds(['a', 'b'], { key: 'k' }))
    const [stalled, other] = [newSender(), newSender()]
    const [{ seq }] = await stalled.take({ leaseMs: 1 })
    expect(await other.take()).toMatchObject([{ id: 'a', seq, attempts: 0 }])
    const failed = [{ seq, attempts: 1, lastError: 'late', delayMs: undefined }]
    expect(await stalled.ask({ keep: [seq] })).toMatchObject({ lost: [seq] })
    expect(await stalled.ask({ failed, limit: 9 })).toMatchObject({ taken: [], lost: [] })
    expect(await stalled.ask({ done: [seq], limit: 9 })).toMatchObject({ taken: [] })
    expect(await store.stats()).toMatchObject({ pending: 2, dead: 0 })
    expect(idsOf(await other.take({ done: [seq] }))).toEqual(['b'])
  })

  test('honours a lease that ran out while no other sender asked', async () => {
    const { store, add, newSender } = await openPort(backend)
    await add(withIds(['a']))
    const sender = newSender()
    const done = seqsOf(await sender.take({ leaseMs: 0 }))
    await sender.ask({ done })
    expect(await store.stats()).toMatchObject({ pending: 0 })
  })

  test('renews a lease, and frees what a lost reply took', async () => {
    const { add, newSender } = await openPort(backend)
    await add(withIds(['a', 'b']))
    const [sender, other] = [newSender(), newSender()]
    const [first] = await sender.take({ leaseMs: 0 })
    expect(await sender.ask({ keep: [first.seq] })).toMatchObject({ lost: [] })
    expect(idsOf([first, ...(await other.take())]).sort()).toEqual(['a', 'b'])
  })

  test('moves a key on when the sender of its removed message is gone', async () => {
    const { store, add, newSender } = await openPort(backend)
    await add(withIds(['a', 'b'], { key: 'k' }))
    await newSender().take({ leaseMs: 1 })
    expect(await store.remove(['a', 'unknown'])).toEqual(['a'])
    await add(withIds(['a'], { key: 'k' }))
    expect(idsOf(await newSender().take())).toEqual(['b'])
    expect(await store.stats()).toMatchObject({ pending: 2 })
  })

  test('reads a bounded number of bytes at once', async () => {
    const { store, add, newSender } = await openPort(backend)
    await add(range(18).map(() => ({ body: new Uint8Array(2 ** 20) })))
    expect((await store.list({ state: 'pending', afterSeq: 0, limit: 99 })).length).toBe(16)
    const { taken, hasMore } = await newSender().ask({ limit: 99 })
    expect([taken.length, hasMore]).toEqual([16, true])
  })

  test.each([1, 2])('follows a model of turns and leases, with seed %i', async (seed) => {
    const random = seededRandom(seed)
    const pick = (list) => list[Math.floor(random() * list.length)]
    const { store, add, newSender } = await openPort(backend)
    const senders = range(3).map(() => ({ ...newSender(), held: [] }))
    /** In the order of adding. */
    const stored = new Map()
    const isHeld = (matches) => senders.some(({ held }) => held.some(matches))
    const present = (message) => (stored.get(message.id)?.body === message.body ? message.id : '')

    async function exchange(sender, outcomes) {
      const request = { done: [], failed: [], keep: [], limit: pick([0, 1, 4]) }
      sender.held = sender.held.filter((message) => {
        const { seq, attempts } = message
        const outcome = pick(outcomes)
        const delayMs = outcome === 'dead' ? undefined : 0
        if (outcome === 'keep' || outcome === 'done') request[outcome].push(seq)
        if (outcome === 'done') stored.delete(present(message))
        if (outcome === 'dead' || outcome === 'failed') {
          request.failed.push({ seq, attempts: attempts + 1, lastError: 'no', delayMs })
          const change = { attempts: attempts + 1, isDead: outcome === 'dead' }
          Object.assign(stored.get(present(message)) ?? {}, change)
        }
        return outcome === 'keep'
      })
      const { taken, lost } = await sender.ask(request)
      expect(lost).toEqual([])
      expect(taken.length).toBeLessThanOrEqual(request.limit)
      for (const message of taken) {
        const { id, key, seq, body, attempts } = message
        expect(stored.get(id)).toEqual({ id, key, body, attempts, isDead: false })
        expect(isHeld((held) => held.seq === seq || (key && held.key === key))).toBe(false)
        if (key) expect([...stored.values()].find((each) => each.key === key).id).toBe(id)
        sender.held.push(message)
      }
    }

    async function retry(id) {
      expect(await store.retry(id)).toBe(stored.has(id))
      if (stored.get(id)?.isDead) Object.assign(stored.get(id), { isDead: false, attempts: 0 })
    }

    for (const step of range(250)) {
      const id = `${Math.floor(random() * 25)}`
      const action = pick(['add', 'add', 'add', 'remove', 'retry', 'ask', 'ask', 'ask'])
      if (action === 'add') {
        const key = pick([undefined, 'a', 'b', 'c'])
        await add([{ id, key, body: step }])
        if (!stored.has(id))
          stored.set(id, { id, key, body: `${step}`, attempts: 0, isDead: false })
      } else if (action === 'remove') {
        expect(await store.remove([id])).toEqual(stored.delete(id) ? [id] : [])
      } else if (action === 'retry') await retry(id)
      else await exchange(pick(senders), ['keep', 'keep', 'done', 'done', 'failed', 'dead', 'back'])
    }
    const dead = [...stored.values()].filter(({ isDead }) => isDead)
    expect(idsOf(await store.list({ state: 'dead', afterSeq: 0, limit: 99 }))).toEqual(idsOf(dead))
    for (const { id } of dead) await retry(id)
    const endMs = performance.now() + 30_000
    while (stored.size > 0 && performance.now() < endMs) await exchange(pick(senders), ['done'])
    expect(await store.stats()).toMatchObject({ pending: 0, dead: 0 })
  })
}
