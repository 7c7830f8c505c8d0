import { execFileSync } from 'node:child_process'
import { expect, onTestFinished, test } from 'vitest'
import { mirrorFolder } from '../../src/apps/index.js'
import { mirrorSource } from '../../src/status/kinds/mirror.js'
import { shareSource } from '../../src/status/kinds/share.js'
import { lookUp } from '../../src/status/look-up.js'
import { setUp } from '../cli/share-support.js'
import { cidOf } from '../support/cids.js'
import { Cli } from '../support/cli.js'
import { eventually } from '../support/dht.js'
import { writeFiles } from '../support/files.js'
import { startShare } from '../support/shares.js'
import { temporaryFolder } from '../support/temporary-folder.js'

const FILES = { README: 'read me', 'docs/a.txt': 'a', 'docs/etc.': 'dotted', 'docs/etc': 'plain' }

async function startMirror(share, path = '') {
  const options = { stateDir: temporaryFolder() }
  const mirror = await mirrorFolder(share.status().addresses[0] + path, temporaryFolder(), options)
  onTestFinished(() => mirror.stop())
  await eventually(() => mirror.status().update.state).toBe('in-step')
  return mirror
}

test('a share and its mirror give the same answers, however the thing is written', async () => {
  const share = await startShare(writeFiles(temporaryFolder(), FILES))
  const { name } = share.status()
  const [root, a] = [share.root(), cidOf('a')]
  for (const source of [shareSource(share), mirrorSource(await startMirror(share))]) {
    const cases = [
      ['README', cidOf('read me')],
      ['docs', share.cidAt('docs')],
      ['docs/', share.cidAt('docs')],
      ['.', root],
      [`/ipns/${name}`, root],
      ['docs/etc.', cidOf('dotted')],
      ['"docs/etc",', cidOf('plain')],
      ...[`${a}.`, `(${a})`, `“${a}”,`, `<ipfs://${a}>`, './docs/a.txt'].map((text) => [text, a]),
      ...[root, `/ipns/${name}`, source.status().folder.path].map((top) => [
        `${top}/docs/a.txt.`,
        a,
      ]),
    ]
    for (const [text, cid] of cases) {
      expect(lookUp(text, source), text).toMatchObject({ held: true, cid: `${cid}` })
    }
    const absent = `${cidOf('absent')}`
    expect(lookUp(`${absent}.`, source)).toMatchObject({ held: false, cid: absent })
    expect(lookUp('docs/absent', source).held).toBe(false)
    for (const text of ['LICENSE', `${absent.slice(0, -3)}.`]) {
      expect(() => lookUp(text, source)).toThrow(/is not a CID.*No file or folder has that name/)
    }
  }
})

test('a path that is left out gets its reason', async () => {
  const files = { ...FILES, '.git/HEAD': 'x', 'a.log': 'x', 'tmp/b': 'x', '.ipfsignore': 'tmp/' }
  const folder = writeFiles(temporaryFolder(), files)
  execFileSync('mkfifo', [`${folder}/pipe`])
  const share = await startShare(folder, { exclude: ['*.log'] })
  for (const [text, reason] of [
    ['.git/HEAD', '.git is a hidden name'],
    [`${folder}/a.log`, 'a.log matches the excluded *.log'],
    [`${share.root()}/tmp/b`, 'tmp/b is listed in a .ipfsignore'],
    ['pipe', 'it is a pipe'],
  ]) {
    expect(lookUp(text, shareSource(share)).summary).toContain(`Left out: ${reason}`)
  }
})

test('a mirror of a part follows a path from the root, or from its folder', async () => {
  const share = await startShare(writeFiles(temporaryFolder(), FILES))
  const source = mirrorSource(await startMirror(share, '/docs'))
  for (const text of ['a.txt', `${share.root()}/docs/a.txt`, `${share.status().name}/docs/a.txt`]) {
    expect(lookUp(text, source)).toMatchObject({ held: true, cid: `${cidOf('a')}`, file: 'a.txt' })
  }
  expect(lookUp(`${share.root()}/a.txt`, source).held).toBe(false)
})

test('the command finds a bare name at the one instance that has it', async () => {
  const { share, run, home } = setUp(FILES)
  const env = { XDG_STATE_HOME: home }
  const hub = new Cli(['hub', '--json'], { env })
  onTestFinished(() => hub.stop('SIGKILL'))
  await Promise.all([share('--json'), hub].map((cli) => cli.waitForEvent('ready')))
  const { code, stdout } = await run('status', '--json', '--cid', 'README')
  expect(code).toBe(0)
  expect(stdout.map((line) => JSON.parse(line).cid)).toEqual([`${cidOf('read me')}`])
  expect((await run('status', '--cid', 'LICENSE')).code).toBe(2)
})
