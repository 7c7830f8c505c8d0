import type { Command } from 'commander'
import { addHolderFlags, asCommand, modesOption } from '../flags.js'
import type { MirrorFlags } from '../holder/mirror.js'

export function addMirror(program: Command): void {
  const command = program
    .command('mirror')
    .description("Keep a folder equal to a share's newest version, and serve it too")
    .argument('<target>', "a name, a share's address or a CID, with an optional /path")
    .argument('<dir>', 'a new or empty folder, or the one from an earlier run')
    .option('--allow-empty', 'let a version with no files replace the files')
    .addOption(modesOption())
  addHolderFlags(command).action((target: string, dir: string, flags: MirrorFlags) =>
    asCommand('endless', async (signal) => {
      const { runMirror } = await import('../holder/mirror.js')
      await runMirror(target, dir, flags, signal)
    }),
  )
}
