import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setImmediate as turn } from 'node:timers/promises'
import { afterEach, beforeEach, expect, onTestFinished, test, vi } from 'vitest'
import { decodeAnnouncement } from '../../src/apps/feed/announcement.js'
import { RootPublisher } from '../../src/apps/feed/root-publisher.js'
import { rootTopic } from '../../src/apps/feed/topic.js'
import { cidOf } from '../support/cids.js'
import { seededRandom } from '../support/random.js'
import { temporaryFolder } from '../support/temporary-folder.js'

const [a, b] = [cidOf('a'), cidOf('b')]
const versionFile = (stateDir) => join(stateDir, 'root-version.json')

beforeEach(() => vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout', 'Date'] }))
afterEach(() => vi.useRealTimers())

async function open(stateDir = temporaryFolder()) {
  const sent = []
  const pubsub = Object.assign(new EventTarget(), {
    followers: [],
    reachable: true,
    getSubscribers: () => pubsub.followers,
    async publish(_topic, data) {
      const onDisk = JSON.parse(readFileSync(versionFile(stateDir), 'utf8'))
      sent.push({ ...decodeAnnouncement(data), atMs: Date.now(), savedVersion: onDisk.version })
      return { recipients: pubsub.reachable ? pubsub.followers : [] }
    },
  })
  const feed = await RootPublisher.open({
    pubsub,
    peerId: 'me',
    stateDir,
    onFault() {},
    random: seededRandom(1),
  })
  onTestFinished(() => feed.stop())
  function follow() {
    pubsub.followers = ['follower']
    const detail = { subscriptions: [{ topic: rootTopic('me'), subscribe: true }] }
    pubsub.dispatchEvent(new CustomEvent('subscription-change', { detail }))
  }
  return { feed, sent, pubsub, follow, stateDir }
}

test('versions rise, are saved before they leave, and a return to earlier content is new', async () => {
  const { feed, sent } = await open()
  await Promise.all([a, b, b, a].map((root) => feed.publish(root)))
  const first = sent[0].version
  expect(sent.map(({ version, root }) => [version - first, root])).toEqual([
    [0, `${a}`],
    [1, `${b}`],
    [1, `${b}`],
    [2, `${a}`],
  ])
  for (const { version, savedVersion } of sent) expect(savedVersion).toBe(version)
})

test('a restart keeps the version of the same root, and rises past a clock that stepped back', async () => {
  const before = await open()
  await before.feed.publish(a)
  vi.setSystemTime(1000)
  const after = await open(before.stateDir)
  await after.feed.publish(a)
  await after.feed.publish(b)
  const { version } = before.sent[0]
  expect(after.sent).toMatchObject([{ version, renewed: version + 1 }, { version: version + 2 }])
})

test('the version still rises after its file is lost', async () => {
  const before = await open()
  await before.feed.publish(a)
  rmSync(versionFile(before.stateDir))
  vi.setSystemTime(Date.now() + 1000)
  const after = await open(before.stateDir)
  await after.feed.publish(b)
  expect(after.sent[0].version).toBeGreaterThan(before.sent[0].version)
})

test('a damaged version file is reported and kept', async () => {
  const stateDir = temporaryFolder()
  writeFileSync(versionFile(stateDir), '{"form')
  await expect(open(stateDir)).rejects.toThrow(/root-version\.json/)
  expect(readFileSync(versionFile(stateDir), 'utf8')).toBe('{"form')
})

test('a version that cannot be saved is not sent, and the next repeat tries again', async () => {
  const { feed, sent, stateDir } = await open(join(temporaryFolder(), 'missing'))
  await expect(feed.publish(a)).rejects.toThrow(/root-version\.json/)
  expect(sent).toEqual([])
  mkdirSync(stateDir)
  await vi.advanceTimersToNextTimerAsync()
  while (sent.length === 0) await turn()
  expect(sent[0].root).toBe(`${a}`)
})

test('it repeats about once a minute, at uneven times', async () => {
  const { feed, sent } = await open()
  await feed.publish(a)
  await vi.advanceTimersByTimeAsync(3_600_000)
  const gaps = sent.slice(1).map(({ atMs }, index) => atMs - sent[index].atMs)
  expect(gaps.length).toBeGreaterThan(54)
  expect(gaps.length).toBeLessThan(66)
  expect(Math.min(...gaps)).toBeGreaterThanOrEqual(45_000)
  expect(Math.max(...gaps)).toBeLessThanOrEqual(75_000)
  expect(new Set(gaps).size).toBeGreaterThan(50)
})

test('a thousand joins in ten seconds cost twenty announcements', async () => {
  const { feed, sent, follow } = await open()
  await feed.publish(a)
  for (let joins = 0; joins < 1000; joins++) {
    follow()
    await vi.advanceTimersByTimeAsync(10)
  }
  expect(sent).toHaveLength(1 + 20)
})

test('a follower that was missed is greeted again, but not for ever', async () => {
  const { feed, sent, follow, pubsub } = await open()
  await feed.publish(a)
  pubsub.reachable = false
  follow()
  await vi.advanceTimersByTimeAsync(30_000)
  expect(sent).toHaveLength(1 + 5)
})

test('nothing is sent before the first root, and no timer outlives a stop', async () => {
  const { feed, sent, follow } = await open()
  follow()
  await vi.advanceTimersByTimeAsync(120_000)
  expect(sent).toEqual([])
  await feed.publish(a)
  follow()
  await feed.stop()
  expect(vi.getTimerCount()).toBe(0)
})
