import { type Command, InvalidArgumentError } from 'commander'
import type { ListedEntry, ReadOptions, ReadRangeOptions } from '../../apps/index.js'
import { addNetworkFlags, asCommand, durationOption, type Flags } from '../flags.js'
import { keepHeapRoom } from '../heap-room.js'
import { printJson, printLine } from '../output.js'
import { writeOutput } from '../stop-signal.js'
import { warnOf } from '../warnings.js'

export function addLs(program: Command): void {
  const command = program
    .command('ls')
    .description('List the names, kinds and sizes in a shared folder, without downloading it')
    .argument('<target>', "a CID, a name or a share's address, with an optional /path")
    .option('--json', 'print one JSON object a line')
  addReadFlags(command).action(asCommand('finite', list))
}

export function addCat(program: Command): void {
  const command = program
    .command('cat')
    .description('Write a shared file, or a range of its bytes, to stdout')
    .argument('<target>', "a CID, a name or a share's address, with the file's /path")
    .option('--range <A-B>', 'only these bytes, both ends included; also A- and -N', parseRange)
  addReadFlags(command).action(asCommand('finite', write))
}

function addReadFlags(command: Command): Command {
  const timeout = durationOption('--timeout', 'give up after this long without progress', '1m')
  return addNetworkFlags(command).addOption(timeout)
}

async function list(target: string, { json, ...options }: Flags<ReadOptions>): Promise<void> {
  const { listContent } = await import('../../apps/read/read-content.js')
  const entries = await listContent(target, { ...options, onEvent: warnOf })
  const width = entries.reduce((most, entry) => Math.max(most, sizeOf(entry).length), 0)
  for (const entry of entries) {
    if (json) printJson({ event: 'entry', ...entry })
    else printLine(`${entry.kind.padEnd(9)}  ${sizeOf(entry).padStart(width)}  ${nameOf(entry)}`)
  }
}

async function write(target: string, flags: Flags<ReadRangeOptions>): Promise<void> {
  const { readContent } = await import('../../apps/read/read-content.js')
  keepHeapRoom()
  try {
    for await (const bytes of readContent(target, { ...flags, onEvent: warnOf }))
      await writeOutput(bytes)
  } catch (error) {
    // A failure of the output aborts the signal, and is reported there.
    throw flags.signal.aborted ? flags.signal.reason : error
  }
}

const sizeOf = ({ size }: ListedEntry): string => `${size ?? '-'}`

const nameOf = ({ name, target }: ListedEntry): string =>
  target === undefined ? name : `${name} -> ${target}`

function parseRange(text: string): ReadRangeOptions['range'] {
  const [, start, end] = /^(\d*)-(\d*)$/.exec(text) ?? []
  if (start) return { start: Number(start), end: end ? Number(end) : undefined }
  if (end) return { last: Number(end) }
  throw new InvalidArgumentError('Give bytes as in HTTP, such as 0-99, 100- or -100.')
}
