import { spawnSync } from 'node:child_process'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { Batch } from '../../src/dedupe/batch.js'
import { FingerprintSet } from '../../src/dedupe/fingerprint-set.js'
import { clean, dedupe, linesOf } from './support.js'

const batch = new Batch('fingerprinted')

/** Other bytes lie on both sides, and must not count. */
function fingerprintOf(id) {
  batch.load([Buffer.from('abc'), id, Buffer.alloc(8, 0xff)])
  batch.add(3, 3 + id.length, 3, 3 + id.length)
  return [...batch.fingerprints()].map((word) => word >>> 0)
}

/** The formula of docs/reference/fingerprints.md. */
function lanesOf(id) {
  const { memory, key, KEY_BYTES } = batch.kernel.calls
  const numbers = new BigUint64Array(memory.buffer, key.value, KEY_BYTES.value / 8)
  const padded = Buffer.concat([id, Buffer.alloc(7)])
  return [0, 2, 4, 6, 8].map((lane) => {
    let sum = numbers[lane] * BigInt(id.length) + numbers[lane + 1]
    for (let at = 0, row = 10 + lane; at < id.length; at += 8, row += 10) {
      const [low, high] = [at, at + 4].map((start) => BigInt(padded.readUInt32LE(start)))
      sum += (numbers[row] + low) * (numbers[row + 1] + high)
    }
    return Number(BigInt.asUintN(64, sum) >> 32n)
  })
}

function scrambled(word) {
  const once = Math.imul(word ^ (word >>> 16), 0x21f0aaad)
  const twice = Math.imul(once ^ (once >>> 15), 0x735a2d97)
  return (twice ^ (twice >>> 15)) >>> 0
}

test('a fingerprint is the function that the proof is about', () => {
  const ids = fc.uint8Array({ minLength: 1, maxLength: 4096, size: 'max' })
  const property = fc.property(ids, (id) => {
    const [first, ...rest] = lanesOf(id)
    expect(fingerprintOf(id)).toEqual([scrambled(first), ...rest])
  })
  const examples = [1, 7, 8, 9, 4095, 4096].map((length) => [Buffer.alloc(length, 0xff)])
  fc.assert(property, { seed: 14, numRuns: 100, examples })
})

test('each process has a key of its own', () => {
  const program = `
    import { Batch } from '${new URL('../../dist/dedupe/batch.js', import.meta.url)}'
    const batch = new Batch('fingerprinted')
    batch.add(0, batch.load([Buffer.from('a')]), 0, 1)
    console.log(batch.fingerprints().join(' '))`
  const run = () => `${spawnSync(process.execPath, ['--input-type=module', '-e', program]).stdout}`
  expect(new Set(`${run()} ${run()}`.trim().split(/\s+/)).size).toBe(10)
})

test('the set tells apart fingerprints that differ in one word, as it grows and wraps round', () => {
  // These first words share two homes, the first entry and the last.
  const crowded = [0, 1, -1, -2].flatMap((first) =>
    [1, 2, 3, 4].flatMap((word) => [1, -1].map((value) => [first, 0, 0, 0, 0].with(word, value))),
  )
  const spread = Array.from({ length: 70_000 }, (_, at) => [Math.imul(at, 0x9e3779b1), at, 7, 7, 7])
  const set = new FingerprintSet()
  function countNew(fingerprints) {
    const fresh = new Uint8Array(fingerprints.length)
    set.addAll(Int32Array.from(fingerprints.flat()), fresh)
    return fresh.reduce((sum, each) => sum + each, 0)
  }
  expect(countNew([...crowded, ...crowded])).toBe(crowded.length)
  expect(countNew(spread)).toBe(spread.length)
  expect(countNew([...crowded, ...spread])).toBe(0)
})

test.each([[[]], [['--max', '1000']]])(
  'every byte and the length count, with %j',
  async (flags) => {
    const lines = [1, 8, 64, 65, 4096, 4097].flatMap((length) => {
      const start = 'x'.repeat(length - 1)
      return [`${start}a`, `${start}b`, `${start}a\0\0`]
    })
    expect(await dedupe(flags, linesOf([...lines, ...lines]))).toEqual(clean(linesOf(lines)))
  },
)

test.each([100, 4094, 4095])('a key of %i letters has one id, escaped or not', async (length) => {
  const records = ['a', '\\u0061'].map((first) => `{"id":"${first}${'x'.repeat(length - 1)}"}`)
  expect(await dedupe(['--key', 'id'], linesOf(records))).toEqual(clean(`${records[0]}\n`))
})

test.runIf(process.platform === 'linux')(
  'under ulimit -v, the error names a cure that works',
  async () => {
    const limited = ['prlimit', `--as=${6 * 2 ** 30}`]
    const { code, stderr } = await dedupe([], 'a\n', { wrapper: limited })
    expect(code).toBe(1)
    const [cure] = stderr.match(/NODE_OPTIONS=[\w-]+/)
    expect(await dedupe([], 'a\na\n', { wrapper: ['env', cure, ...limited] })).toEqual(clean('a\n'))
  },
)
