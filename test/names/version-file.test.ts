import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { base58btc } from 'multiformats/bases/base58'
import { describe, expect, test } from 'vitest'
import { VERSION_FILE } from '../../src/apps/names/version-file.js'
import { readRecordFile } from '../../src/runtime/record-file.js'
import { cidOf } from '../support/cids.js'
import { temporaryFolder } from '../support/temporary-folder.js'

const root = cidOf('root').toString()
const decodeJson = (fields) =>
  VERSION_FILE.decode(Buffer.from(JSON.stringify({ format: 1, ...fields })), 'saved.json')
const load = (path) => readRecordFile(path, VERSION_FILE)

describe('a saved version', () => {
  test('gives its root in one spelling', () => {
    for (const spelling of [cidOf('root').toString(base58btc), `${root}==`]) {
      expect(decodeJson({ version: 1, root: spelling }).root).toBe(root)
    }
  })

  test.each([
    { root },
    { version: -1, root },
    { version: 1.5, root },
    { version: '1', root },
    { version: 2 ** 53, root },
    { version: 1, root: '--help' },
    { version: 1, root: `${root}\n` },
    { version: 1, root: [root] },
  ])('is refused: case %#', (value) => {
    expect(() => decodeJson(value)).toThrow('damaged')
  })

  const fixture = new URL('../fixtures/root-version-v1/root-version.json', import.meta.url)

  test('of format 1 opens', async () => {
    expect(await load(fixture.pathname)).toEqual({
      version: 1798226400000,
      root: 'bafybeiczsscdsbs7ffqz55asqdf3smv6klcw3gofszvwlyarci47bgf354',
    })
  })

  test('of a newer format is reported', async () => {
    const path = join(temporaryFolder(), 'saved.json')
    writeFileSync(path, '{"format":2}')
    await expect(load(path)).rejects.toThrow(/saved\.json.*newer/)
  })

  test('cut short anywhere is reported, and never read as absent', async () => {
    const path = join(temporaryFolder(), 'saved.json')
    const text = readFileSync(fixture, 'utf8').trim()
    for (let length = 0; length < text.length; length++) {
      writeFileSync(path, text.slice(0, length))
      await expect(load(path)).rejects.toThrow(/saved\.json/)
    }
  })
})
