import { execFileSync } from 'node:child_process'
import * as fs from 'node:fs'
import { multiaddr } from '@multiformats/multiaddr'
import { createLibp2p } from 'libp2p'
import { expect, onTestFinished, test } from 'vitest'
import { baseNodeOptions } from '../src/net/node/base-options.js'
import { rootOf, runScript } from '../test/cli/share-script.js'
import { setUp } from '../test/cli/share-support.js'
import { eventually } from '../test/files/support.js'
import { writeFiles } from '../test/support/files.js'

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
})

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
})
