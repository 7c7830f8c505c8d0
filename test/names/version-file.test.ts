import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { base58btc } from 'multiformats/bases/base58'
import { describe, expect, test } from 'vitest'
import { decodeAnnouncement, encodeAnnouncement } from '../../src/apps/feed/announcement.js'
import { loadAnnouncement } from '../../src/apps/names/version-file.js'
import { cidOf } from '../support/cids.js'
import { temporaryFolder } from '../support/temporary-folder.js'

const root = cidOf('root').toString()
const decodeJson = (value) => decodeAnnouncement(Buffer.from(JSON.stringify(value)))

describe('a topic message', () => {
  test('survives the round trip, and may carry unknown fields', () => {
    expect(decodeAnnouncement(encodeAnnouncement({ version: 7, root }))).toEqual({
      version: 7,
      root,
    })
    expect(decodeJson({ version: 7, root, note: 'x' })).toEqual({ version: 7, root })
  })

  test('gives its root in one spelling', () => {
    for (const spelling of [cidOf('root').toString(base58btc), `${root}==`]) {
      expect(decodeJson({ version: 1, root: spelling }).root).toBe(root)
    }
  })

  test.each([
    null,
    [],
    { root },
    { version: 0, root },
    { version: 1.5, root },
    { version: '1', root },
    { version: 2 ** 53, root },
    { version: 1, root: '--help' },
    { version: 1, root: `${root}\n` },
    { version: 1, root: [root] },
    { version: 1, root, padding: 'x'.repeat(512) },
  ])('is refused: case %#', (value) => {
    expect(decodeJson(value)).toBeUndefined()
  })

  test('fuzzed, is refused or gives a safe version and argument', () => {
    const valid = encodeAnnouncement({ version: 1798226400000, root })
    const edits = fc.array(fc.tuple(fc.nat(valid.length - 1), fc.nat(255)), { maxLength: 3 })
    const inputs = fc.oneof(
      fc.uint8Array({ maxLength: 600 }),
      fc.record({ version: fc.jsonValue(), root: fc.jsonValue() }).map(encodeAnnouncement),
      edits.map((list) => list.reduce((bytes, [at, byte]) => bytes.with(at, byte), valid)),
    )
    let accepted = 0
    const isSafe = (bytes) => {
      const result = decodeAnnouncement(bytes)
      if (result === undefined) return true
      accepted++
      return (
        Number.isSafeInteger(result.version) &&
        result.version > 0 &&
        /^(b|Qm)\w+$/.test(result.root)
      )
    }
    fc.assert(fc.property(inputs, isSafe), { seed: 1, numRuns: 5000 })
    expect(accepted).toBeGreaterThan(100)
  })
})

describe('a saved announcement', () => {
  const fixture = new URL('../fixtures/root-version-v1/root-version.json', import.meta.url)

  test('of format 1 opens', async () => {
    expect(await loadAnnouncement(fixture.pathname)).toEqual({
      version: 1798226400000,
      root: 'bafybeiczsscdsbs7ffqz55asqdf3smv6klcw3gofszvwlyarci47bgf354',
    })
  })

  test('of a newer format is reported', async () => {
    const path = join(temporaryFolder(), 'saved.json')
    writeFileSync(path, '{"format":2}')
    await expect(loadAnnouncement(path)).rejects.toThrow(/saved\.json.*newer/)
  })

  test('cut short anywhere is reported, and never read as absent', async () => {
    const path = join(temporaryFolder(), 'saved.json')
    const text = readFileSync(fixture, 'utf8').trim()
    for (let length = 0; length < text.length; length++) {
      writeFileSync(path, text.slice(0, length))
      await expect(loadAnnouncement(path)).rejects.toThrow(/saved\.json/)
    }
  })
})
