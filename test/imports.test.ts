import { readdirSync, readFileSync } from 'node:fs'
import { posix } from 'node:path'
import { describe, expect, test } from 'vitest'

const ROOT = new URL('../', import.meta.url)

/** What each folder of a package may import, besides itself and `common`. */
const MAY_IMPORT = {
  'packages/core': {
    common: [],
    keys: [],
    dedup: ['keys'],
    inbox: ['keys', 'dedup'],
    stores: ['keys', 'dedup', 'inbox'],
    schedule: ['keys'],
    republish: ['keys', 'schedule'],
    keyspace: ['keys'],
    'index.ts': ['dedup', 'inbox', 'schedule', 'republish', 'keyspace'],
    'internal.ts': ['keys', 'dedup', 'inbox', 'schedule', 'republish', 'keyspace'],
  },
  '.': {
    'index.ts': [],
    common: [],
    stores: [],
    libp2p: ['stores'],
    content: [],
    folder: ['stores', 'libp2p', 'content'],
    hub: ['libp2p', 'folder'],
    lines: ['stores'],
    status: ['libp2p', 'hub', 'folder'],
    cli: ['stores', 'libp2p', 'content', 'folder', 'hub', 'lines', 'status'],
  },
}

const SPECIFIER = /(?:\bfrom |^import |\bimport\()'([^']+)'/gm
const folderOf = (file) => file.split('/')[0]

describe.each(Object.entries(MAY_IMPORT))('the package in %s', (path, mayImport) => {
  const source = new URL(`${path}/src/`, ROOT)
  const files = readdirSync(source, { recursive: true }).filter((file) => file.endsWith('.ts'))
  const codeOf = (file) =>
    readFileSync(new URL(file, source), 'utf8').replace(/^\s*(\/\*[\s\S]*?\*\/|\/\/.*)/gm, '')
  const imports = files.flatMap((file) => {
    return [...codeOf(file).matchAll(SPECIFIER)].map(([, specifier]) => ({
      file,
      specifier,
      target: specifier.startsWith('.')
        ? posix.join(posix.dirname(file), specifier).replace(/\.js$/, '.ts')
        : undefined,
    }))
  })

  test('has a place in the order for every folder', () => {
    expect(Object.keys(mayImport)).toEqual(expect.arrayContaining(files.map(folderOf)))
    expect(imports.length).toBeGreaterThan(files.length)
  })

  test('has imports that point one way', () => {
    const isAllowed = ({ file, target }) =>
      [folderOf(file), 'common', ...mayImport[folderOf(file)]].includes(folderOf(target))
    expect(imports.filter((each) => each.target !== undefined && !isAllowed(each))).toEqual([])
  })

  test('has no import circle, be it of types alone', () => {
    const circles = []
    const done = new Set()
    function visit(file, path) {
      if (path.includes(file)) circles.push([...path.slice(path.indexOf(file)), file].join(' > '))
      if (path.includes(file) || done.has(file)) return
      for (const each of imports) {
        if (each.file === file && each.target !== undefined) visit(each.target, [...path, file])
      }
      done.add(file)
    }
    for (const file of files) visit(file, [])
    expect(circles).toEqual([])
  })

  test('leaves flags, printing and exiting to the command', () => {
    const outside = /'commander'|\bconsole\.|\bprocess\.(stdout|stderr|exit|argv|on)\b/
    const library = files.filter((file) => folderOf(file) !== 'cli')
    expect(library.filter((file) => outside.test(codeOf(file)))).toEqual([])
  })

  test('imports no package but its dependencies, and the core nothing from node:', () => {
    const manifest = JSON.parse(readFileSync(new URL('../package.json', source), 'utf8'))
    const isAllowed = (specifier) =>
      specifier.startsWith('node:')
        ? manifest.name === 'softstate'
        : specifier.match(/^(@[^/]+\/)?[^/]+/)[0] in (manifest.dependencies ?? {})
    const outside = imports.filter(({ target }) => target === undefined)
    expect(outside.filter(({ specifier }) => !isAllowed(specifier))).toEqual([])
  })
})
