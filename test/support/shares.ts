import { generateKeyPair } from '@libp2p/crypto/keys'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { onTestFinished } from 'vitest'
import { shareFolder } from '../../src/apps/index.js'
import { signNameRecord } from '../../src/net/names/record.js'
import { chooseNetwork } from '../../src/net/node/network.js'
import { startNode } from '../../src/net/node/node.js'
import { cidOf } from './cids.js'
import { eventually } from './dht.js'
import { temporaryFolder } from './temporary-folder.js'

/** Aborts when the test ends. */
export function testSignal() {
  const ended = new AbortController()
  onTestFinished(() => ended.abort())
  return ended.signal
}

/** A node as `find` has, which has joined through these servers. */
export async function startClient(servers = [], options = {}) {
  const network = chooseNetwork({ peers: servers.map(String) })
  const life = { signal: testSignal(), emit() {}, defer: onTestFinished }
  const { node, membership } = await startNode(network, life, options)
  membership.join()
  await eventually(() => node.services.dht.routingTable.size).toBeGreaterThanOrEqual(servers.length)
  return node
}

/** A name, and a way to sign its records. */
export async function newOwner() {
  const key = await generateKeyPair('Ed25519')
  const sign = (sequence, content, lifetimeMs = 3_600_000) =>
    signNameRecord(key, { root: `${cidOf(content)}`, sequence, lifetimeMs })
  return { key, name: peerIdFromPrivateKey(key), sign }
}

/** A share in this process. `untilEvent(type)` waits for such an event of its present root. */
export async function startShare(folder, options = {}) {
  const events = []
  const share = await shareFolder(folder, {
    stateDir: temporaryFolder(),
    settleMs: 20,
    onEvent: (event) => events.push(event),
    ...options,
  })
  onTestFinished(() => share.stop())
  const root = () => share.status().folder.root
  const untilEvent = (type) =>
    eventually(() => events.findLast((event) => event.type === type)?.root === root()).toBe(true)
  async function change(edit) {
    const before = root()
    edit()
    await eventually(root).not.toBe(before)
    return root()
  }
  return { ...share, events, root, untilEvent, change }
}
