import { existsSync, readdirSync, readFileSync } from 'node:fs'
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
    outbox: ['keys', 'schedule'],
    stores: ['keys', 'dedup', 'inbox', 'outbox'],
    schedule: ['keys'],
    republish: ['keys', 'schedule'],
    keyspace: [],
    'index.ts': ['dedup', 'inbox', 'outbox', 'schedule', 'republish', 'keyspace'],
    'internal.ts': ['keys', 'dedup', 'inbox', 'schedule', 'republish', 'keyspace'],
  },
  '.': {
    'index.ts': [],
    common: [],
    stores: [],
    libp2p: [],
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

const ARCHITECTURE = readFileSync(new URL('docs/reference/architecture.md', ROOT), 'utf8')

/** The boxes and arrows that the architecture page draws for a source folder. */
function diagramOf(source) {
  const [, body] = ARCHITECTURE.match(new RegExp(`subgraph "${source}"\n([^]*?)\n *end\n`))
  const chains = body.split('\n').map((line) => line.trim().split(' --> '))
  const arrows = chains.flatMap((chain) => chain.slice(1).map((to, at) => [chain[at], to]))
  const reachedFrom = (box) => [
    box,
    ...arrows.flatMap(([from, to]) => (from === box ? reachedFrom(to) : [])),
  ]
  return { boxes: new Set(chains.flat()), arrows, reachedFrom }
}

test('the architecture page names only paths that exist', () => {
  const paths = [...ARCHITECTURE.matchAll(/`([\w.-]+\/[\w./-]*)`/g)].map(([, path]) =>
    path.replace(/^core\//, 'packages/core/src/'),
  )
  expect(paths.length).toBeGreaterThan(0)
  expect(paths.filter((path) => !existsSync(new URL(path, ROOT)))).toEqual([])
})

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

  test('is as the architecture page draws it', () => {
    const { boxes, arrows, reachedFrom } = diagramOf(posix.join(path, 'src'))
    const isDrawn = (folder) => folder !== 'common' && !folder.endsWith('.ts')
    const real = imports
      .filter(({ target }) => target !== undefined)
      .map(({ file, target }) => [folderOf(file), folderOf(target)])
      .filter((pair) => pair.every(isDrawn))
    expect(boxes).toEqual(new Set(files.map(folderOf).filter(isDrawn)))
    expect(real).toEqual(expect.arrayContaining(arrows))
    expect(real.filter(([from, to]) => !reachedFrom(from).includes(to))).toEqual([])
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
