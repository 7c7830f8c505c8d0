// One of several consumers that are all sent the same ids. It notes in `log` each batch that it ran
// and each that it was told is handled, and tries again until every id is acknowledged.
// It waits for its parent at the start, and in its tenth handler.
import { openSync, writeSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { createClient } from '@redis/client'
import { Inbox } from '../../dist/index.js'
import { redisStore } from '../../dist/stores/redis.js'

const { url, log, count, stride, batchSize, leaseMs } = JSON.parse(process.argv[2])
const logFile = openSync(log, 'w')
const note = (event, ids) => writeSync(logFile, `${JSON.stringify({ event, ids })}\n`)

const client = await createClient({ url })
  .on('error', () => {})
  .connect()
const inbox = await Inbox.open({ store: redisStore(client, { namespace: 'shared', leaseMs }) })
function waitForParent() {
  process.send('waiting')
  return new Promise((resolve) => process.once('message', resolve))
}
await waitForParent()

let handlers = 0

const waiting = Array.from({ length: count }, (_, index) => `${(index * stride) % count}`)
while (waiting.length > 0) {
  const ids = waiting.splice(0, batchSize)
  const outcomes = await inbox
    .receiveBatch(ids, async (fresh) => {
      note('ran', fresh)
      await (++handlers === 10 ? waitForParent() : sleep(20))
    })
    .catch((error) => {
      if (error.name !== 'StoreFailedError') throw error
      return ids.map(() => 'busy')
    })
  note(
    'handled',
    ids.filter((_, at) => outcomes[at] === 'handled'),
  )
  const unsettled = ids.filter((_, at) => outcomes[at] === 'busy')
  waiting.push(...unsettled)
  if (unsettled.length === ids.length) await sleep(50)
}
client.destroy()
process.disconnect()
