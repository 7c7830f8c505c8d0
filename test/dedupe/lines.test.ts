import { execFileSync } from 'node:child_process'
import { hash } from 'node:crypto'
import { once } from 'node:events'
import { openSync, readFileSync } from 'node:fs'
import { link, open } from 'node:fs/promises'
import { join } from 'node:path'
import { expect, test, vi } from 'vitest'
import { seededRandom } from '../support/random.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { asBytes, clean, dedupe, fileWith, linesOf, numberedLines, startDedupe } from './support.js'

const SOON = { timeout: 30_000 }

test.each([[[]], [['--state']]])(
  'first copies pass in order, across chunks and files %j',
  async (flags) => {
    const random = seededRandom(2)
    const lines = Array.from({ length: 60_000 }, () => {
      const number = Math.floor(random() * 30_000)
      return `${number}`.padEnd(number < 20_000 ? 1 : 60 + (number % 10), 'x')
    })
    const [first, middle, last] = [0, 1, 2].map((part) =>
      linesOf(lines.slice(part * 20_000, (part + 1) * 20_000)),
    )
    const args = [
      ...flags.flatMap((flag) => [flag, temporaryFolder()]),
      fileWith(first),
      '-',
      fileWith(last),
    ]
    expect(await dedupe(args, middle)).toEqual(clean(linesOf([...new Set(lines)])))
  },
)

test('line ends, byte-order marks and blank lines are no part of an id', async () => {
  const saved = fileWith('\ufeffa\r\n\r\n語\r\n \t\r\n\ufeffa\r\nb')
  expect(await dedupe([saved, '-'], 'b\n語\n\na\nc')).toEqual(clean(asBytes('a\r\n語\r\nb\nc\n')))
  expect(await dedupe([], '')).toEqual(clean(''))
})

test('a lone CR ends a line only in a file without newlines', async () => {
  expect(await dedupe([fileWith('a\rb\ra\r'), '-'], 'c\na\rb')).toEqual(clean('a\nb\nc\na\rb\n'))
})

test('different lines are never merged', async () => {
  const long = 'x'.repeat(100)
  const digest = hash('sha256', long, 'binary')
  const lines = linesOf([
    '\xff',
    '\xfe',
    '\xef\xbf\xbd',
    'a',
    'a ',
    'A',
    'a\0',
    long,
    `${long}y`,
    digest,
  ])
  expect(await dedupe([], Buffer.from(lines + lines, 'latin1'))).toEqual(clean(lines))
})

test('a line of 64 MiB passes, and a longer one is refused with its number', async () => {
  const line = Buffer.alloc(2 ** 26, 'x')
  const { code, stdout, stderr } = await dedupe(
    [],
    Buffer.concat([line, Buffer.from('\na\nb'), line]),
  )
  expect([code, stdout.length]).toEqual([1, line.length + 3])
  expect(stderr).toBe('error: standard input, line 3: it is longer than the limit of 64 MiB\n')
})

test('a slow stream is passed on line by line, and Ctrl-C ends it by that signal', async () => {
  const { child, output, ended } = startDedupe([])
  child.stdin.write('a\na\nunfini')
  await vi.waitFor(() => expect(output.stdout).toBe('a\n'), SOON)
  child.stdin.write('shed\nlast')
  await vi.waitFor(() => expect(output.stdout).toBe('a\nunfinished\n'), SOON)
  child.kill('SIGINT')
  expect(await ended).toEqual({ ...clean('a\nunfinished\n'), code: 'SIGINT' })
})

test('SIGTERM stops it while a named pipe is quiet', async () => {
  const pipe = join(temporaryFolder(), 'pipe')
  execFileSync('mkfifo', [pipe])
  const { child, output, ended } = startDedupe([pipe])
  const writer = await open(pipe, 'w')
  await writer.write('a\n')
  await vi.waitFor(() => expect(output.stdout).toBe('a\n'), SOON)
  child.kill('SIGTERM')
  expect(await ended).toEqual({ ...clean('a\n'), code: 'SIGTERM' })
  await writer.close()
})

test('it takes input no faster than its output is read', async () => {
  const input = numberedLines(1_000_000)
  const { child, output, ended } = startDedupe([])
  const taken = new Promise((resolve) =>
    child.stdin.end(input, () => resolve(output.stdout.length)),
  )
  child.stdout.on('data', () => {
    child.stdout.pause()
    setTimeout(() => child.stdout.resume(), 5)
  })
  expect(await taken).toBeGreaterThan(input.length - 2_000_000)
  expect((await ended).stdout.length).toBe(input.length)
})

test('a closed pipe ends it quietly, though its input is still open', async () => {
  const { child, ended } = startDedupe([])
  child.stdin.write(numberedLines(500_000))
  await once(child.stdout, 'data')
  child.stdout.destroy()
  expect(await ended).toMatchObject({ code: 0, stderr: '' })
})

test('a warning that cannot be written does not end the run', async () => {
  const input = numberedLines(100_000)
  const { child, ended } = startDedupe(['--max', '10'])
  await once(child.stderr.destroy(), 'close')
  child.stdin.end(input)
  const { code, stdout } = await ended
  expect([code, stdout.length]).toEqual([0, input.length])
})

test('cap 100 and 101 live ids: it warns, once', async () => {
  expect((await dedupe(['--max', '100'], numberedLines(100))).stderr).toBe('')
  const { stderr } = await dedupe(['--max', '100', fileWith(numberedLines(101)), '-'], 'more\n')
  expect(stderr).toMatch(/^warning: more than 100 ids: the oldest are forgotten.*\n$/)
})

test('--retention lets a line pass again', async () => {
  const { child, output } = startDedupe(['--retention', '20ms'])
  await vi.waitFor(() => {
    child.stdin.write('a\n')
    expect(output.stdout).toContain('a\na\n')
  }, SOON)
})

test('--bloom warns, drops every repeat and few new lines', async () => {
  const { stdout, stderr } = await dedupe(
    ['--bloom', '--max', '20000'],
    numberedLines(20_000).repeat(2),
  )
  const lines = stdout.split('\n')
  expect(new Set(lines).size).toBe(lines.length)
  expect(lines.length).toBeGreaterThan(19_800)
  expect(stderr).toMatch(/^warning: .*about 1% of new lines may be dropped.*\n$/)
})

test('a file that cannot be read stops it before any output', async () => {
  const folder = temporaryFolder()
  for (const [file, cause] of [
    [folder, 'it is a folder'],
    [join(folder, 'no'), 'no such file or directory'],
  ]) {
    const stderr = `error: Cannot read ${file}: ${cause}\n`
    expect(await dedupe(['-', file], 'a\n')).toEqual({ code: 1, stdout: '', stderr })
  }
})

test('an output that is also an input is refused, under any name, and left as it was', async () => {
  const [first, second] = [fileWith('a\n'), fileWith('b\n')]
  await link(second, `${second}.link`)
  for (const [args, stdin] of [
    [[first, second], 'pipe'],
    [[first, `${second}.link`], 'pipe'],
    [[first, '-'], openSync(second, 'r')],
  ]) {
    const { code, stderr } = await dedupe(args, '', { stdin, stdout: openSync(second, 'a') })
    expect([code, readFileSync(second, 'utf8')]).toEqual([2, 'b\n'])
    expect(stderr).toContain('is also the output')
  }
  expect(await dedupe(['/dev/null'], '', { stdout: openSync('/dev/null', 'w') })).toEqual(clean(''))
})

test.each([[[]], [['--state']]])(
  'without --max it stops at half the memory of its container, and forgets nothing %j',
  async (flags) => {
    const args = flags.flatMap((flag) => [flag, temporaryFolder()])
    const container = fileWith('process.constrainedMemory = () => 8e6', 'container.cjs')
    const options = { wrapper: ['env', `NODE_OPTIONS=--require ${container}`] }
    const input = numberedLines(300_000)
    const { code, stdout, stderr } = await dedupe(args, input, options)
    expect([code, input.startsWith(stdout), stdout.endsWith('\n')]).toEqual([1, true, true])
    expect(stderr).toMatch(/^error: There is no room .* 4 MB of memory.* --max .* --bloom .*\n$/)
    expect((await dedupe([...args, '--max', '1000'], input, options)).code).toBe(0)
  },
)

test.each([
  ['--max 0', 'whole number'],
  ['--retention 5', 'with a unit'],
  ['--retention 1M', '1min for minutes, or 1mo for months'],
  ['--bloom --max none', 'needs a number'],
  ['--accept-eviction', 'needs --redis'],
  ['--key=', 'It is empty'],
  ['--state=', 'It is empty'],
  ['--key a..b', 'joined by dots'],
  ['--invalid skip', 'needs --key'],
  ['--bloom --state s', 'cannot be used with'],
  ['--namespace n', 'needs --redis'],
  ['--redis user:secret@127.0.0.1', 'needs an address'],
  ['--redis redis://:secret%@127.0.0.1:0', 'percent-encoded'],
  ['--redis redis://:secret@127.0.0.1:0/orders', 'needs an address'],
  ['--redis redis://127.0.0.1:0 --namespace n', 'needs --namespace and --retention'],
  ['--redis redis://127.0.0.1:0 --max 5', 'cannot be used with'],
])('%s is wrong usage', async (flags, reason) => {
  const { code, stderr } = await dedupe(flags.split(' '))
  expect(code).toBe(2)
  expect(stderr).toContain(reason)
  expect(stderr).not.toContain('secret')
})

test.runIf(process.platform === 'linux')(
  'a failed write ends a run whose input is quiet',
  async () => {
    const stdout = openSync(fileWith(''), 'a')
    const { child, ended } = startDedupe([], { wrapper: ['prlimit', '--fsize=3'], stdout })
    child.stdin.write('too long\n')
    expect(await ended).toMatchObject({ code: 1, stderr: expect.stringContaining('EFBIG') })
  },
)
