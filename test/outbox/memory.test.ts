import { MemoryOutboxStore } from '../../packages/core/src/outbox/memory-store.js'
import { outboxCases } from './cases.js'

const stores = new Map()

outboxCases({
  store(namespace) {
    if (!stores.has(namespace)) stores.set(namespace, new MemoryOutboxStore())
    return { openOutbox: () => stores.get(namespace) }
  },
})
