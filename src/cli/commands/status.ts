import type { Command } from 'commander'

export function addStatus(program: Command): void {
  program.command('status').action(() => {
    throw new Error('status is not built yet')
  })
}
