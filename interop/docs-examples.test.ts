import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { transformSync } from 'esbuild'
import { expect, onTestFinished, test } from 'vitest'
import { CORE_ENTRY_POINTS, ENTRY_POINTS, ROOT, run, typeErrors } from './support/project.js'

const TS_BLOCK = /^ *```(?:ts|typescript)\n([\s\S]*?)^ *```/gm

/** Blank lines pad each block, so that an error's line number is the one in the page. */
function blocksOf(page) {
  const text = readFileSync(join(ROOT, page), 'utf8')
  return [...text.matchAll(TS_BLOCK)].map(({ 1: code, index }, count) => ({
    name: `${page.replaceAll('/', '-')}.${count + 1}.ts`,
    code: '\n'.repeat(text.slice(0, index).split('\n').length) + code,
  }))
}

function check(blocks) {
  // Inside interop/, where Helia and the root's packages both resolve.
  const folder = mkdtempSync(join(ROOT, 'interop', 'docs-examples-'))
  onTestFinished(() => rmSync(folder, { recursive: true }))
  for (const { name, code } of blocks) writeFileSync(join(folder, name), code)
  const paths = Object.fromEntries(
    [...ENTRY_POINTS, ...CORE_ENTRY_POINTS].map(({ name, file }) => [
      name,
      [file.replace(/\.js$/, '.d.ts')],
    ]),
  )
  return typeErrors(folder, { paths, skipLibCheck: true })
}

test('every TypeScript block of the README and docs/ type-checks against the build', async () => {
  const docs = readdirSync(join(ROOT, 'docs'), { recursive: true }).filter((name) =>
    name.endsWith('.md'),
  )
  const blocks = [
    'README.md',
    'packages/core/README.md',
    'CHANGELOG.md',
    ...docs.map((name) => `docs/${name}`),
  ].flatMap(blocksOf)
  expect(blocks.length).toBeGreaterThan(0)
  expect(await check(blocks)).toEqual([])
})

test('the check catches a wrong call', async () => {
  const code = "import { Deduplicator } from 'softstate'\nnew Deduplicator().markSeen(1)"
  expect(await check([{ name: 'wrong.ts', code }])).toEqual([expect.stringContaining('TS2345')])
})

test('the guide’s unit test of a handler passes as it stands', async () => {
  const block = blocksOf('docs/messages/postgres.md').find(({ code }) => code.includes('node:test'))
  const { code } = transformSync(block.code, { loader: 'ts' })
  const flags = ['--test-reporter=tap', '--input-type=module', '--eval']
  expect(await run(ROOT, process.execPath, ...flags, code)).toMatch(/# pass 1\n# fail 0/)
})
