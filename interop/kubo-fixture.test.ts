import { expect, onTestFinished, test } from 'vitest'
import { startKubo } from './support/kubo.js'

test('the Kubo daemons know each other, and refuse every address but loopback', async () => {
  const swarm = await startKubo(2, { config: { 'Provide.Strategy': 'roots' } })
  onTestFinished(swarm.stop)
  const [first, second] = swarm.nodes

  expect(await first.ipfs('swarm', 'peers')).toContain(second.peerId)
  expect(await first.ipfs('config', 'Provide.Strategy')).toBe('roots')
  expect(await first.ipfs('bootstrap', 'list')).toBe('')

  const filters = await first.ipfs('swarm', 'filters')
  const refused = [...filters.matchAll(/ip4\/(\d+)\.0\.0\.0\/ipcidr\/(\d)/g)].flatMap(
    ([, start, bits]) => Array.from({ length: 256 >> Number(bits) }, (_, i) => Number(start) + i),
  )
  expect(new Set(refused).size).toBe(255)
  expect(refused).not.toContain(127)
})
