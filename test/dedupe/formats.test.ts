import { Readable } from 'node:stream'
import { text } from 'node:stream/consumers'
import { gzipSync } from 'node:zlib'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { CsvRows } from '../../src/dedupe/csv-rows.js'
import { splitJson } from '../../src/dedupe/split-json.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { clean, dedupe, fileWith, linesOf } from './support.js'

const ROWS = [
  'id,address',
  '1,"Main St\n\nSpringfield"',
  '2,"Elm ""Old"" St\n\nSpringfield"',
  '3,5" disk',
  '4;"a\nb";"c\nb"',
]
const CSV = linesOf([...ROWS, ...ROWS])

function piecesOf(input, size) {
  const bytes = Buffer.from(input)
  const count = Math.ceil(bytes.length / size)
  return Array.from({ length: count }, (_, at) => bytes.subarray(at * size, (at + 1) * size))
}

test('a CSV row is one record, by the name of its file or by the flag', async () => {
  const expected = clean(linesOf(ROWS))
  expect(await dedupe([fileWith(CSV, 'a.csv')])).toEqual(expected)
  expect(await dedupe([fileWith(gzipSync(CSV), 'A.CSV.gz')])).toEqual(expected)
  expect(await dedupe(['--csv'], CSV)).toEqual(expected)
  expect(await dedupe(['--csv'], `\ufeff${[...ROWS, ...ROWS].join('\r')}`)).toEqual(expected)
})

test('stored rows are known again, also when saved with CRLF', async () => {
  const args = ['--csv', '--state', temporaryFolder()]
  expect(await dedupe(args, CSV)).toEqual(clean(linesOf(ROWS)))
  const saved = `${CSV}5,"new\nSpringfield"\n`.replaceAll('\n', '\r\n')
  expect(await dedupe(args, saved)).toEqual(clean('5,"new\r\nSpringfield"\r\n'))
})

test('rows stay whole across reads', async () => {
  const rows = Array.from({ length: 3000 }, (_, at) => `${at},"${'same\n'.repeat(at % 90)}"`)
  expect(await dedupe(['--csv'], linesOf([...rows, ...rows]))).toEqual(clean(linesOf(rows)))
})

test('the ends of rows are found wherever the text is cut', () => {
  const field = fc.string({ unit: fc.constantFrom(...'a ,;"\n\r') })
  const table = fc.array(fc.array(field, { minLength: 1 }))
  const quoted = (value) => (/[,;"\n\r]/.test(value) ? `"${value.replaceAll('"', '""')}"` : value)
  const property = fc.property(table, (rows) => {
    const lines = rows.map((row) => `${row.map(quoted).join(',')}\n`)
    const scan = new CsvRows()
    const found = piecesOf(lines.join(''), 1).flatMap((piece, at) =>
      scan.endsIn(piece)[1] === 0 ? [at + 1] : [],
    )
    expect(found).toEqual(lines.map((_, at) => lines.slice(0, at + 1).join('').length))
  })
  fc.assert(property, { seed: 1 })
})

test('a quote that is never closed stops the run at its line, and --lines gets past it', async () => {
  const file = fileWith('1,"a\nb"\n2,"c\n3,d\n3,d\n', 'a.csv')
  const { code, stderr } = await dedupe([file])
  expect(code).toBe(1)
  expect(stderr).toContain('line 3: it has a quote that is never closed')
  expect(await dedupe(['--lines', file])).toEqual(clean('1,"a\nb"\n2,"c\n3,d\n'))
  expect((await dedupe(['--csv', '--key', 'id'])).code).toBe(2)
})

test.each([
  ['[\n  {\n    "id": 1\n  }\n]\n', 'input'],
  ['\ufeff\r\n{\r\n  "id": 1\r\n}\r\n', 'input'],
  ['[{"id": 1},\n{"id": 1}]\n', 'input'],
  ['{"id": 1,\n "a": 2}\n', 'a.json'],
])('JSON over several lines is refused without a key too: %j', async (input, name) => {
  expect(await dedupe([fileWith(input, name)])).toEqual({
    code: 1,
    stdout: '',
    stderr: expect.stringContaining('it starts JSON of several lines (--split-json'),
  })
})

test('JSON Lines, logs and whatever --lines is given still pass', async () => {
  const file = fileWith('[{"id":1}]\n{\n{\n', 'a.json')
  expect(await dedupe([file, '-'], '[INFO] up\n')).toEqual(clean('[{"id":1}]\n{\n[INFO] up\n'))
  expect(await dedupe(['--lines'], '{\n}\n}\n')).toEqual(clean('{\n}\n'))
})

test('the advice for an array loses no digit', async () => {
  const ids = ['12345678901234567', '12345678901234568', '12345678901234569']
  const input = `[\n${[...ids, ids[0]].map((id) => `  {\n    "id": ${id}\n  }`).join(',\n')}\n]\n`
  const [advice] = /--split-json/.exec((await dedupe(['--key', 'id'], input)).stderr)
  const expected = clean(linesOf(ids.map((id) => `{"id":${id}}`)))
  expect(await dedupe(['--key', 'id', advice], input)).toEqual(expected)
  expect(await dedupe([advice], input)).toEqual(expected)
})

test('any layout of an array or of records, cut anywhere, gives their compact lines', async () => {
  const shape = [fc.array(fc.jsonValue()), fc.nat(3), fc.integer({ min: 1, max: 9 })]
  const property = fc.asyncProperty(...shape, async (values, indent, size) => {
    const split = (input) => text(splitJson(Readable.from(piecesOf(input, size))))
    const compact = (items) => linesOf(items.map((item) => JSON.stringify(item)))
    expect(await split(JSON.stringify(values, null, indent))).toBe(compact(values))
    const records = values.map((value) => ({ value }))
    const printed = records.map((record) => JSON.stringify(record, null, indent))
    expect(await split(`\ufeff${printed.join('\r\n')}`)).toBe(compact(records))
  })
  await fc.assert(property, { seed: 1 })
})

test.each([
  ['[{"id":1},{"id":2', 'its JSON is cut short'],
  ['[{"id":1}', 'its JSON is cut short'],
  ['[{"id":1},{"id":1 2}]', 'record 2: it is not JSON'],
])('--split-json refuses %s', async (input, problem) => {
  expect(await dedupe(['--split-json'], input)).toEqual({
    code: 1,
    stdout: '{"id":1}\n',
    stderr: expect.stringContaining(problem),
  })
})
