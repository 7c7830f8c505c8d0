import { spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest'
import { gitUrl, installedApp, packFreshClone, runTypeScript } from './support/install.js'
import { CORE_ENTRY_POINTS, ENTRY_POINTS, ROOT, run, typeErrors } from './support/project.js'
import { startRedis } from './support/redis.js'

const scratch = mkdtempSync(join(tmpdir(), 'softstate-package-'))
const env = { ...process.env, XDG_STATE_HOME: join(scratch, 'state') }
const tool = (name) => join(ROOT, 'interop/node_modules/.bin', name)
const tarballs = {}

beforeAll(async () => {
  tarballs.core = await packFreshClone(scratch, '--workspace', 'packages/core')
  tarballs.softstate = await packFreshClone(scratch)
})
afterAll(() => rmSync(scratch, { recursive: true }))

describe.each([
  ['softstate', ENTRY_POINTS, /^(dist|docs|examples|node_modules\/@softstate\/core)\//],
  ['core', CORE_ENTRY_POINTS, /^(dist|docs|examples)\//],
])('the tarball of %s', (which, entryPoints, folders) => {
  const filesOf = async () =>
    (await run(scratch, 'tar', '-tzf', tarballs[which])).match(/(?<=^package\/).+/gm)

  test('holds the build, the manual and its papers, and nothing else', async () => {
    const files = await filesOf()
    expect(files.filter((file) => !folders.test(file)).sort()).toEqual([
      'CHANGELOG.md',
      'LICENSE',
      'README.md',
      'package.json',
    ])
    const manual = readdirSync(join(ROOT, 'docs'), { recursive: true })
      .filter((page) => page.includes('.'))
      .map((page) => `docs/${page}`)
    const examples = readdirSync(join(ROOT, 'examples')).map((name) => `examples/${name}`)
    expect(files).toEqual(expect.arrayContaining([...manual, ...examples]))
  })

  test('passes publint', async () => {
    const output = await run(scratch, tool('publint'), 'run', tarballs[which], '--strict')
    expect(output).toContain('All good')
  })

  test('has types that resolve in Node and in bundlers', async () => {
    const options = ['--profile', 'esm-only', '--no-definitely-typed']
    const output = await run(scratch, tool('attw'), tarballs[which], ...options)
    for (const { name } of entryPoints) expect(output).toContain(`"${name}"`)
  })
})

describe('the core', () => {
  test('installs as one package of under 1.5 MB, with every entry point and its types', async () => {
    const app = await installedApp(scratch, tarballs.core)
    const modules = join(app, 'node_modules')
    expect(readdirSync(modules).filter((name) => !name.startsWith('.'))).toEqual(['@softstate'])
    const blocks = readdirSync(modules, { recursive: true }).map(
      (file) => statSync(join(modules, file)).blocks,
    )
    expect(512 * blocks.reduce((sum, each) => sum + each)).toBeLessThan(1_500_000)

    const lines = CORE_ENTRY_POINTS.map(({ name }, at) => `export * as entry${at} from '${name}'`)
    writeFileSync(join(app, 'consumer.mts'), lines.join('\n'))
    expect(await typeErrors(app, { skipLibCheck: false })).toEqual([])
    await run(app, process.execPath, '--input-type=module', '--eval', lines.join('\n'))
    const example = readFileSync(join(modules, '@softstate/core/examples/orders.mjs'), 'utf8')
    expect(example).toContain("from '@softstate/core/postgres'")
  })

  test("and softstate each run the other's stores, as two copies", async () => {
    const app = await installedApp(scratch, tarballs.core, tarballs.softstate)
    const redis = await startRedis()
    onTestFinished(() => redis.stop())
    const program = `
      import { createClient } from '@redis/client'
      import { Inbox as CoreInbox } from '@softstate/core'
      import { redisStore } from '@softstate/core/redis'
      import { Inbox } from 'softstate'
      import { datastoreStore } from 'softstate/datastore'
      import { openLevelDatastore } from 'softstate/level'

      const client = await createClient({ url: '${redis.url}' }).connect()
      const datastore = await openLevelDatastore('seen')
      const outcomes: unknown[] = [Object.is(Inbox, CoreInbox)]
      for (let round = 0; round < 2; round++) {
        for (const inbox of [
          await Inbox.open({ store: redisStore(client, { namespace: 'both' }) }),
          await CoreInbox.open({ store: datastoreStore(datastore) }),
        ]) {
          outcomes.push(await inbox.receive('order-1', () => {}))
          await inbox.close()
        }
      }
      await Promise.all([client.close(), datastore.close()])
      console.log(outcomes.join(' '))`
    writeFileSync(join(app, 'both.mts'), program)
    expect(await typeErrors(app, { skipLibCheck: true })).toEqual([])
    expect(await runTypeScript(app, program)).toBe('false handled handled duplicate duplicate\n')
  })
})

describe.each([
  ['the tarball', async () => tarballs.softstate],
  ['a git URL', () => gitUrl(scratch)],
])('installed in an empty folder from %s', (_source, specifier) => {
  let app: string
  let bin: string

  beforeAll(async () => {
    app = await installedApp(scratch, await specifier())
    bin = join(app, 'node_modules/.bin/softstate')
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

  test('the bundled command comes with the licence of each package in it', () => {
    const folder = join(app, 'node_modules/softstate/dist/bundle')
    const read = (file) => readFileSync(join(folder, file), 'utf8')
    const code = readdirSync(folder).map(read).join('\n')
    const names = new Set(code.match(/(?<=^ *\/\/ \S*node_modules\/)(@[^/]+\/)?[^/]+/gm))
    expect(names).toContain('libp2p')
    const notices = read('LICENSES.txt')
    expect([...names].filter((name) => !notices.includes(`=\n${name} `))).toEqual([])
    expect(notices).toContain('TERMS AND CONDITIONS FOR USE, REPRODUCTION, AND DISTRIBUTION')
  })

  test('dedupe, status and --help load no libp2p', () => {
    function loadedBy(...args) {
      const log = join(mkdtempSync(join(scratch, 'loaded-')), 'log')
      const hook = join(ROOT, 'interop/support/log-modules.js')
      const options = { cwd: app, env: { ...env, MODULE_LOG: log }, input: 'a\n' }
      spawnSync(process.execPath, ['--import', hook, bin, ...args], options)
      const files = readFileSync(log, 'utf8').match(/^file:.*/gm)
      // In the bundle, a comment with its path heads each module.
      const inlined = (file) => readFileSync(new URL(file), 'utf8').match(/^ *\/\/ \S+\.[jt]s$/gm)
      return [...files, ...files.flatMap((file) => inlined(file) ?? [])].join('\n')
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
