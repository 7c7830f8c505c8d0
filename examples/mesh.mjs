// Two nodes send each other readings over a simulated link that drops, repeats and reorders packets.
// Each reading is stored once, and each sensor's in order. Usage: node mesh.mjs [folder]
import { mkdtempSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import Database from 'better-sqlite3'
import { Inbox, Outbox } from 'softstate'
import { sqliteStore } from 'softstate/sqlite'

const SENSORS = ['wind', 'rain', 'sun', 'tide']
const READINGS_EACH = 10

/** `transmit(to, packet)` hands a packet to the link, which promises nothing. */
async function openNode(name, file, transmit) {
  const database = new Database(file)
  database.exec(`PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS readings (node TEXT, sensor TEXT, value INTEGER)`)
  const store = sqliteStore(database, { namespace: 'mesh' })
  const inbox = await Inbox.open({ store })
  const outbox = await Outbox.open({ store })
  const insert = database.prepare('INSERT INTO readings VALUES (?, ?, ?)')

  outbox.deliver(({ id, to, body }) => transmit(to, { from: name, id, body }), {
    ackTimeoutMs: 100,
    onError: console.error,
  })

  return {
    outbox,
    /** The node's own row and the message to its peer commit together. */
    measure: database.transaction((to, sensor, value) => {
      insert.run(name, sensor, value)
      outbox.add({ to, key: `${to}/${sensor}`, body: { sensor, value } }, { transaction: database })
    }),
    async onPacket({ from, id, body, isAck }) {
      if (isAck) return outbox.acknowledge(id)
      const outcome = await inbox.receive(id, () => insert.run(from, body.sensor, body.value))
      // A duplicate is acknowledged too: it may have come because the first answer was lost.
      if (outcome !== 'busy') transmit(from, { from: name, id, isAck: true })
    },
    async close() {
      await outbox.close()
      await inbox.close()
      database.close()
    },
  }
}

/** Each of the three faults strikes a third of the packets that reach it, acknowledgements too. */
function simulateLink(arrive) {
  const counts = { sent: 0, dropped: 0, repeated: 0, reordered: 0 }
  const travelling = new Set()
  function strikes(fault) {
    const isStruck = Math.random() < 1 / 3
    if (isStruck) counts[fault]++
    return isStruck
  }
  function carry(to, text) {
    const trip = sleep(strikes('reordered') ? 20 + 200 * Math.random() : 1)
      .then(() => arrive(to, JSON.parse(text)))
      // A packet that could not be handled is as good as lost, and will come again.
      .catch(console.error)
      .then(() => travelling.delete(trip))
    travelling.add(trip)
  }
  function transmit(to, packet) {
    counts.sent++
    if (strikes('dropped')) return
    carry(to, JSON.stringify(packet))
    if (strikes('repeated')) carry(to, JSON.stringify(packet))
  }
  return { counts, transmit, isQuiet: () => travelling.size === 0 }
}

const folder = process.argv[2] ?? mkdtempSync(join(tmpdir(), 'mesh-'))
const nodes = {}
const link = simulateLink((to, packet) => nodes[to]?.onPacket(packet))
for (const name of ['hill', 'harbour']) {
  nodes[name] = await openNode(name, join(folder, `${name}.db`), link.transmit)
}

for (let value = 1; value <= READINGS_EACH; value++) {
  for (const sensor of SENSORS) {
    nodes.hill.measure('harbour', sensor, value)
    nodes.harbour.measure('hill', sensor, value)
  }
}

for (const { outbox } of Object.values(nodes)) {
  while ((await outbox.stats()).pending > 0) await sleep(50)
}
while (!link.isQuiet()) await sleep(50)
for (const node of Object.values(nodes)) await node.close()
console.log(`Every reading was acknowledged, and is in ${folder}. Packets:`, link.counts)
