import { statSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { fetchReports } from '../../src/status/instances.js'
import { serveMadeUpShare } from '../support/share-status.js'

const PRIVATE = ['', 'status.json', 'view.json', 'cid/a.txt']
const statusesAt = (base, paths) =>
  Promise.all(paths.map(async (path) => (await fetch(`${base}${path}`)).status))

test('where the system does not tell who asks, a closed group’s status needs the key of its run', async () => {
  const { url, stateDir } = await serveMadeUpShare({ closedGroup: true, tellsUsers: false })
  const { origin, pathname } = new URL(url)
  const key = pathname.slice(1, -1)
  expect(key).toMatch(/^[0-9a-f]{32}$/)
  expect(await statusesAt(url, [...PRIVATE, 'page.js'])).toEqual([200, 200, 200, 200, 200])
  for (const wrong of ['/', `/${'0'.repeat(32)}/`, `/${key.slice(1)}/`])
    expect(await statusesAt(`${origin}${wrong}`, PRIVATE)).toEqual([403, 403, 403, 403])
  for (const path of ['healthz', 'metrics']) {
    const response = await fetch(`${origin}/${path}`)
    expect(response.status).toBe(200)
    expect(await response.text()).not.toMatch(new RegExp(`${key}|a\\.txt|k51name`))
  }
  expect(statSync(join(stateDir, 'status.json')).mode & 0o777).toBe(0o600)
  for (const where of [stateDir, undefined])
    expect(await fetchReports(where, expect.fail)).toMatchObject([{ url }])
})

test('outside a closed group there is no key', async () => {
  const { url } = await serveMadeUpShare({ tellsUsers: false })
  expect(new URL(url).pathname).toBe('/')
  expect(await statusesAt(url, PRIVATE)).toEqual([200, 200, 200, 200])
})
