import type { Command } from 'commander'

export function addDedupe(program: Command): void {
  program.command('dedupe').action(() => {
    throw new Error('dedupe is not built yet')
  })
}
