import { createRequire } from 'node:module'
import { Command, CommanderError } from 'commander'
import { describeError } from '../runtime/errors.js'
import { InvalidOptionsError } from '../runtime/invalid-options.js'
import { withoutSecrets } from '../runtime/secret.js'
import { refuseConflictingRepeats } from './arguments.js'
import { addDedupe } from './commands/dedupe.js'
import { addFind } from './commands/find.js'
import { addFollow } from './commands/follow.js'
import { addGateway } from './commands/gateway.js'
import { addGet } from './commands/get.js'
import { addHub } from './commands/hub.js'
import { addMirror } from './commands/mirror.js'
import { addCat, addLs } from './commands/read.js'
import { addShare } from './commands/share.js'
import { addStatus } from './commands/status.js'
import { printError } from './output.js'
import { endAfterSignal } from './stop-signal.js'

const { version, description } = createRequire(import.meta.url)('../../package.json')

// Losing the progress and warnings is no reason to stop.
process.stderr.on('error', () => {})

// Commands load their heavy parts in their actions, so `--help` and `dedupe` start without libp2p.
const program = new Command('softstate').description(description).version(version).exitOverride()
// The parser quotes what it does not understand.
program.configureOutput({ outputError: (text, write) => write(withoutSecrets(text)) })
for (const add of [
  addShare,
  addGet,
  addLs,
  addCat,
  addMirror,
  addGateway,
  addFind,
  addFollow,
  addHub,
  addDedupe,
  addStatus,
])
  add(program)
refuseConflictingRepeats(program)

try {
  await program.parseAsync()
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : 2
  } else {
    printError(describeError(error))
    process.exitCode = error instanceof InvalidOptionsError ? 2 : 1
  }
}
await endAfterSignal()
