import { expect, onTestFinished, test } from 'vitest'
import { Cli, runCli } from '../support/cli.js'
import { Blocks, idOf, startHolder } from '../support/content.js'
import { eventually, startTestnet } from '../support/dht.js'
import { snapshot } from '../support/snapshot.js'
import { temporaryFolder } from '../support/temporary-folder.js'

async function hold() {
  const testnet = await startTestnet(1)
  const blocks = new Blocks()
  const leaf = blocks.raw('hello')
  const root = blocks.directory({ site: blocks.directory({ 'a.txt': leaf }) })
  await startHolder(testnet, blocks, [root])
  return { blocks, leaf, root, peer: ['--peer', `${testnet.addresses[0]}`] }
}

test('get names the missing file and exits 1, and then resumes into a folder named after the path', async () => {
  const { blocks, leaf, root, peer } = await hold()
  const cwd = temporaryFolder()
  blocks.delete(idOf(leaf))
  const failed = await runCli(['get', `${root}/site`, '--timeout', '6s', ...peer], { cwd })
  expect(failed.code).toBe(1)
  expect(failed.stderr.at(-1)).toContain(`Missing: "site/a.txt" (block ${leaf})`)
  blocks.raw('hello')
  const { code, stdout } = await runCli(['get', `${root}/site`, '--json', ...peer], { cwd })
  expect(code).toBe(0)
  expect(JSON.parse(stdout.at(-1))).toMatchObject({
    event: 'done',
    root: `${root}`,
    files: 1,
    fetchedBlocks: 1,
  })
  expect(snapshot(cwd)).toEqual({ 'site/a.txt': 'hello' })
})

test('get with no network is wrong usage', async () => {
  const { code, stderr } = await runCli(['get', `${new Blocks().raw('x')}`], {
    cwd: temporaryFolder(),
  })
  expect([code, stderr[0]]).toEqual([2, expect.stringContaining('--peer or --public')])
})

test('mirror prints ready and mirrored, and has the status and metrics', async () => {
  const { root, peer } = await hold()
  const env = { XDG_STATE_HOME: temporaryFolder() }
  const cli = new Cli(['mirror', `${root}`, temporaryFolder(), '--json', ...peer], { env })
  onTestFinished(async () => void (await cli.stop('SIGKILL')))
  const { status, addresses } = await cli.waitForEvent('ready', { root: `${root}` })
  expect(addresses).toHaveLength(1)
  expect(await cli.waitForEvent('mirrored')).toEqual({ event: 'mirrored', root: `${root}` })
  const health = () => fetch(new URL('healthz', status))
  await eventually(async () => (await (await health()).json()).level).toBe('good')
  expect((await health()).status).toBe(200)
  const metrics = await (await fetch(new URL('metrics', status))).text()
  expect(metrics).toMatch(/^softstate_in_step 1$/m)
  expect(metrics).toMatch(/^softstate_blocks_fetched_total 3$/m)
  expect((await runCli(['status'], { env })).stdout.join('\n')).toContain('In step, and findable')
  expect((await cli.stop()).code).toBe(0)
})
