import { readdirSync, readFileSync } from 'node:fs'
import { posix } from 'node:path'
import { expect, test } from 'vitest'

const SOURCE = new URL('../src/', import.meta.url)

/** What each folder of src/ may import, besides itself. */
const MAY_IMPORT = {
  keys: [],
  dedup: ['keys'],
  republish: ['keys'],
  'index.ts': ['dedup', 'republish'],
  stores: ['dedup'],
  libp2p: ['keys', 'dedup', 'republish', 'stores'],
  folder: ['keys', 'dedup', 'republish', 'stores', 'libp2p'],
  cli: ['keys', 'dedup', 'republish', 'index.ts', 'stores', 'libp2p', 'folder'],
}

const SPECIFIER = /(?:\bfrom |^import |\bimport\()'([^']+)'/gm
const layerOf = (file) => file.split('/')[0]

const files = readdirSync(SOURCE, { recursive: true }).filter((file) => file.endsWith('.ts'))
const imports = files.flatMap((file) => {
  const code = readFileSync(new URL(file, SOURCE), 'utf8').replace(/^\s*\/\*[\s\S]*?\*\//gm, '')
  return [...code.matchAll(SPECIFIER)].map(([, specifier]) => ({
    file,
    specifier,
    target: specifier.startsWith('.')
      ? posix.join(posix.dirname(file), specifier).replace(/\.js$/, '.ts')
      : undefined,
  }))
})

test('every folder has a place in the order', () => {
  expect(Object.keys(MAY_IMPORT)).toEqual(expect.arrayContaining(files.map(layerOf)))
  expect(imports).toContainEqual(expect.objectContaining({ target: 'cli/status/run.ts' }))
})

test('imports point one way', () => {
  const isAllowed = ({ file, target }) =>
    [layerOf(file), ...MAY_IMPORT[layerOf(file)]].includes(layerOf(target))
  expect(imports.filter((each) => each.target !== undefined && !isAllowed(each))).toEqual([])
})

test('the root export imports no package and nothing from node:', () => {
  const isInRoot = (file) => ['index.ts', 'keys', 'dedup', 'republish'].includes(layerOf(file))
  expect(imports.filter(({ file, target }) => isInRoot(file) && target === undefined)).toEqual([])
})

test('every package imported is a dependency', () => {
  const { dependencies } = JSON.parse(readFileSync(new URL('../package.json', SOURCE), 'utf8'))
  const packages = imports
    .filter(({ specifier, target }) => target === undefined && !specifier.startsWith('node:'))
    .map(({ specifier }) => specifier.match(/^(@[^/]+\/)?[^/]+/)[0])
  expect(packages.filter((name) => !(name in dependencies))).toEqual([])
})
