import { test } from 'vitest'
import { storeContract } from '../../packages/core/src/stores/contract/index.js'

/** A handler that runs until it is told how to end. */
export function heldHandler() {
  const [started, ended] = [Promise.withResolvers(), Promise.withResolvers()]
  const handler = () => {
    started.resolve()
    return ended.promise
  }
  return { handler, started: started.promise, finish: ended.resolve, fail: ended.reject }
}

export const nothing = () => {}
export const refuse = () => Promise.reject(new Error('refused'))

export const FULL = { keepsResults: true, forgets: true }

export function inboxContract(setUp, traits) {
  for (const { name, run } of storeContract(setUp, traits)) test(name, run)
}

/** Ids of one length, from `first` on. */
export const numbered = (first, count) =>
  Array.from({ length: count }, (_, at) => `${1e6 + first + at}`)
