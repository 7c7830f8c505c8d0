import { expect, test } from 'vitest'
import { cidOf } from '../support/cids.js'
import { runCli } from '../support/cli.js'
import { intercept, startTestnet } from '../support/dht.js'

test('a provider that comes without addresses is looked up, or else named with a warning', async () => {
  const testnet = await startTestnet(1)
  const provider = await testnet.createNode()
  const cid = cidOf('content')
  const { peerId } = provider
  let isKnown = true
  // As a Go server answers once it has dropped the provider's addresses.
  intercept(testnet.servers[0], async ({ type }, honestly) => {
    const answer = await honestly()
    if (type === 'FIND_NODE' && !isKnown) return { ...answer, closer: [] }
    if (type !== 'GET_PROVIDERS') return answer
    return { ...answer, providers: [{ id: peerId.toMultihash().bytes, multiaddrs: [] }] }
  })
  const find = () => runCli(['find', `${cid}`, '--peer', `${testnet.addresses[0]}`])
  expect(await find()).toEqual({
    code: 0,
    stdout: [`${peerId} ${provider.getMultiaddrs()[0]}`],
    stderr: [],
  })

  isKnown = false
  expect(await find()).toEqual({
    code: 0,
    stdout: [`${peerId}`],
    stderr: [expect.stringContaining(`no address of ${peerId} was found`)],
  })
})
