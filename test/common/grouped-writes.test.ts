import { expect, test } from 'vitest'
import { GroupedWrites } from '../../packages/core/src/common/grouped-writes.js'

test('what arrives during a write goes out in the next, which a failure does not stop', async () => {
  const [started, ended] = [Promise.withResolvers(), Promise.withResolvers()]
  const log = []
  const writes = new GroupedWrites(async (items) => {
    if (log.push(items) > 1) return
    started.resolve()
    await ended.promise
  })
  const first = writes.add('a')
  await started.promise
  const later = [writes.add('b'), writes.add('c'), writes.inTurn(() => log.push('task'))]
  expect(log).toEqual([['a']])
  ended.reject(new Error('full'))
  await expect(first).rejects.toThrow('full')
  await writes.settled()
  expect(log).toEqual([['a'], ['b', 'c'], 'task'])
  await Promise.all(later)
})
