import type { Command } from 'commander'

export function addFind(program: Command): void {
  program.command('find').action(() => {
    throw new Error('find is not built yet')
  })
}
