import { generateKeyPair } from '@libp2p/crypto/keys'
import { encode as lengthPrefixed } from 'it-length-prefixed'
import { onTestFinished } from 'vitest'
import { NAME_PROTOCOL } from '../../src/net/names/owner.js'
import { signNameRecord } from '../../src/net/names/record.js'
import { cidOf } from '../support/cids.js'
import { Cli } from '../support/cli.js'
import { freePort } from '../support/free-port.js'
import { addressOf, startGossipNode, until } from '../support/gossip.js'
import { temporaryFolder } from '../support/temporary-folder.js'

export const rootOf = (content) => cidOf(content).toString()

export const recordOf = (key, sequence, content) =>
  signNameRecord(key, { root: rootOf(content), sequence, lifetimeMs: 3_600_000 })

/** A followed peer that says just what the test tells it to. */
export async function startSender({ privateKey, port } = {}) {
  privateKey ??= await generateKeyPair('Ed25519')
  port ??= await freePort()
  const node = await startGossipNode({ privateKey, port, pubsub: null })
  const streams = []
  await node.handle(NAME_PROTOCOL, (stream) => void streams.push(stream))
  /** To each follower, once there is one. */
  async function send(bytes) {
    const open = () => streams.filter(({ status }) => status === 'open')
    await until(() => open().length > 0)
    for (const stream of open()) stream.send(lengthPrefixed.single(bytes))
  }
  const address = addressOf(node)
  return {
    node,
    streams,
    send,
    privateKey,
    address: `${address}`,
    port,
    say: async (version, content) => send((await recordOf(privateKey, version, content)).bytes),
    untilAlone: () => until(() => node.getPeers().length === 0),
  }
}

/** A real `softstate follow`. Give it the same `home` to restart it. */
export async function startFollower(args, home = temporaryFolder()) {
  const cli = new Cli(['follow', ...args], { env: { XDG_STATE_HOME: home } })
  onTestFinished(() => cli.stop('SIGKILL'))
  const [url] = (await cli.waitForStderr('Status page')).match(/http:\S+/)
  const report = async () => (await fetch(`${url}status.json`)).json()
  const untilVersions = (condition) => until(async () => condition((await report()).versions))
  return Object.assign(cli, { home, url, report, untilVersions })
}
