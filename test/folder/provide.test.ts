import { randomBytes } from 'node:crypto'
import { symlinkSync, truncateSync } from 'node:fs'
import { join } from 'node:path'
import { peerIdFromString } from '@libp2p/peer-id'
import { CID } from 'multiformats/cid'
import { expect, test } from 'vitest'
import { countStored, startTestnet } from '../support/dht.js'
import { writeFiles } from '../support/files.js'
import { startShare } from '../support/shares.js'
import { temporaryFolder } from '../support/temporary-folder.js'

const MIB = 1 << 20

async function setUp() {
  const testnet = await startTestnet(1)
  const folder = writeFiles(temporaryFolder(), { 'sub/big': randomBytes(3 * MIB), small: 's' })
  symlinkSync('small', join(folder, 'link'))
  const settings = { peers: testnet.addresses.map(String), stateDir: temporaryFolder() }
  async function share(provide, path = folder) {
    const running = await startShare(path, { ...settings, provide })
    const provider = { peerId: peerIdFromString(running.status().peerId) }
    async function announced(paths) {
      await running.untilEvent('announced')
      const cids = paths.map((each) =>
        each === '' ? CID.parse(running.root()) : running.cidAt(each),
      )
      const stored = await countStored(testnet.servers[0], cids, provider)
      return { stored, held: running.status().republisher.held }
    }
    return { ...running, announced }
  }
  return { folder, share }
}

const ENTITIES = ['', 'sub', 'sub/big', 'small', 'link']

test('each wider choice announces what the last run left out', async () => {
  const { share } = await setUp()
  for (const [provide, stored, held] of [
    ['roots', 1, 1],
    ['entities', 5, 5],
    ['all', 5, 8],
  ]) {
    const running = await share(provide)
    expect(await running.announced(ENTITIES)).toEqual({ stored, held })
    expect(running.inspect(running.cidAt('small')).servedOnly).toBe(
      provide === 'roots' || undefined,
    )
    if (provide === 'all')
      expect(running.status().republisher.recordsAccepted).toBeGreaterThanOrEqual(3)
    await running.stop()
  }
})

test.each([
  ['entities', { stored: 5, held: 5 }],
  ['roots', { stored: 1, held: 1 }],
])('%s follows an edit that turns a chunk into a file', async (provide, expected) => {
  const { folder, share } = await setUp()
  const running = await share(provide)
  await running.announced([])
  await running.change(() => truncateSync(join(folder, 'sub/big'), MIB))
  expect(await running.announced(ENTITIES)).toEqual(expected)
})

test.each(['entities', 'roots'])('%s of a single file is its root', async (provide) => {
  const { folder, share } = await setUp()
  const running = await share(provide, join(folder, 'sub/big'))
  expect(await running.announced([''])).toEqual({ stored: 1, held: 1 })
})
