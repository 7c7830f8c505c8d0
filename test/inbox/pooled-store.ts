import { MemoryStore } from '../../packages/core/src/inbox/memory-store.js'
import { Inbox } from '../../packages/core/src/index.js'

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms))

/** Simulates a database behind a pool: each claim queues for a connection, and has a transaction. */
export async function openOnPool({ size = 10, ...options } = {}) {
  const pool = { free: size, queue: new Set(), asks: [], store: undefined }
  const borrow = (signal) =>
    new Promise((resolve, reject) => {
      if (pool.free > 0) return resolve(pool.free--)
      pool.queue.add(resolve)
      signal?.addEventListener('abort', () => pool.queue.delete(resolve) && reject(signal.reason))
    })
  const giveBack = () => {
    const [next] = pool.queue
    if (pool.queue.delete(next)) next()
    else pool.free++
  }
  function open(context) {
    const store = new MemoryStore(context.defaults, context)
    const claimNow = store.claim.bind(store)
    pool.store = store
    store.claim = async (ids, how) => {
      await borrow(how.signal)
      pool.asks.push(how)
      const claim = claimNow(ids, how)
      await sleep(1)
      if (!claim.verdicts.includes('claimed')) giveBack()
      const ending = (end) => (result) => [end(result), giveBack()]
      const [commit, release] = [claim.commit, claim.release].map(ending)
      return { ...claim, transaction: {}, commit, release }
    }
    return store
  }
  return { pool, inbox: await Inbox.open({ ...options, store: { open } }) }
}
