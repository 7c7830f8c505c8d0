import { createHash, randomBytes } from 'node:crypto'
import { setMaxListeners } from 'node:events'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { withBitswap } from '@helia/bitswap'
import { withLibp2pLight } from '@helia/libp2p'
import { unixfs } from '@helia/unixfs'
import * as dagPb from '@ipld/dag-pb'
import { identify } from '@libp2p/identify'
import { noise } from '@libp2p/noise'
import { tcp } from '@libp2p/tcp'
import { yamux } from '@libp2p/yamux'
import { multiaddr } from '@multiformats/multiaddr'
import { createHeliaLight } from 'helia'
import { CID } from 'multiformats/cid'
import * as raw from 'multiformats/codecs/raw'
import { sha512 } from 'multiformats/hashes/sha2'
import { describe, expect, onTestFinished, test } from 'vitest'
import { cidOf } from '../test/support/cids.js'
import { Cli } from '../test/support/cli.js'
import { listed } from '../test/support/datastores.js'
import { writeFiles } from '../test/support/files.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'
import { startKubo } from './support/kubo.js'

const MIB = 1024 * 1024
const hashOf = (bytes) => createHash('sha256').update(bytes).digest('hex')

async function share(files) {
  const folder = writeFiles(temporaryFolder(), files)
  const cli = new Cli(['share', folder, '--json'], { env: { XDG_STATE_HOME: temporaryFolder() } })
  onTestFinished(() => cli.stop('SIGKILL'))
  const { root, addresses } = await cli.waitForEvent('ready')
  return { root, address: addresses[0] }
}

/** The light constructors bring no routers or bootstrap peers, so this stays on loopback. */
async function startHelia() {
  const helia = withBitswap(
    withLibp2pLight(createHeliaLight({ hashers: [sha512] }), {
      addresses: { listen: [] },
      transports: [tcp()],
      connectionEncrypters: [noise()],
      streamMuxers: [yamux()],
      services: { identify: identify() },
    }),
  )
  onTestFinished(() => helia.stop())
  await helia.start()
  return helia
}

async function kuboAt(address) {
  const swarm = await startKubo(1, { join: [address] })
  onTestFinished(() => swarm.stop())
  return swarm.nodes[0]
}

describe('a large file', () => {
  const large = randomBytes(150 * MIB)

  test('is downloaded whole by a Helia session, which opens a stream for each message', async () => {
    const { root, address } = await share({ large })
    const helia = await startHelia()
    const cid = CID.parse(root)
    const blockstore = helia.blockstore.createSession(cid, { providers: [multiaddr(address)] })
    onTestFinished(() => blockstore.close())
    const signal = AbortSignal.timeout(90_000)
    setMaxListeners(0, signal)
    const chunks = await listed(unixfs({ blockstore }).cat(cid, { path: 'large', signal }))
    expect(hashOf(Buffer.concat(chunks))).toBe(hashOf(large))
  })

  test('is downloaded whole by Kubo', async () => {
    const { root, address } = await share({ large })
    const copy = join(temporaryFolder(), 'copy')
    await (await kuboAt(address)).ipfs('get', `${root}/large`, '-o', copy)
    expect(hashOf(readFileSync(copy))).toBe(hashOf(large))
  })
})

describe('a list of over 8,192 wants', () => {
  test('from Helia, which sends it in one message of over 512 KiB, is answered', async () => {
    const longCid = async (_, index) =>
      CID.createV1(raw.code, await sha512.digest(Buffer.from(`${index}`)))
    const absent = await Promise.all(Array.from({ length: 8_300 }, longCid))
    const { address } = await share({ file: 'held' })
    const helia = await startHelia()
    const stopper = new AbortController()
    setMaxListeners(0, stopper.signal)
    onTestFinished(() => stopper.abort())
    let wanted = 0
    const onProgress = ({ type }) => {
      if (type === 'bitswap:find-providers') wanted++
    }
    const get = (cid) => listed(helia.blockstore.get(cid, { signal: stopper.signal, onProgress }))
    for (const cid of absent) get(cid).catch(() => {})
    const held = get(cidOf('held'))
    await expect.poll(() => wanted, { timeout: 90_000 }).toBe(absent.length + 1)
    await helia.libp2p.dial(multiaddr(address))
    expect(`${Buffer.concat(await held)}`).toBe('held')
  })

  test('from Kubo is answered in full', async () => {
    const texts = Array.from({ length: 12_000 }, (_, index) => `${index}`)
    const { address } = await share(Object.fromEntries(texts.map((text) => [text, text])))
    const kubo = await kuboAt(address)
    // Kubo asks for all the links of one node at once.
    const list = dagPb.encode({ Links: texts.map((text) => ({ Hash: cidOf(text) })) })
    const listFile = join(writeFiles(temporaryFolder(), { list }), 'list')
    const parent = await kubo.ipfs('block', 'put', '--cid-codec=dag-pb', listFile)
    await kubo.ipfs('refs', '-r', '--timeout=120s', parent)
    const refs = await kubo.ipfs('refs', '-r', '--offline', parent)
    expect(refs.split('\n')).toEqual(texts.map((text) => `${cidOf(text)}`))
  })
})
