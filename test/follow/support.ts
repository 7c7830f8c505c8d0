import { generateKeyPair } from '@libp2p/crypto/keys'
import { onTestFinished } from 'vitest'
import { encodeAnnouncement } from '../../src/apps/feed/announcement.js'
import { rootTopic } from '../../src/apps/feed/topic.js'
import { cidOf } from '../support/cids.js'
import { Cli } from '../support/cli.js'
import { addressOf, reaches, startGossipNode, until } from '../support/gossip.js'
import { temporaryFolder } from '../support/temporary-folder.js'

export const rootOf = (content) => cidOf(content).toString()

export const announcement = (version, content) =>
  encodeAnnouncement({ version, root: rootOf(content) })

/** A followed peer that says just what the test tells it to. */
export async function startSender({ privateKey, port } = {}) {
  privateKey ??= await generateKeyPair('Ed25519')
  const node = await startGossipNode({ privateKey, port })
  const topic = rootTopic(node.peerId)
  const address = addressOf(node)
  return {
    node,
    topic,
    privateKey,
    address: `${address}`,
    port: address.getComponents()[1].value,
    async say(version, content) {
      await until(() => reaches(node, topic))
      await node.services.pubsub.publish(topic, announcement(version, content))
    },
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
