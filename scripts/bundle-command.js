// Joins the command and its dependencies into a few files, since Node takes most of a second to find
// and link some 700. Each `import()` in the source stays a point where loading is put off. Names and
// lines are kept, and a comment heads each module, so a stack trace can be read.
import { chmodSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { buildSync } from 'esbuild'

/** As deep as the folders of src/, so a path that begins `../` from `import.meta.url` still holds. */
const FOLDER = 'dist/bundle'
const PACKAGE_FOLDER = /^.*node_modules\/(@[^/]+\/)?[^/]+/

rmSync(FOLDER, { recursive: true, force: true })
const { metafile } = buildSync({
  entryPoints: { 'cli/main': 'src/cli/main.ts' },
  outdir: 'dist',
  chunkNames: 'bundle/[name]-[hash]',
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  target: 'node20',
  // The first finds its native addon beside itself. The second is large, and seldom used.
  external: ['classic-level', '@redis/client'],
  // CommonJS packages reach Node's own modules through `require`.
  banner: {
    js: "const require = process.getBuiltinModule('module').createRequire(import.meta.url)",
  },
  metafile: true,
  logLevel: 'warning',
})
// npm marks the bin only when it links it, and `npx softstate` in a clone keeps its first link.
chmodSync('dist/cli/main.js', 0o755)

const packages = Object.values(metafile.outputs)
  .flatMap(({ inputs }) => Object.keys(inputs))
  .flatMap((file) => file.match(PACKAGE_FOLDER)?.[0] ?? [])
const notices = new Set([...new Set(packages)].map(noticeOf).sort())
const heading = 'The files in this folder contain these packages, each under its own licence.'
writeFileSync(`${FOLDER}/LICENSES.txt`, [heading, ...notices].join(`\n\n${'='.repeat(80)}\n`))

function noticeOf(folder) {
  const read = (file) => readFileSync(`${folder}/${file}`, 'utf8').trim()
  const { name, version, license, homepage = '' } = JSON.parse(read('package.json'))
  const texts = readdirSync(folder)
    .filter((file) => /^(licen[cs]e|notice)/i.test(file))
    .map(read)
  if (texts.length === 0) {
    // Unlike the others, this licence has one text for all, with no holder's name in it.
    if (license !== 'Apache-2.0 OR MIT') throw new Error(`${name} has no licence file`)
    texts.push('Used under the Apache License 2.0, whose text is in this file.')
  }
  return [`${name} ${version} (${license}) ${homepage}`.trim(), ...texts].join('\n\n')
}
