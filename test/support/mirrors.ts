import { join } from 'node:path'
import { generateKeyPair } from '@libp2p/crypto/keys'
import { createIPNSRecord, marshalIPNSRecord } from 'ipns'
import { onTestFinished } from 'vitest'
import { mirrorFolder } from '../../src/apps/index.js'
import { serveOwnName } from '../../src/net/names/owner.js'
import { routingKey, type SignedRecord, verifyRecord } from '../../src/net/names/record.js'
import { Blocks, startHolder } from './content.js'
import { eventually, startTestnet } from './dht.js'
import { temporaryFolder } from './temporary-folder.js'

export async function startMirror(
  target,
  options,
  { dir = join(temporaryFolder(), 'site'), stateDir = temporaryFolder() } = {},
) {
  const events = []
  const running = await mirrorFolder(`${target}`, dir, {
    stateDir,
    ...options,
    onEvent: (event) => events.push(event),
  })
  onTestFinished(() => running.stop())
  const all = (type) => events.filter((event) => event.type === type)
  const next = async (type, root) => {
    const isIt = (event) => event.type === type && (root === undefined || event.root === `${root}`)
    await eventually(() => events.some(isIt)).toBe(true)
    return events.splice(events.findIndex(isIt), 1)[0]
  }
  return { running, dir, stateDir, all, next }
}

/** An origin that publishes whatever it is told to, under any sequence number. */
export async function startOrigin() {
  const testnet = await startTestnet(1)
  const blocks = new Blocks()
  const privateKey = await generateKeyPair('Ed25519')
  const holder = await startHolder(testnet, blocks, [], { privateKey })
  const tell = await serveOwnName(holder.node)
  let last = 0
  let signed: SignedRecord
  async function publish(root, sequence = ++last) {
    const value = `${root}`.startsWith('/') ? root : `/ipfs/${root}`
    const record = await createIPNSRecord(privateKey, value, sequence, 3_600_000)
    signed = await verifyRecord(routingKey(holder.node.peerId), marshalIPNSRecord(record))
    tell(signed)
    return root
  }
  const peers = testnet.addresses.map(String)
  return {
    testnet,
    blocks,
    holder,
    publish,
    signed: () => signed,
    peers,
    mirror: (options, place) => startMirror(holder.address, { peers, ...options }, place),
  }
}
