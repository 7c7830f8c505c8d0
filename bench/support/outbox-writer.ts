// A process that adds to the Outbox each message that its parent sends it.
import type { OutgoingMessage } from '../../src/index.js'
import { openOutbox, openPool } from './sql-drivers.js'

const outbox = await openOutbox(openPool(process.argv[2]))
process.on('message', (message: OutgoingMessage) => outbox.add(message))
process.on('disconnect', () => process.exit())
process.send?.('ready')
