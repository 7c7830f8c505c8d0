import { hash } from 'node:crypto'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { Batch } from '../../src/dedupe/batch.js'
import { JsonScanner } from '../../src/dedupe/json-scanner.js'
import { asBytes, idOf } from './support.js'

const PATHS = [['a'], ['a', 'a'], ['a', 'é'], ['é', '1'], ['0', 'a'], ['__proto__'], ['"'], ['01']]
const NAMES = ['a', '\\u0061', 'é', '\\u00E9', '0', '1', '01', '__proto__', '\\"', 'ab', '']
const TEXTS = [
  'x',
  'é',
  '😀',
  '\\ud83d',
  '\\ude00',
  '\\/',
  '\\n',
  '\\\\',
  '\\"',
  '\x7f',
  '\u2028',
  ',',
]

// Written as text, since `JSON.stringify` makes no repeated name, needless escape or odd space.
const space = fc.constantFrom('', '', '', ' ', '\t\r')
const spaced = (part) => fc.tuple(space, part, space).map((parts) => parts.join(''))
const string = fc
  .array(fc.constantFrom(...TEXTS), { maxLength: 40 })
  .map((parts) => `"${parts.join('')}"`)
const number = fc.stringMatching(/^-?(0|[1-9]\d{0,3})(\.\d{1,2})?([eE][+-]?\d)?$/)
const { container } = fc.letrec((tie) => ({
  value: spaced(
    fc.oneof({ maxDepth: 4 }, number, string, fc.constantFrom('true', 'false', 'null'), {
      arbitrary: tie('container'),
      weight: 3,
    }),
  ),
  field: fc
    .tuple(spaced(fc.constantFrom(...NAMES).map((name) => `"${name}"`)), tie('value'))
    .map((parts) => parts.join(':')),
  container: fc.oneof(
    fc.array(tie('value'), { maxLength: 3 }).map((values) => `[${values}]`),
    fc.array(tie('field'), { maxLength: 5 }).map((fields) => `{${fields}}`),
  ),
}))
const edit = fc.tuple(fc.nat(), fc.nat(2), fc.constantFrom('', ...'{}[]:,"\\ \t\0\x0c01-+.eEutn'))

const batch = new Batch('stored')
const scanner = new JsonScanner(batch.kernel, PATHS)

/** The value at each path, or undefined if the line is not JSON. */
function scanned(line) {
  // Between two other lines, which must not be read.
  const bytes = Buffer.from(`"\\n\n${line}\n"]}\n`)
  batch.load([bytes])
  if (scanner.scan(4, bytes.length - 5) !== -1) return undefined
  return Array.from(scanner.starts, (start, path) =>
    start === -1 ? undefined : JSON.parse(bytes.toString('utf8', start, scanner.ends[path])),
  )
}

function parsed(line) {
  const field = (value, name) =>
    value instanceof Object && Object.keys(value).includes(name) ? value[name] : undefined
  try {
    const record = JSON.parse(Buffer.from(line).toString())
    return PATHS.map((path) => path.reduce(field, record))
  } catch {
    return undefined
  }
}

test('it accepts what JSON.parse accepts, and finds the same values', () => {
  const counts = { refused: 0, found: 0 }
  const property = fc.property(spaced(container), fc.array(edit), (line, edits) => {
    const damaged = edits.map(([at, cut, text]) =>
      [...line].toSpliced(at % line.length, cut, text).join(''),
    )
    for (const text of [line, ...damaged]) {
      const expected = parsed(text)
      expect(scanned(text)).toEqual(expected)
      if (expected === undefined) counts.refused++
      else if (expected.some((value) => value !== undefined)) counts.found++
    }
  })
  fc.assert(property, { seed: 14, numRuns: 3000 })
  expect(Math.min(counts.refused, counts.found)).toBeGreaterThan(1000)
})

test('nesting of any depth is followed, bracket for bracket', () => {
  const [opening, closing] = ['[[{"b":'.repeat(300_000), '}]]'.repeat(300_000)]
  expect(idOf(`{"b":${opening}1${closing},"id":7}`)).toBe('7')
  expect(idOf(`{"b":${opening}1${closing.slice(6)}]}]}]],"id":7}`).problem).toContain('not JSON')
})

test('a string has the stored id that JSON.stringify gives it, hashed when it is long', () => {
  const property = fc.property(
    string.filter((text) => text !== '""'),
    (written) => {
      const id = asBytes(JSON.stringify(JSON.parse(written)))
      const digest = `\n${hash('sha256', Buffer.from(id, 'latin1'), 'binary')}`
      expect(idOf(`{"id":${written}}`)).toBe(id.length > 64 ? digest : id)
    },
  )
  fc.assert(property, { seed: 14, numRuns: 1000 })
})

test.each([
  ['-0', '0'],
  ['-12', '-12'],
  ['-0.50', '-5e-1'],
  ['1E3', '1000'],
  ['100000000000000000000', '100000000000000000000'],
  ['1000000000000000000000', '1e21'],
  ['1234567890123456789012345', '1234567890123456789012345'],
  ['1e1234567890123456', '1e1234567890123456'],
])('the number %s has the stored id %s', (written, id) => {
  expect(idOf(`{"id":${written}}`)).toBe(id)
})
