import fc from 'fast-check'
import { expect, test } from 'vitest'
import { asBytes, clean, dedupe, fileWith, idOf, linesOf } from './support.js'

/** Each group spells one value. */
const VALUES = [
  ['1', '1.0', '10e-1', '0.1E+1'],
  ['"1"', '"\\u0031"'],
  ['"\\"1\\""'],
  ['0', '-0', '0.0e9'],
  ['-1'],
  ['1.0000000000000000000001'],
  ['9007199254740992'],
  ['9007199254740993', '9.007199254740993e15'],
  ['1e400', '10e399'],
  ['1e401'],
  ['1e-400'],
  ['1e9007199254740992'],
  ['1e9007199254740993'],
  ['1e21', '1000000000000000000000'],
  ['"é"', '"\\u00e9"'],
  ['"\\u00c3\\u00a9"'],
  ['"\\ud800"'],
  ['"\\ud801"'],
  ['"\ufffd"'],
  ['"\\n"'],
  [`"${'x'.repeat(99)}a"`, `"${'x'.repeat(99)}\\u0061"`],
  [`"${'x'.repeat(99)}b"`],
]

test('records are repeats exactly when their ids are the same value', async () => {
  const record = (value) => `{"note":"\\\\\\" 5", "event": { "id" : ${value} }, "id": 7}`
  const expected = asBytes(linesOf(VALUES.map(([first]) => record(first))))
  expect(await dedupe(['--key', 'event.id'], linesOf(VALUES.flat().map(record)))).toEqual(
    clean(expected),
  )
})

test('an integer of any size has one id however it is spelled, and its neighbour another', () => {
  const property = fc.property(fc.bigInt(), fc.nat(30), (digits, zeros) => {
    const whole = digits * 10n ** BigInt(zeros)
    const id = idOf(`{"id":${whole}}`)
    expect(idOf(`{"id":${digits}e${zeros}}`)).toBe(id)
    expect(idOf(`{"id":${whole}.000}`)).toBe(id)
    expect(idOf(`{"id":${whole + 1n}}`)).not.toBe(id)
  })
  fc.assert(property, { seed: 1, numRuns: 1000 })
})

test('a path can hold an index or an escaped dot', () => {
  expect(idOf('{"tags":[1.5,2]}', 'tags.0')).toBe(idOf('{"id":1.50}'))
  expect(idOf('{"event.id":"a"}', 'event\\.id')).toBe('"a"')
})

test.each([
  ['{"id":', 'id', 'it is not JSON'],
  ['{"id":1} x', 'id', 'it is not JSON (from byte 10 on)'],
  ['[\r', 'id', 'it starts a JSON array'],
  ['[{"id":1},', 'id', 'it starts a JSON array'],
  ['[{"id":1},{"id":2}]', 'id', 'it starts a JSON array'],
  ['{', 'id', 'it starts a record of several lines'],
  ['[INFO] started', 'id', 'it is not JSON'],
  ['null', 'id', 'it has no field id'],
  ['{}', 'constructor.name', 'it has no field'],
  ['{"a":[1]}', 'a.length', 'it has no field'],
  ['{"id":""}', 'id', 'its id is empty'],
  ['{"id":null}', 'id', 'its id is null, not a string or a number'],
  ['{"id":[1]}', 'id', 'its id is an array'],
])('%s has no usable %s', (line, key, problem) => {
  expect(idOf(line, key).problem).toContain(problem)
})

test('a file saved on Windows gives the same records', async () => {
  const saved = '\ufeff{"id":1}\r\n\r\n{"id":1,"again":true}\r\n{"id":2}'
  expect(await dedupe(['--key', 'id'], saved)).toEqual(clean('{"id":1}\r\n{"id":2}\n'))
})

test('a bad line stops the run, or is skipped or passed', async () => {
  const file = fileWith('{"id":1}\n\n{}\n{"id":1}\n{}\n{"id":2}\n')
  const where = `${file}, line 3: it has no field id`
  expect(await dedupe(['--key', 'id', file])).toEqual({
    code: 1,
    stdout: '{"id":1}\n',
    stderr: expect.stringContaining(`error: ${where}`),
  })
  expect(await dedupe(['--key', 'id', '--invalid', 'skip', file])).toEqual({
    code: 0,
    stdout: '{"id":1}\n{"id":2}\n',
    stderr: `warning: skipped 2 lines without an id, first at ${where}\n`,
  })
  const passed = await dedupe(['--key', 'id', '--invalid', 'pass', file])
  expect(passed.stdout).toBe('{"id":1}\n{}\n{}\n{"id":2}\n')
})

test('a bad line cannot steer the terminal through its error', async () => {
  expect((await dedupe(['--key', 'id'], '\x1b[2J\n')).stderr).not.toContain('\x1b')
})

test('only the line that is not UTF-8 is refused', async () => {
  const input = Buffer.from('{"id":"\xc3\xa9"}\n{"id":1,"note":"\xff"}\n{"id":2}\n', 'latin1')
  expect(await dedupe(['--key', 'id', '--invalid', 'skip'], input)).toEqual({
    code: 0,
    stdout: '{"id":"\xc3\xa9"}\n{"id":2}\n',
    stderr: expect.stringContaining('line 2: it is not valid UTF-8'),
  })
})

test('with several keys, records are repeats only when every one of them agrees', async () => {
  const distinct = linesOf([
    '{"a":1,"b":1}',
    '{"a":2,"b":1}',
    '{"a":1,"b":2}',
    '{"a":1,"b":11}',
    '{"a":11,"b":1}',
    '{"a":"x,y","b":"z"}',
    '{"a":"x","b":"y,z"}',
    '{"a":"x\\",\\"y","b":"z"}',
    '{"a":"x","b":"y\\",\\"z"}',
  ])
  const input = `${distinct}{"b":1.0,"c":3,"a":2}\n${distinct}`
  expect(await dedupe(['--key', 'a', '--key', 'b'], input)).toEqual(clean(distinct))
  expect(idOf('{"a":1}', 'a', 'b').problem).toBe('it has no field b')
  expect(idOf('{"a":1}', 'a', 'a')).toBe(idOf('{"a":1}', 'a'))
})
