import * as fs from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { eventually } from '../files/support.js'
import { writeFiles } from '../support/files.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { rootOf, runScript } from './share-script.js'
import { setUp } from './share-support.js'

describe.runIf(process.platform === 'linux')('on Linux', () => {
  test('a log that a pipeline writes into the folder is in no root', async () => {
    const { folder } = setUp()
    const share = runScript('"$0" "$1" share . --json | cat | tee log', folder)
    await eventually(() => share.events('announced')).toHaveLength(1)
    expect(share.roots('ready')).toEqual([await rootOf(folder, { exclude: ['log'] })])
    writeFiles(folder, { 'a.txt': 'edited' })
    await eventually(() => share.events('announced')).toHaveLength(2)
    expect(share.roots('changed')).toEqual([await rootOf(folder, { exclude: ['log'] })])
  })

  test('a swapped parent and a re-pointed link each give the new root', async () => {
    const files = { 'a/site/v': '1', 'new/site/v': '2', 'b/site/v': '3' }
    const top = writeFiles(temporaryFolder(), files)
    const [second, third] = [await rootOf(join(top, 'new/site')), await rootOf(join(top, 'b/site'))]
    fs.symlinkSync('a', join(top, 'current'))
    const share = runScript('exec "$0" "$1" share current/site --json', top)
    await eventually(() => share.events('ready')).toHaveLength(1)
    fs.renameSync(join(top, 'a'), join(top, 'old'))
    fs.renameSync(join(top, 'new'), join(top, 'a'))
    await eventually(() => share.roots('changed')).toEqual([second])
    fs.rmSync(join(top, 'current'))
    fs.symlinkSync('b', join(top, 'current'))
    await eventually(() => share.roots('changed')).toEqual([second, third])
  })
})

test('a link to a hidden file gets a warning, in a dry run too', async () => {
  const { folder, run, share } = setUp({ '.env': 'secret' })
  fs.symlinkSync('.env', join(folder, 'env'))
  expect((await run('share', folder, '--dry-run')).stderr[0]).toMatch(/env -> \.env/)
  expect(await share().waitForStderr('dangling')).toContain('env -> .env')
})
