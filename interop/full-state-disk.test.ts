import { renameSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { Cli } from '../test/support/cli.js'
import { eventually } from '../test/support/dht.js'
import { writeFiles } from '../test/support/files.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'

test('a share whose state disk is full is red while its name leads to the old content', async () => {
  const [folder, disk] = [writeFiles(temporaryFolder(), { a: 'old' }), temporaryFolder()]
  const mount = `mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"`
  const cli = new Cli(['share', folder, '--json', '--settle', '0', '--state', `${disk}/state`], {
    within: ['unshare', '--map-root-user', '--mount', 'sh', '-c', mount, disk],
    env: { XDG_STATE_HOME: temporaryFolder() },
  })
  onTestFinished(() => cli.stop('SIGKILL'))
  const { status } = await cli.waitForEvent('ready')
  const verdict = async () => (await fetch(`${status}healthz`)).json()
  await eventually(verdict).toMatchObject({ level: 'good' })

  const filler = `/proc/${cli.pid}/root${disk}/filler`
  expect(() => writeFileSync(filler, Buffer.alloc(2 << 20))).toThrow('ENOSPC')
  // With no settling time, a write in place could make a version of its own for the empty file.
  renameSync(join(writeFiles(temporaryFolder(), { a: 'new' }), 'a'), join(folder, 'a'))
  const { root } = await cli.waitForEvent('changed')
  expect((await verdict()).level).not.toBe('good')
  await cli.waitForEvent('announced', { root })
  await eventually(verdict).toMatchObject({
    level: 'bad',
    headline: 'Behind: the name leads to an older version',
    detail: expect.stringContaining('no space left'),
  })

  rmSync(filler)
  await cli.waitForEvent('named', { root })
  await eventually(verdict).toMatchObject({ level: 'good' })
})
