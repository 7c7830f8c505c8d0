import type { Command } from 'commander'

export function addShare(program: Command): void {
  program.command('share').action(() => {
    throw new Error('share is not built yet')
  })
}
