import { test } from 'vitest'
import { eventually } from '../../support/dht.js'
import { startOrigin } from '../../support/mirrors.js'

test('mirrors meet before there is a version to fetch', async () => {
  const origin = await startOrigin()
  const mirrors = await Promise.all([origin.mirror({}), origin.mirror({}), origin.mirror({})])
  // The server, the origin, and the two others.
  await eventually(() => mirrors.map(({ running }) => running.status().peers)).toEqual([4, 4, 4])
})
