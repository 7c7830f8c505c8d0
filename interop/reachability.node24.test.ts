import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { Internet } from './support/internet.js'
import { type PublicServer, startServers, startUser } from './support/public-kubo.js'
import { runRecipe } from './support/recipes.js'

let internet: Internet
let servers: PublicServer[]

beforeAll(async () => {
  internet = await Internet.create()
  servers = await startServers(internet, 3)
})

afterAll(async () => {
  await Promise.all(servers?.map((server) => server.stop()) ?? [])
  internet?.destroy()
})

test.each([
  ['public', () => internet.addPublicHost()],
  ['punched', () => internet.addHome()],
])(
  'a plain Helia node of the manual becomes %s, and Kubo behind NAT reads from it',
  async (kind, place) => {
    // Its own bootstrap peers are not on this internet, so it is told of one that is.
    const helia = runRecipe('Add it to Helia', await place(), {
      before: "import { multiaddr } from '@multiformats/multiaddr'",
      after: `const { dht } = helia.libp2p.services
      await helia.libp2p.dial(multiaddr('${servers[0].address}'))
      setInterval(() => {
        const { announced, reachability } = dht.sweep.status()
        console.log('announced', announced, reachability.kind)
      }, 100)`,
    })
    const cid = (await helia.waitForStdout('ipfs cat')).split(' ').at(-1)
    await helia.waitForStdout(`announced 1 ${kind}`)
    const reader = await startUser(
      await internet.addHome(),
      servers.map(({ address }) => address),
    )
    onTestFinished(() => reader.stop())
    expect(await reader.ipfs('--timeout=60s', 'cat', cid)).toBe('hello')
  },
)
