import { randomBytes } from 'node:crypto'
import * as fs from 'node:fs'
import { join } from 'node:path'
import { afterAll, beforeAll, expect, test } from 'vitest'
import { getContent } from '../src/apps/index.js'
import { writeFiles } from '../test/support/files.js'
import { startShare } from '../test/support/shares.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'
import { type KuboSwarm, startKubo } from './support/kubo.js'

let swarm: KuboSwarm
beforeAll(async () => {
  process.umask(0o022)
  swarm = await startKubo(1)
})
afterAll(() => swarm?.stop())

const modeOf = (...path) => (fs.statSync(join(...path)).mode & 0o7777).toString(8)
const modesIn = (folder, modes) =>
  Object.fromEntries(Object.keys(modes).map((path) => [path, modeOf(folder, path)]))

function folderWith(files, modes) {
  const folder = writeFiles(temporaryFolder(), files)
  for (const [path, mode] of Object.entries(modes)) fs.chmodSync(join(folder, path), mode)
  return folder
}

test("Kubo fetches a share's modes, and its own chmod writes them alike", async () => {
  const [kubo] = swarm.nodes
  const sharded = Array.from({ length: 1_000 }, (_, index) => [
    `wide/${`${index}`.padEnd(240, 'x')}`,
    'w',
  ])
  const files = {
    small: 'small',
    empty: '',
    large: randomBytes(2_500_000),
    'closed/a': 'a',
    plain: 'p',
  }
  const modes = {
    small: '755',
    empty: '600',
    large: '700',
    closed: '700',
    wide: '700',
    plain: '644',
  }
  const folder = folderWith({ ...files, ...Object.fromEntries(sharded) }, modes)
  const share = await startShare(folder, { peers: swarm.addresses })
  await share.untilEvent('announced')
  const copy = join(temporaryFolder(), 'copy')
  await kubo.ipfs('get', share.root(), '-o', copy)
  expect(modesIn(copy, modes)).toEqual(modes)
  for (const [path, content] of Object.entries(files)) {
    expect(fs.readFileSync(join(copy, path)).equals(Buffer.from(content))).toBe(true)
  }

  const added = await kubo.ipfs('add', '-r', '-Q', folder)
  expect((await startShare(folder, { modes: 'none' })).root()).toBe(added)
  const leaf = await kubo.ipfs('add', '-Q', join(folder, 'small'))
  expect(await kubo.ipfs('refs', `${share.cidAt('small')}`)).toBe(leaf)
  await kubo.ipfs('files', 'cp', `/ipfs/${added}`, '/site')
  // Kubo's chmod drops a file's links, so only the UnixFS part of each node is compared.
  const dataOf = async (cid) => JSON.parse(await kubo.ipfs('dag', 'get', `${cid}`)).Data
  for (const path of ['large', 'closed', 'wide']) {
    await kubo.ipfs('files', 'chmod', `0${modes[path]}`, `/site/${path}`)
    const changed = await kubo.ipfs('files', 'stat', '--hash', `/site/${path}`)
    expect(await dataOf(share.cidAt(path)), path).toEqual(await dataOf(changed))
  }
})

test("get applies the modes of Kubo's content, without special bits or the top folder's", async () => {
  const modes = { tool: '4777', key: '400', open: '666', closed: '700', sticky: '1777' }
  const folder = folderWith(
    { tool: 't', key: 'k', open: 'o', 'closed/a': 'a', 'sticky/b': 'b' },
    modes,
  )
  const root = await swarm.nodes[0].ipfs(
    'add',
    '-r',
    '-Q',
    '--preserve-mode',
    '--raw-leaves=false',
    folder,
  )
  const before = process.cwd()
  process.chdir(temporaryFolder())
  const { path } = await getContent(root, { peers: swarm.addresses }).finally(() =>
    process.chdir(before),
  )
  expect(modesIn(path, modes)).toEqual({
    tool: '755',
    key: '600',
    open: '644',
    closed: '700',
    sticky: '755',
  })
  expect([modeOf(folder), modeOf(path)]).toEqual(['700', '755'])
})
