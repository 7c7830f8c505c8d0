import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { idempotent } from '../../packages/core/src/http/index.js'
import { Inbox, Outbox } from '../../packages/core/src/index.js'
import { messagesOf } from './sources.js'

let warnings: Error[]
beforeEach(() => {
  vi.useFakeTimers()
  warnings = []
  vi.spyOn(process, 'emitWarning').mockImplementation((warning) => {
    // Other files share this process.
    if (Object(warning).cause === bug || /route/.test(`${warning}`)) warnings.push(warning as Error)
  })
})
afterEach(() => {
  vi.restoreAllMocks()
  vi.useRealTimers()
})

const bug = new TypeError('a\x1bbug')
const backoff = { firstMs: 1000, maxMs: 1000 }
function fail() {
  throw bug
}

const loops = {
  async consume(options) {
    const inbox = await Inbox.open()
    void inbox.consume(messagesOf(['a1']).source(), fail, options)
    return inbox
  },
  async deliver(options) {
    const outbox = await Outbox.open()
    await outbox.add({ id: 'a1', body: 1 })
    outbox.deliver(fail, options)
    return outbox
  },
}

async function runFor(ms, loop, options = {}) {
  const owner = await loops[loop]({ backoff, ...options })
  await vi.advanceTimersByTimeAsync(ms)
  await Promise.all([owner.close(), vi.advanceTimersByTimeAsync(1000)])
}

test.each(Object.keys(loops))('%s warns of a failure, and then once a minute', async (loop) => {
  await runFor(90_000, loop)
  expect(warnings.map(({ name }) => name)).toEqual(['SoftstateWarning', 'SoftstateWarning'])
  expect(warnings[0].message).toContain(`${loop} failed on message "a1": a bug`)
  expect(warnings[0].message).toContain('warnings.test.ts')
  expect(warnings[1].message).toMatch(/and \d+ more since the last warning/)
})

test.each(Object.keys(loops))('%s leaves the telling to a given onError', async (loop) => {
  const onError = vi.fn()
  await runFor(100, loop, { onError })
  expect([onError.mock.calls.length, warnings]).toEqual([1, []])
})

test('a route warns of the cause of a 503', async () => {
  const inbox = await Inbox.open({ retentionMs: 1000 })
  const route = idempotent(inbox, () => new Response(), { scope: () => 1 })
  await inbox.close()
  const init = { method: 'POST', headers: { 'idempotency-key': 'k' } }
  expect((await route(new Request('http://localhost/', init))).status).toBe(503)
  expect(warnings).toMatchObject([{ cause: { name: 'InboxClosedError' } }])
})
