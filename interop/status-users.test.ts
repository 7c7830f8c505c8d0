// It needs root, to ask as another user.
import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { expect, onTestFinished, test } from 'vitest'
import { Cli } from '../test/support/cli.js'
import { writeFiles } from '../test/support/files.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'

const NOBODY = 65534
/** Changes its user once Node has started, which may lie where others cannot read. */
const CLIENT = `
const [user, port, ...paths] = process.argv.slice(1)
process.setuid(Number(user))
const ask = (path) => new Promise((resolve) => {
  require('node:http').get({ host: '127.0.0.1', port, path }, async (response) =>
    resolve([path, { status: response.statusCode, text: (await response.toArray()).join('') }]))
})
Promise.all(paths.map(ask)).then((all) => console.log(JSON.stringify(Object.fromEntries(all))))`
const PRIVATE = ['/status.json', '/view.json', '/cid/plans.txt']

async function askAs(user, url) {
  const args = [`${user}`, new URL(url).port, ...PRIVATE, '/healthz', '/metrics']
  const { stdout } = await promisify(execFile)(process.execPath, ['-e', CLIENT, ...args])
  return JSON.parse(stdout)
}

function start(...args) {
  const cli = new Cli([...args, '--json'], { env: { XDG_STATE_HOME: temporaryFolder() } })
  onTestFinished(async () => void (await cli.stop('SIGKILL')))
  return cli.waitForEvent('ready')
}

const newFolder = () => writeFiles(temporaryFolder(), { 'plans.txt': 'private' })

test('in a closed group another user gets the health and the metrics, and no name or hash', async () => {
  const folder = newFolder()
  const share = await start('share', folder, '--closed')
  const [address] = share.addresses
  const others = [start('mirror', address, temporaryFolder()), start('follow', address)]
  for (const { status } of [
    share,
    ...(await Promise.all(others)),
    await start('hub', '--closed'),
  ]) {
    const answers = await askAs(NOBODY, status)
    expect(PRIVATE.map((path) => answers[path].status)).toEqual([403, 403, 403])
    expect(answers['/metrics'].text).toContain('softstate_healthy')
    const { level, detail } = JSON.parse(answers['/healthz'].text)
    expect(answers['/healthz'].status).toBe(level === 'bad' ? 503 : 200)
    expect(detail).toContain('its own user')
    for (const word of [share.root, share.name.slice(-20), folder, 'private'])
      expect(JSON.stringify(answers)).not.toContain(word)
  }
  expect((await askAs(0, share.status))['/cid/plans.txt'].text).toContain('"held":true')
})

test('an open share answers every user', async () => {
  const share = await start('share', newFolder())
  expect((await askAs(NOBODY, share.status))['/status.json'].text).toContain(share.root)
})
