import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import * as fs from 'node:fs'
import { join } from 'node:path'
import { multiaddr } from '@multiformats/multiaddr'
import { createLibp2p } from 'libp2p'
import { describe, expect, onTestFinished, test } from 'vitest'
import { baseNodeOptions } from '../../src/net/node/base-options.js'
import { eventually, importFolder } from '../files/support.js'
import { BIN } from '../support/cli.js'
import { writeFiles } from '../support/files.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { setUp } from './share-support.js'

/** Runs a shell script in which `"$0" "$1"` is the bin. Its stdout must be `--json` events. */
function runScript(script, cwd) {
  const env = { ...process.env, XDG_STATE_HOME: temporaryFolder() }
  const child = spawn('/bin/sh', ['-c', script, process.execPath, BIN], {
    cwd,
    env,
    detached: true,
  })
  const closed = once(child, 'close')
  onTestFinished(async () => {
    process.kill(-child.pid, 'SIGKILL')
    await closed
  })
  const output = { stdout: '', stderr: '' }
  for (const name of Object.keys(output)) child[name].on('data', (text) => (output[name] += text))
  const events = (name) =>
    output.stdout
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line))
      .filter(({ event }) => event === name)
  return { pid: child.pid, output, events, roots: (name) => events(name).map(({ root }) => root) }
}

const rootOf = async (path, options) => String((await importFolder(path, options)).folder.root)

describe.runIf(process.platform === 'linux')('on Linux', () => {
  const filesSaying = (text) =>
    Object.fromEntries(Array.from({ length: 200 }, (_, index) => [`d/${index}`, text + index]))

  async function shareWithPeer(descriptors) {
    const { folder } = setUp(filesSaying('old'))
    const share = runScript(`ulimit -n ${descriptors} && exec "$0" "$1" share . --json`, folder)
    await eventually(() => share.events('announced')).toHaveLength(1)
    const address = multiaddr(share.events('ready')[0].addresses[0])
    const peer = await createLibp2p(baseNodeOptions())
    onTestFinished(() => peer.stop())
    // A dial fails when it comes faster than the share admits one host's.
    const connect = () => peer.dial(address, { force: true }).catch(() => {})
    return { folder, share, peer, connect }
  }

  test('idle peers get at most half of its descriptors, so an edit is published', async () => {
    const { folder, share, peer, connect } = await shareWithPeer(256)
    while (peer.getConnections().length < 120) await connect()
    for (let more = 0; more < 136; more++) await connect()
    await eventually(() => peer.getConnections().length).toBeLessThanOrEqual(128)
    writeFiles(folder, filesSaying('new'))
    const whole = await rootOf(folder)
    await eventually(() => share.roots('changed')).toEqual([whole])
    expect(share.output.stderr).not.toContain('too many open files')
  }, 90_000)

  test('with its descriptors used up by idle peers, it publishes only whole roots', async () => {
    const { folder, share, peer, connect } = await shareWithPeer(1024)
    // After the start, so that the connection limit does not follow it.
    execFileSync('prlimit', [`--pid=${share.pid}`, '--nofile=256'])
    const free = () => 256 - fs.readdirSync(`/proc/${share.pid}/fd`).length
    while (free() > 0) await connect()

    writeFiles(folder, filesSaying('new'))
    const whole = await rootOf(folder)
    await eventually(() => share.output.stderr).toContain('too many open files')
    expect(share.roots('changed')).toEqual([])
    // Far fewer than a scan would like.
    for (const connection of peer.getConnections().slice(0, 4)) await connection.close()
    await eventually(() => share.roots('changed')).toEqual([whole])
    expect(share.output.stderr).not.toContain('left out')
  }, 90_000)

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
