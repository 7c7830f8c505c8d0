// A server that charges once for each key. Arguments: the database's URL, and a port on loopback.
import { createServer } from 'node:http'
import { Readable } from 'node:stream'
import pg from 'pg'
import { Inbox } from '../../dist/index.js'
import { idempotent } from '../../dist/stores/http.js'
import { postgresStore } from '../../dist/stores/postgres.js'

const [connectionString, port] = process.argv.slice(2)
const pool = new pg.Pool({ connectionString })
const inbox = await Inbox.open({ store: postgresStore(pool, { namespace: 'charges' }) })

const charge = idempotent(
  inbox,
  async (request, { transaction }) => {
    const { rows } = await transaction.query('INSERT INTO charges (key) VALUES ($1) RETURNING id', [
      await request.text(),
    ])
    // So that kills and repeats often fall inside the transaction.
    await transaction.query('SELECT pg_sleep(random() / 100)')
    return Response.json(rows[0], { status: 201 })
  },
  { scope: () => 'shop' },
)

createServer(async (incoming, outgoing) => {
  const { method, headers, url } = incoming
  const body = Readable.toWeb(incoming)
  const response = await charge(
    new Request(`http://127.0.0.1${url}`, { method, headers, body, duplex: 'half' }),
  )
  outgoing.writeHead(response.status, [...response.headers].flat())
  outgoing.end(Buffer.from(await response.arrayBuffer()))
}).listen(Number(port), '127.0.0.1')

// It must not outlive the process that started it.
process.stdin.on('end', () => process.exit()).resume()
