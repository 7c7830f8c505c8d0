import type { Command } from 'commander'

export function addFollow(program: Command): void {
  program.command('follow').action(() => {
    throw new Error('follow is not built yet')
  })
}
