import { planShare } from '../../folder/share/plan.js'
import { share } from '../../folder/share/share-folder.js'
import { stopOrClosedOutput } from '../closed-output.js'
import type { ShareFlags } from '../commands/share.js'
import { dryRun } from './dry-run.js'
import { Reporter } from './printer.js'

export async function runShare(directory: string, flags: ShareFlags): Promise<void> {
  const stopped = stopOrClosedOutput(flags.dryRun ? 'finite' : 'endless')
  const plan = await planShare(directory, flags)
  const reporter = new Reporter(flags.json === true)
  if (flags.dryRun) await dryRun(plan.selection, reporter, stopped)
  else await share(plan, { reporter, statusPort: flags.statusPort, signal: stopped })
}
