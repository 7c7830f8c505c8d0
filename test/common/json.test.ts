import { runInNewContext } from 'node:vm'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { strictJson } from '../../packages/core/src/common/json.js'

class Money {
  #cents = 5
  get cents() {
    return this.#cents
  }
}

test.each([
  ['an instance of Map', new Map([[1, 2]])],
  ['an instance of Map', Object.assign(new Map(), { label: 'a' })],
  ['an instance of Map', runInNewContext('new Map()')],
  ['an instance of Set', new Set([1])],
  ['an instance of', new Response('paid')],
  ['an instance of', new Headers({ a: 'b' })],
  ['an instance of Error', Object.assign(new Error('lost'), { code: 1 })],
  ['an instance of Promise', Promise.resolve(1)],
  ['an instance of RegExp', /a/],
  ['an instance of ArrayBuffer', new ArrayBuffer(1)],
  ['an instance of DataView', new DataView(new ArrayBuffer(1))],
  ['an instance of Money', new Money()],
  ['an instance of Set', { toJSON: () => new Set() }],
  ['an invalid Date', new Date(Number.NaN)],
  ['NaN', Number.NaN],
  ['-Infinity', -Infinity],
  ['a BigInt', 1n],
  ['a symbol', Symbol('a')],
  ['a function', () => 1],
])('%s is refused, with its place', (what, value) => {
  expect(() => strictJson(value, 'body')).toThrow(`body is ${what}`)
  const nested = { before: [{ a: {} }], 'line items': [0, { tags: [value] }] }
  expect(() => strictJson(nested, 'body')).toThrow('body["line items"][1].tags[0] is ')
})

test('what JSON holds comes out as from JSON.stringify', () => {
  const shared = { a: 1 }
  const values = [
    undefined,
    { gone: undefined, method() {}, list: [undefined], shared, again: shared },
    [new Date(0), new URL('http://localhost/'), Buffer.from('a'), new Uint8Array(0)],
    Object.assign(new Map(), { toJSON: () => [] }),
    [Object('boxed'), Uint8Array.of(1)],
    [new (class Empty {})(), Object.create(null), runInNewContext('({})')],
  ]
  const isSame = (value) => strictJson(value, 'body') === JSON.stringify(value)
  expect(values.filter(isSame)).toHaveLength(values.length)
  fc.assert(fc.property(fc.jsonValue(), isSame), { seed: 1 })
})

test('a class’s getters are kept, and checked as fields are', () => {
  class Price extends Money {
    currency = 'EUR'
    get rate() {
      throw new Error('not loaded')
    }
  }
  expect(strictJson([new Price()], 'body')).toBe('[{"currency":"EUR","cents":5}]')
  const giving = (give) =>
    new (class extends Price {
      get extra() {
        return give(this)
      }
    })()
  expect(() =>
    strictJson(
      giving(() => new Set()),
      'body',
    ),
  ).toThrow('body.extra is an instance of Set')
  expect(() =>
    strictJson(
      giving((self) => self),
      'body',
    ),
  ).toThrow('circular')
  const endless = () => giving(() => [endless(), endless()])
  expect(() => strictJson(endless(), 'body')).toThrow('getters 100 levels deep')
})

test('a cycle is refused', () => {
  const cycle = { list: [] }
  cycle.list.push(cycle)
  expect(() => strictJson(cycle, 'body')).toThrow('circular')
})
