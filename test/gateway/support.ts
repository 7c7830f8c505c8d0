import { once } from 'node:events'
import { request } from 'node:http'
import { buffer } from 'node:stream/consumers'
import { onTestFinished } from 'vitest'
import { startGateway } from '../../src/apps/index.js'
import { startHolder } from '../support/content.js'
import { startTestnet } from '../support/dht.js'
import { temporaryFolder } from '../support/temporary-folder.js'

/** A gateway in this process. `open` and `ask` send the path as it is, and follow no redirect. */
export async function gatewayFor(target, options) {
  const events = []
  const onEvent = (event) => events.push(event)
  const gateway = await startGateway(`${target}`, {
    stateDir: temporaryFolder(),
    onEvent,
    ...options,
  })
  onTestFinished(() => gateway.stop())
  async function open(path, headers = {}, method = 'GET') {
    const sent = request(gateway.url, { path, headers, method, agent: false }).end()
    // A reset also fails the response's body, which is where tests look.
    sent.on('error', () => {})
    return (await once(sent, 'response'))[0]
  }
  async function ask(path, headers = {}, method = 'GET') {
    const response = await open(path, headers, method)
    const body = await buffer(response)
    return { status: response.statusCode, headers: response.headers, body, text: `${body}` }
  }
  return { ...gateway, events, open, ask }
}

/** A holder of `blocks`, and a gateway for `root` that fetches from it. */
export async function gatewayOver(blocks, root, options = {}, path = '') {
  const testnet = await startTestnet(1)
  const origin = await startHolder(testnet, blocks, [root])
  const peers = testnet.addresses.map(String)
  return { origin, peers, gateway: await gatewayFor(`${root}${path}`, { peers, ...options }) }
}
