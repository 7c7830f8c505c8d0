import type { Command } from 'commander'

export function addStatus(program: Command): void {
  program
    .command('status')
    .description('Show how a running `share` or `follow` is doing')
    .option('--state <dir>', 'show only the one with this state folder (default: all of yours)')
    .option('--cid <cid>', 'show the state of one CID')
    .option('--json', 'print one JSON object a line')
    .action(async (options) => {
      const { runStatus } = await import('../status-run.js')
      await runStatus(options)
    })
}
