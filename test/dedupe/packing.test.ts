import { execFileSync } from 'node:child_process'
import { dirname } from 'node:path'
import { Readable } from 'node:stream'
import { text } from 'node:stream/consumers'
import { brotliCompressSync, gzipSync } from 'node:zlib'
import { expect, test, vi } from 'vitest'
import { unpacked } from '../../src/dedupe/packing.js'
import { clean, dedupe, fileWith, numberedLines, startDedupe } from './support.js'

const PACKED = gzipSync('a\nb\n')
const hex = (digits) => Buffer.from(digits, 'hex')

/** In chunks of every size that matters: a byte at a time, and whole. */
const readings = (bytes, name = '-') =>
  [[...bytes].map((byte) => Buffer.of(byte)), [bytes]].map(
    (chunks) => () => text(unpacked(Readable.from(chunks), name)),
  )

test('gzip is read from files and from standard input, beside plain text', async () => {
  const files = [fileWith(gzipSync(numberedLines(100_000)), 'log.2.gz'), fileWith('line 7\nb\n')]
  expect(await dedupe([...files, '-'], PACKED)).toEqual(clean(`${numberedLines(100_000)}b\na\n`))
})

test('a gzip stream is passed on as it comes, and a signal ends it', async () => {
  const { child, output, ended } = startDedupe([])
  child.stdin.write(PACKED)
  await vi.waitFor(() => expect(output.stdout).toBe('a\nb\n'), { timeout: 30_000 })
  child.kill('SIGINT')
  expect(await ended).toEqual({ ...clean('a\nb\n'), code: 'SIGINT' })
})

test('joined members are all read, and padding is not', async () => {
  for (const read of readings(Buffer.concat([PACKED, gzipSync(''), PACKED, Buffer.alloc(9)]))) {
    expect(await read()).toBe('a\nb\na\nb\n')
  }
})

test('gzip that is cut short anywhere is an error', async () => {
  const joined = Buffer.concat([PACKED, PACKED])
  for (let length = 0; length < joined.length; length++) {
    if (length === PACKED.length) continue
    for (const read of readings(joined.subarray(0, length), 'log.gz')) {
      await expect(read()).rejects.toThrow('cut short')
    }
  }
})

test.each([
  ['its mark', PACKED.with(0, 0x20)],
  ['its data', PACKED.with(11, PACKED[11] ^ 4)],
  ['its checksum', PACKED.with(-5, PACKED.at(-5) ^ 1)],
  ['text after it', Buffer.concat([PACKED, Buffer.from('more\n')])],
  ['zeros between members', Buffer.concat([PACKED, Buffer.alloc(4), PACKED])],
])('gzip with damage from %s is an error', async (_, bytes) => {
  for (const read of readings(Buffer.from(bytes), 'log.gz')) {
    await expect(read()).rejects.toThrow('its gzip data is damaged')
  }
})

test('the part of a line before the cut is not passed on', async () => {
  const input = numberedLines(100_000)
  const file = fileWith(gzipSync(input).subarray(0, 200_000), 'log.gz')
  const { code, stdout, stderr } = await dedupe([file])
  expect([code, input.startsWith(stdout), stdout.at(-1)]).toEqual([1, true, '\n'])
  expect(stderr).toBe(`error: Cannot read ${file}: its gzip data is cut short\n`)
})

// The first bytes of the line `a`, as each program packs it.
test.each([
  ['zstd -dc FILE', hex('28b52ffd0458110000610a55c8cc1e')],
  ['xz -dc FILE', hex('fd377a585a000004e6d6b4460200210116000000742fe5a3')],
  ['bzip2 -dc FILE', hex('425a6839314159265359633ed6e2000000c1000010200020')],
  ['lz4 -dc FILE', hex('04224d186440a702000080610a0000000085954d99')],
  ['iconv -f UTF-16 -t UTF-8 FILE', Buffer.from('\ufeffa\r\n', 'utf16le')],
  ['gzip -dc FILE | iconv -f UTF-16', gzipSync(Buffer.from('\ufeffa\r\n', 'utf16le'))],
  ['gzip -dc FILE', gzipSync(PACKED)],
])('other input is refused, with %s', async (command, bytes) => {
  for (const read of readings(bytes)) await expect(read()).rejects.toThrow(command)
})

test('an archive is refused, packed or not', async () => {
  const archive = execFileSync('tar', ['-cf', '-', 'input.txt'], { cwd: dirname(fileWith('a\n')) })
  for (const bytes of [archive, gzipSync(archive)]) {
    await expect(readings(bytes)[1]()).rejects.toThrow('tar -xOf FILE')
  }
})

test('such a file stops the run before the files ahead of it are read', async () => {
  const file = fileWith(brotliCompressSync(numberedLines(100)), 'log.br')
  expect(await dedupe([fileWith('a\n'), file])).toEqual({
    code: 1,
    stdout: '',
    stderr: `error: Cannot read ${file}: it is compressed with brotli. Use: brotli -dc FILE | softstate dedupe\n`,
  })
})

test.each(['BZh9 is a word\n', 'PK\n', ']\n', 'x', ''])('the text %j is text', async (line) => {
  for (const read of readings(Buffer.from(line), 'example.com.br')) expect(await read()).toBe(line)
})
