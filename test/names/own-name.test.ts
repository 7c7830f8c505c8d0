import { mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { afterEach, expect, test, vi } from 'vitest'
import { openOwnName } from '../../src/apps/names/own-name.js'
import { cidOf } from '../support/cids.js'
import { until } from '../support/gossip.js'
import { newOwner, startClient, testSignal } from '../support/shares.js'
import { temporaryFolder } from '../support/temporary-folder.js'

const [a, b] = [cidOf('a'), cidOf('b')]
const versionFile = (stateDir) => join(stateDir, 'root-version.json')

afterEach(() => vi.useRealTimers())

async function open(stateDir = temporaryFolder()) {
  const [node, { key: privateKey }] = [await startClient(), await newOwner()]
  const faults = []
  const life = { signal: testSignal(), emit: (event) => faults.push(event), defer() {} }
  const name = await openOwnName({ node, privateKey, stateDir, life, lifetimeMs: 30 * 86_400_000 })
  const sequence = () => name.status().naming.sequence
  /** Resolves with the record's number, and with what was on disk by then. */
  async function publish(root) {
    const before = sequence()
    name.publish(root)
    await until(() => sequence() !== before)
    return { sequence: sequence(), ...JSON.parse(readFileSync(versionFile(stateDir), 'utf8')) }
  }
  return { name, publish, sequence, faults, stateDir }
}

test('versions rise, are saved before they leave, and a return to earlier content is new', async () => {
  const { name, publish } = await open()
  vi.setSystemTime(Date.now())
  const sent = [await publish(a), await publish(b)]
  name.publish(b)
  sent.push(await publish(a))
  expect(sent.map(({ version, root }) => [version - sent[0].version, root])).toEqual([
    [0, `${a}`],
    [1, `${b}`],
    [2, `${a}`],
  ])
  for (const { version, sequence } of sent) expect(sequence).toBe(version)
})

test('a restart keeps the version of the same root, and rises past a clock that stepped back', async () => {
  const before = await open()
  const { version } = await before.publish(a)
  const after = await open(before.stateDir)
  vi.setSystemTime(1000)
  expect([await after.publish(a), await after.publish(b)]).toMatchObject([
    { version, renewed: version + 1, sequence: version + 1 },
    { version: version + 2 },
  ])
})

test('the version still rises after its file is lost', async () => {
  const before = await open()
  const { version } = await before.publish(a)
  rmSync(versionFile(before.stateDir))
  vi.setSystemTime(Date.now() + 1000)
  const after = await open(before.stateDir)
  expect((await after.publish(b)).version).toBeGreaterThan(version)
})

test('a damaged version file is reported and kept', async () => {
  const stateDir = temporaryFolder()
  writeFileSync(versionFile(stateDir), '{"form')
  await expect(open(stateDir)).rejects.toThrow(/root-version\.json/)
  expect(readFileSync(versionFile(stateDir), 'utf8')).toBe('{"form')
})

test('a version that cannot be saved is not sent, and is tried again', async () => {
  const { name, sequence, faults, stateDir } = await open(join(temporaryFolder(), 'missing'))
  name.publish(a)
  await until(() => faults.length > 0)
  expect(faults[0]).toMatchObject({
    source: 'feed',
    reason: expect.stringContaining('root-version'),
  })
  expect(sequence()).toBeUndefined()
  mkdirSync(stateDir)
  await until(sequence)
  expect(JSON.parse(readFileSync(versionFile(stateDir), 'utf8')).root).toBe(`${a}`)
})

test('a record that was signed by a clock in 1970 is signed anew soon after the correction', async () => {
  const { name } = await open()
  const nowMs = Date.now()
  vi.useFakeTimers({ now: 0, toFake: ['Date', 'setTimeout', 'clearTimeout'] })
  name.publish(a)
  await vi.waitUntil(() => name.status().naming.expiresAtMs, 10_000)
  vi.setSystemTime(nowMs)
  vi.advanceTimersByTime(30_000)
  await vi.waitUntil(() => name.status().naming.expiresAtMs > nowMs, 10_000)
})
