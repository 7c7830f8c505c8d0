// Prints memory and disk after each capful of new ids, and fails if either keeps growing.
// Usage: npx tsx scripts/inbox-steady.ts [cap] [capfuls] [first-seen|last-seen]
import { randomUUID } from 'node:crypto'
import { readdirSync, statSync } from 'node:fs'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { Inbox, type InboxOptions } from '../src/index.js'
import { datastoreStore } from '../src/stores/datastore/index.js'
import { openLevelDatastore } from '../src/stores/level/index.js'
import { liveBytes } from '../test/support/live-bytes.js'

const IN_FLIGHT = 1000
/** LevelDB frees space as it compacts, so its size saws up and down. */
const ALLOWED_GROWTH = 1.25

const [cap = 100_000, capfuls = 30] = process.argv.slice(2, 4).map(Number)
const expiry = process.argv[4] as InboxOptions['expiry']
const folder = await mkdtemp(join(tmpdir(), 'softstate-steady-'))
const datastore = await openLevelDatastore(folder)
const inbox = await Inbox.open({
  maxTrackedMessages: cap,
  expiry,
  store: datastoreStore(datastore),
})

async function receiveCapful(): Promise<void> {
  let left = cap
  async function work(): Promise<void> {
    while (left-- > 0) {
      const id = randomUUID()
      const copies = left % 2 === 0 ? 2 : 1
      for (let copy = 0; copy < copies; copy++) await inbox.receive(id, () => {})
    }
  }
  await Promise.all(Array.from({ length: IN_FLIGHT }, work))
}

function diskBytes(): number {
  const sizeOf = (name: string): number =>
    statSync(join(folder, name), { throwIfNoEntry: false })?.size ?? 0
  return readdirSync(folder).reduce((sum, name) => sum + sizeOf(name), 0)
}

const megabytes = (bytes: number): number => Math.round(bytes / 1e5) / 10
const samples: Array<Record<string, number>> = []
for (let capful = 1; capful <= capfuls; capful++) {
  await receiveCapful()
  const [liveMB, residentMB, diskMB] = [
    await liveBytes(),
    process.memoryUsage.rss(),
    diskBytes(),
  ].map(megabytes)
  samples.push({ capful, liveMB, residentMB, diskMB })
  console.log(JSON.stringify(samples.at(-1)))
}
await inbox.close()
await datastore.close()
await rm(folder, { recursive: true })

for (const figure of ['liveMB', 'residentMB', 'diskMB']) {
  const values = samples.map((sample) => sample[figure])
  const [early, late] = [values.slice(0, capfuls / 2), values.slice(capfuls / 2)].map((half) =>
    Math.max(...half),
  )
  console.log(`${figure}: at most ${early} in the first half, and ${late} in the second`)
  if (late > early * ALLOWED_GROWTH) process.exitCode = 1
}
