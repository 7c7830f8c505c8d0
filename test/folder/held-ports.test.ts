import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { startHub } from '../../src/apps/hub/index.js'
import { shareFolder } from '../../src/apps/index.js'
import { createTestnet } from '../../src/net/testnet/index.js'
import { handOutFreePorts, holdPort } from '../cli/share-support.js'
import { writeFiles } from '../support/files.js'
import { temporaryFolder } from '../support/temporary-folder.js'

vi.mock('../../src/net/testnet/index.js', { spy: true })

const chosenPort = (stateDir) =>
  JSON.parse(readFileSync(join(stateDir, 'ports.json'), 'utf8')).ports['127.0.0.1']

test('the embedded servers of a share cannot be given the port that it chose', async () => {
  const stateDir = temporaryFolder()
  const attempts = []
  createTestnet.mockImplementationOnce(async (options) => {
    attempts.push(await holdPort(chosenPort(stateDir)).catch(({ code }) => code))
    return createTestnet(options)
  })
  const share = await shareFolder(writeFiles(temporaryFolder(), { a: 'a' }), { stateDir })
  onTestFinished(() => share.stop())
  expect(attempts).toEqual(['EADDRINUSE'])
  expect(share.status().addresses[0]).toContain(`/tcp/${chosenPort(stateDir)}/`)
})

test('a hub keeps its port from others until it starts', async () => {
  const stateDir = temporaryFolder()
  const hub = await startHub({ stateDir, start: false })
  onTestFinished(() => hub.stop())
  const port = chosenPort(stateDir)
  await expect(holdPort(port)).rejects.toThrow('EADDRINUSE')
  await hub.start()
  expect(hub.status().addresses[0]).toContain(`/tcp/${port}/`)
})

test('a hub that never starts gives its port back', async () => {
  await handOutFreePorts()
  const stateDir = temporaryFolder()
  const hub = await startHub({ stateDir, start: false })
  await hub.stop()
  const port = chosenPort(stateDir)
  expect(await holdPort(port)).toMatchObject({ port })
})
