import { spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { basename, join } from 'node:path'
import { createInterface } from 'node:readline'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { ENTRY_POINTS, ROOT, run, typeErrors } from './support/project.js'

const scratch = mkdtempSync(join(tmpdir(), 'softstate-package-'))
const env = { ...process.env, XDG_STATE_HOME: join(scratch, 'state') }
const tool = (name) => join(ROOT, 'interop/node_modules/.bin', name)
let tarball: string

beforeAll(async () => {
  const output = await run(ROOT, 'npm', 'pack', '--silent', '--pack-destination', scratch)
  tarball = join(scratch, output.trim().split('\n').at(-1))
})
afterAll(() => rmSync(scratch, { recursive: true }))

/** A repository of the working tree with nothing built, as a host would serve it. */
async function gitUrl() {
  const repository = join(scratch, 'repository')
  const filter = (path) => !['.git', '.tools', 'node_modules', 'dist'].includes(basename(path))
  cpSync(ROOT, repository, { recursive: true, filter })
  const settings = ['user.name=test', 'user.email=test@example.test', 'commit.gpgsign=false']
  const git = (...args) =>
    run(repository, 'git', ...settings.flatMap((each) => ['-c', each]), ...args)
  await git('init')
  await git('add', '.')
  await git('commit', '--message', 'The working tree')
  return `git+file://${repository}`
}

describe('the tarball', () => {
  test('holds the build and its papers, and nothing else', async () => {
    const files = (await run(scratch, 'tar', '-tzf', tarball)).trim().split('\n')
    expect(files.filter((file) => !file.startsWith('package/dist/')).sort()).toEqual([
      'package/LICENSE',
      'package/README.md',
      'package/package.json',
    ])
  })

  test('passes publint', async () => {
    expect(await run(scratch, tool('publint'), 'run', tarball, '--strict')).toContain('All good')
  })

  test('has types that resolve in Node and in bundlers', async () => {
    const options = ['--profile', 'esm-only', '--no-definitely-typed']
    const output = await run(scratch, tool('attw'), tarball, ...options)
    for (const { name } of ENTRY_POINTS) expect(output).toContain(`"${name}"`)
  })
})

describe.each([
  ['the tarball', async () => tarball],
  ['a git URL', gitUrl],
])('installed in an empty folder from %s', (_source, specifier) => {
  const app = mkdtempSync(join(scratch, 'app-'))
  const bin = join(app, 'node_modules/.bin/softstate')

  beforeAll(async () => {
    const options = ['--prefix', app, '--prefer-offline', '--no-audit', '--no-fund']
    await run(app, 'npm', 'install', ...options, await specifier())
  })

  test('the bin runs dedupe, with a state folder', () => {
    const dedupe = (input) =>
      spawnSync(bin, ['dedupe', '--state', 'seen'], { cwd: app, env, input, encoding: 'utf8' })
    expect(dedupe('a\nb\na\n')).toMatchObject({ status: 0, stdout: 'a\nb\n' })
    expect(dedupe('b\nc\n')).toMatchObject({ status: 0, stdout: 'c\n' })
  })

  test('the bin runs share, with its status page', async () => {
    mkdirSync(join(app, 'content'))
    writeFileSync(join(app, 'content/hello.txt'), 'hello')
    const share = spawn(bin, ['share', 'content', '--json'], { cwd: app, env })
    onTestFinished(() => share.kill('SIGKILL'))
    const exited = once(share, 'exit')
    const events = {}
    for await (const line of createInterface(share.stdout)) {
      const event = JSON.parse(line)
      events[event.event] = event
      if (event.event === 'announced') break
    }
    expect(events.announced).toMatchObject({ root: events.ready.root, blocks: 2 })
    for (const path of ['', 'page.js', 'page.css', 'icon.svg', 'metrics']) {
      expect((await fetch(events.ready.status + path)).status).toBe(200)
    }
    share.kill('SIGINT')
    expect(await exited).toEqual([0, null])
  })

  test.each(ENTRY_POINTS)('$name imports, and patches no global', async ({ name }) => {
    const script = `
      const before = Promise.withResolvers
      const names = Object.keys(await import('${name}'))
      console.log(names.length > 0, Promise.withResolvers === before)`
    const output = await run(app, process.execPath, '--input-type=module', '--eval', script)
    expect(output).toMatch(/true.* .*true/)
  })

  test('every entry point has its types, and they need no package that is missing', async () => {
    const lines = ENTRY_POINTS.map(({ name }, index) => `export * as entry${index} from '${name}'`)
    writeFileSync(join(app, 'consumer.mts'), lines.join('\n'))
    // Declarations are checked too, or an import that fails there would quietly become `any`.
    const errors = await typeErrors(app, { skipLibCheck: false })
    const isOfAnotherPackage = (error) => /^[^(]*node_modules\/(?!softstate\/)/.test(error)
    expect(errors.filter((error) => !isOfAnotherPackage(error))).toEqual([])
  })

  test('dedupe, status and --help load no libp2p', () => {
    function loadedBy(...args) {
      const log = join(mkdtempSync(join(scratch, 'loaded-')), 'log')
      const hook = join(ROOT, 'interop/support/log-modules.js')
      const options = { cwd: app, env: { ...env, MODULE_LOG: log }, input: 'a\n' }
      spawnSync(process.execPath, ['--import', hook, bin, ...args], options)
      return readFileSync(log, 'utf8')
    }
    const libp2p = /(node_modules|dist)\/@?libp2p\/.*/
    expect(loadedBy('find', 'not a CID')).toMatch(libp2p)
    for (const args of [['--help'], ['share', '--help'], ['status'], ['dedupe']]) {
      const loaded = loadedBy(...args)
      expect(loaded).toContain('dist/cli/main.js')
      expect(loaded.match(libp2p)?.[0]).toBeUndefined()
    }
    // datastore-level logs through libp2p's logger, which is two small files and no network code.
    const withState = loadedBy('dedupe', '--state', 'more').replaceAll('@libp2p/logger/', '')
    expect(withState).toContain('datastore-level')
    expect(withState.match(libp2p)?.[0]).toBeUndefined()
  })
})
