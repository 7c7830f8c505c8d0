import { expect, test } from 'vitest'
import { StoreFailedError } from '../../packages/core/src/inbox/store-errors.js'

test('a failure to reach any address of a host gives each reason', () => {
  // As Node reports it where `localhost` has two addresses: with no message of its own.
  const reasons = ['connect ECONNREFUSED ::1:6379', 'connect ECONNREFUSED 127.0.0.1:6379']
  const cause = new AggregateError(reasons.map((reason) => new Error(reason)))
  expect(new StoreFailedError('Redis failed', cause).message).toBe(
    `Redis failed: ${reasons.join(', ')}`,
  )
})
