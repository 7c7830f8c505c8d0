import type { Command } from 'commander'
import { stopOrClosedOutput } from '../closed-output.js'
import {
  addNetworkFlags,
  asCommand,
  collect,
  type NetworkFlags,
  networkOptions,
  statusPortOption,
} from '../flags.js'
import { keepHeapRoom } from '../heap-room.js'
import { printWarning } from '../output.js'

interface MirrorFlags extends NetworkFlags {
  allowEmpty?: true
  listen?: string[]
  announce?: string[]
  state?: string
  statusPort?: number
  json?: true
}

export function addMirror(program: Command): void {
  const command = program
    .command('mirror')
    .description("Keep a folder equal to a share's newest version, and serve it too")
    .argument('<target>', "a name, a share's address or a CID, with an optional /path")
    .argument('<dir>', 'a new or empty folder, or the one from an earlier run')
  addNetworkFlags(command)
    .option('--allow-empty', 'let a version with no files replace the files')
    .option(
      '--listen <multiaddr>',
      'listen here (repeatable; default: loopback, or all interfaces with --public or a hub)',
      collect,
    )
    .option('--announce <multiaddr>', 'tell peers this address instead (repeatable)', collect)
    .option('--state <dir>', "where identity and index are kept (default: the user's state folder)")
    .addOption(statusPortOption())
    .option('--json', 'print one JSON object a line')
    .action((target: string, dir: string, flags: MirrorFlags) => {
      const signal = stopOrClosedOutput('endless')
      return asCommand(signal, mirror(target, dir, flags, signal))
    })
}

async function mirror(
  target: string,
  dir: string,
  flags: MirrorFlags,
  signal: AbortSignal,
): Promise<void> {
  const { mirrorFolder } = await import('../../apps/mirror/mirror-folder.js')
  const { mirrorSource } = await import('../../status/kinds/mirror.js')
  const { runWithStatus } = await import('../../status/server.js')
  const { MirrorPrinter } = await import('../holder/mirror.js')
  keepHeapRoom()
  const { allowEmpty, listen, announce } = flags
  const printer = new MirrorPrinter(flags.json === true, () => mirror.status())
  const mirror = await mirrorFolder(target, dir, {
    ...networkOptions(flags),
    allowEmpty,
    listen,
    announce,
    stateDir: flags.state,
    start: false,
    signal,
    onEvent: (event) => printer.print(event),
  })
  await runWithStatus(mirror, mirrorSource(mirror), {
    port: flags.statusPort,
    warn: printWarning,
    onListening: (url) => printer.begin(url),
  }).finally(() => printer.end())
}
