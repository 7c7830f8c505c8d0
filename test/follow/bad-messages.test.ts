import { generateKeyPair } from '@libp2p/crypto/keys'
import { expect, onTestFinished, test, vi } from 'vitest'
import { followFolder } from '../../src/apps/index.js'
import { until } from '../support/gossip.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { recordOf, rootOf, startFollower, startSender } from './support.js'

test('only what the followed peer signed is taken', async () => {
  const sender = await startSender()
  const follower = await startFollower([sender.address])
  const ofAnother = await recordOf(await generateKeyPair('Ed25519'), 99, 'other')
  const cutShort = (await recordOf(sender.privateKey, 98, 'cut')).bytes.slice(0, -1)
  for (const bytes of [ofAnother.bytes, cutShort, Buffer.from('no record')]) {
    await sender.send(bytes)
    const stream = sender.streams.at(-1)
    await until(() => stream.status !== 'open')
  }
  await sender.say(1, 'a')
  await follower.waitForStdout(rootOf('a'))
  expect(await follower.stop()).toMatchObject({ code: 0, stdout: [rootOf('a')] })
})

test('a connection that stays silent is dropped and dialled anew', async () => {
  const sender = await startSender()
  const timers = vi.spyOn(globalThis, 'setInterval')
  onTestFinished(() => timers.mockRestore())
  const [heard, events] = [[], []]
  const follower = await followFolder(sender.address, {
    stateDir: temporaryFolder(),
    onVersion: ({ version }) => heard.push(version),
    onEvent: (event) => events.push(event),
  })
  onTestFinished(() => follower.stop())
  await until(() => sender.streams.length > 0)
  const [first] = sender.node.getConnections()
  const [afterThreeMinutes] = timers.mock.calls.find(([, delayMs]) => delayMs === 180_000)
  afterThreeMinutes()
  await until(() => first.status !== 'open')
  expect(follower.status().silent).toBe(true)
  expect(events).toEqual([{ type: 'silent', forMs: 180_000 }])

  await until(() => sender.say(1, 'a').then(() => heard.length > 0))
  expect(follower.status().silent).toBe(false)
})
