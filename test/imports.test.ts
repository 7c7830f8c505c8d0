import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { posix } from 'node:path'
import { describe, expect, test } from 'vitest'

const ROOT = new URL('../', import.meta.url)
const SPECIFIER = /(?:\bfrom |^import |\bimport\()'([^']+)'/gm
const ARCHITECTURE = readFileSync(new URL('docs/reference/architecture.md', ROOT), 'utf8')

const pathsMatching = (pattern) =>
  [...ARCHITECTURE.matchAll(pattern)].map(([, path]) =>
    path.replace(/^core\//, 'packages/core/src/'),
  )

/** The rows of the page's tables of the layout, in their order. */
const ROWS = pathsMatching(/^\| `((?:core|src)\/[\w/]+\/)` \|/gm)

const codeOf = (file) =>
  readFileSync(new URL(file, ROOT), 'utf8').replace(/^\s*(\/\*[\s\S]*?\*\/|\/\/.*)/gm, '')

function sourceIn(folder) {
  const files = readdirSync(new URL(folder, ROOT), { recursive: true })
    .filter((file) => file.endsWith('.ts'))
    .map((file) => folder + file)
  const all = files.flatMap((file) =>
    [...codeOf(file).matchAll(SPECIFIER)].map(([, specifier]) => ({ file, specifier })),
  )
  const imports = all
    .filter(({ specifier }) => specifier.startsWith('.'))
    .map(({ file, specifier }) => [
      file,
      posix.join(posix.dirname(file), specifier).replace(/\.js$/, '.ts'),
    ])
  return { files, imports, packages: all.filter(({ specifier }) => !specifier.startsWith('.')) }
}

/** A file is in the deepest row that holds it. An entry point comes after all that lies beneath it. */
function rowOf(file) {
  const isEntryPoint = /\/(index|internal)\.ts$/.test(file)
  const beneath = ROWS.findLastIndex((row) => row.startsWith(`${posix.dirname(file)}/`))
  if (isEntryPoint && beneath !== -1) return beneath
  const holding = ROWS.filter((row) => file.startsWith(row))
  return ROWS.indexOf(holding.sort((a, b) => b.length - a.length)[0])
}

function circlesIn(arrows) {
  const circles = []
  const done = new Set()
  function visit(node, path) {
    if (path.includes(node)) circles.push([...path.slice(path.indexOf(node)), node].join(' > '))
    if (path.includes(node) || done.has(node)) return
    for (const [from, to] of arrows) if (from === node) visit(to, [...path, node])
    done.add(node)
  }
  for (const [from] of arrows) visit(from, [])
  return circles
}

/** The two sibling folders in which an import's ends lie, if they do. */
function siblingFolders(ends) {
  const [from, to] = ends.map((file) => posix.dirname(file).split('/'))
  const fork = from.findIndex((name, depth) => name !== to[depth])
  if (fork === -1 || fork === to.length) return []
  return [[from, to].map((names) => `${names.slice(0, fork + 1).join('/')}/`)]
}

test('the architecture page names only paths that exist', () => {
  const paths = pathsMatching(/`([\w.-]+\/[\w./-]*)`/g)
  expect(paths.length).toBeGreaterThan(0)
  expect(paths.filter((path) => !existsSync(new URL(path, ROOT)))).toEqual([])
})

test.each(['packages/core/src/', 'src/', 'sim/'])(
  '%s has no import circle among files or subfolders, be it of types alone',
  (folder) => {
    const { files, imports } = sourceIn(folder)
    expect(imports.length).toBeGreaterThan(files.length)
    expect(circlesIn(imports)).toEqual([])
    expect(circlesIn(imports.flatMap(siblingFolders))).toEqual([])
  },
)

test("no command's folder imports another's", () => {
  const isCommand = (folder) => /^src\/apps\/\w+\/$/.test(folder) && !ROWS.includes(folder)
  const arrows = sourceIn('src/').imports.flatMap(siblingFolders)
  expect(arrows.some(([from]) => isCommand(from))).toBe(true)
  expect(arrows.filter((ends) => ends.every(isCommand))).toEqual([])
})

describe.each(['packages/core/src/', 'src/'])('the package in %s', (folder) => {
  const { files, imports, packages } = sourceIn(folder)

  test('has a row in the architecture page for every file', () => {
    expect(files.filter((file) => rowOf(file) === -1)).toEqual([])
  })

  test('has imports that point only up those rows', () => {
    expect(imports.filter(([from, to]) => rowOf(to) > rowOf(from))).toEqual([])
  })

  test('leaves flags, printing and exiting to the command', () => {
    const outside = /'commander'|\bconsole\.|\bprocess\.(stdout|stderr|exit|argv|on)\b/
    const library = files.filter((file) => !file.startsWith('src/cli/'))
    expect(library.filter((file) => outside.test(codeOf(file)))).toEqual([])
  })

  test('imports no package but its dependencies, and the core nothing from node:', () => {
    const manifest = JSON.parse(readFileSync(new URL(`${folder}../package.json`, ROOT), 'utf8'))
    const isAllowed = (specifier) =>
      specifier.startsWith('node:')
        ? manifest.name === 'softstate'
        : specifier.match(/^(@[^/]+\/)?[^/]+/)[0] in (manifest.dependencies ?? {})
    expect(packages.filter(({ specifier }) => !isAllowed(specifier))).toEqual([])
  })
})

test('the engines for messages and those for republishing know nothing of each other', () => {
  const isForMessages = (folder) => /\/(dedup|inbox|outbox|stores)\/$/.test(folder)
  const isForRepublishing = (folder) => /\/(schedule|republish|keyspace)\/$/.test(folder)
  const arrows = sourceIn('packages/core/src/').imports.flatMap(siblingFolders)
  expect(arrows.filter((ends) => ends.some(isForMessages) && ends.some(isForRepublishing))).toEqual(
    [],
  )
})
