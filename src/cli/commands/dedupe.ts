import { type Command, InvalidArgumentError, Option } from 'commander'
import { parseCount, parseDuration } from '../arguments.js'
import { flagsOf } from '../flags.js'

export function addDedupe(program: Command): void {
  program
    .command('dedupe')
    .description('Pass on only the lines, CSV rows or JSON records not seen before')
    .argument(
      '[file...]',
      'files to read in order, plain or gzip; none, or -, reads standard input',
    )
    .option(
      '--key <path>',
      'input is JSON Lines, and this field is the id (id, event.id); repeat it for an id of several fields',
      (text: string, earlier: string[] = []) => [...earlier, parseText(text)],
    )
    .addOption(
      new Option(
        '--csv',
        'a record is a CSV row, whose quoted fields may hold line breaks (default for .csv files)',
      ).conflicts(['key', 'splitJson', 'lines']),
    )
    .addOption(
      new Option(
        '--split-json',
        'input is a JSON array, or records over several lines; write one record a line',
      ).conflicts('lines'),
    )
    .option('--lines', 'a record is a line, even in a .csv or .json file')
    .addOption(
      new Option(
        '--invalid <action>',
        'for a line that is not JSON or has no usable key (default: stop)',
      ).choices(['stop', 'skip', 'pass']),
    )
    .option(
      '--max <n>',
      'remember this many ids and forget older ones, or none (default: as stored, or none)',
      orNone(parseCount),
    )
    .option(
      '--retention <duration>',
      'forget an id after this long, or none (default: as stored, or none)',
      orNone(parseDuration),
    )
    .addOption(
      new Option('--bloom', 'use small, fixed memory, and drop about 1% of new lines').conflicts([
        'state',
        'redis',
      ]),
    )
    .option(
      '--state <dir>',
      'remember ids, --max and --retention in this folder between runs (default: memory only)',
      parseText,
    )
    .addOption(
      new Option(
        '--redis <url>',
        'share the ids between machines; needs --namespace and --retention',
      ).conflicts(['state', 'max']),
    )
    .option('--namespace <name>', 'which set of ids on the Redis server to use', parseText)
    .option('--accept-eviction', 'go on although the Redis server may evict ids')
    .action(async (files: string[], _, command: Command) => {
      const { runDedupe } = await import('../dedupe.js')
      await runDedupe(files.length > 0 ? files : ['-'], flagsOf(command))
    })
}

/** An unset shell variable must not pass for an omitted flag. */
function parseText(text: string): string {
  if (text === '') throw new InvalidArgumentError('It is empty.')
  return text
}

function orNone(parse: (text: string) => number): (text: string) => number {
  return (text) => (text === 'none' ? Infinity : parse(text))
}
