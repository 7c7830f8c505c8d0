import { once } from 'node:events'
import { existsSync } from 'node:fs'
import { get } from 'node:http'
import { json } from 'node:stream/consumers'
import fc from 'fast-check'
import { CID } from 'multiformats/cid'
import { expect, test } from 'vitest'
import { handOutFreePorts } from '../cli/share-support.js'
import { cidOf } from '../support/cids.js'
import { HELD, serveMadeUpShare } from '../support/share-status.js'

const getJson = async (url) => (await fetch(url)).json()

/** Unlike fetch, this sends any Host, and leaves the path as it is. */
async function statusOf(url, options) {
  const [response] = await once(get(url, options), 'response')
  response.resume()
  return response.statusCode
}

test('the JSON starts with the verdict, and has the figures and the process', async () => {
  const { url } = await serveMadeUpShare()
  const report = await getJson(`${url}status.json`)
  expect(url).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/$/)
  expect(Object.keys(report)[0]).toBe('verdict')
  expect(report).toMatchObject({
    command: 'share',
    peers: 3,
    republisher: { held: 1200, announced: 1200, overdue: 0, sweepPosition: 0.25 },
    process: { pid: process.pid },
  })
  for (const field of ['rssBytes', 'heapUsedBytes', 'handles', 'timers']) {
    expect(report.process[field]).toBeGreaterThan(0)
  }
})

test.each([
  [{}, 'good', 'Findable, and keeping up'],
  [{ findable: false, announced: 5 }, 'waiting', 'Not all findable yet, but keeping up'],
  [{ findable: false, failing: 2 }, 'bad', 'Not all findable'],
  [{ keepingUp: false, overdue: 9 }, 'bad', 'Findable, but falling behind'],
  [{ findable: false, keepingUp: false }, 'bad', 'Not all findable, and falling behind'],
  [{ offline: true, keepingUp: false }, 'bad', 'Findable for now, but offline'],
  [{ offline: true, findable: false }, 'bad', 'Not findable: offline'],
  [{ audit: { verdict: 'pending' } }, 'waiting', 'Not known to be findable yet'],
  [{ audit: { verdict: 'unanswered' } }, 'bad', 'Not known to be findable'],
  [
    { audit: { verdict: 'missing', found: 1, sampled: 4 } },
    'bad',
    'Not all findable: records were lost',
  ],
  [
    { audit: { verdict: 'missing', found: 1, sampled: 4, repairAtMs: 1 } },
    'bad',
    'Not all findable: servers drop the records',
  ],
])('the verdict on %j', async (change, level, headline) => {
  const { url, figures } = await serveMadeUpShare()
  Object.assign(figures, change)
  const { verdict } = await getJson(`${url}status.json`)
  expect(verdict).toMatchObject({ level, headline })
  expect('next' in verdict).toBe(level !== 'good')
})

test('a folder that has gone is bad news, in the verdict and in the metrics', async () => {
  const { url, figures, folder, state } = await serveMadeUpShare()
  folder.root = undefined
  Object.assign(figures, { held: 0, announced: 0 })
  expect((await getJson(`${url}status.json`)).verdict.level).toBe('bad')
  expect(await (await fetch(`${url}metrics`)).text()).toContain('softstate_findable 0\n')

  state.ready = false
  expect((await getJson(`${url}status.json`)).verdict.level).toBe('waiting')
})

const unreachable = (reason) => ({
  joined: false,
  peerProblems: [{ type: 'peer-unreachable', address: '/dns4/a/tcp/1', reason }],
})

test.each([
  [
    { reachability: { problem: { cause: 'no-relay', message: 'No relay.', cure: 'Forward.' } } },
    ['bad', 'No relay.', 'Forward.'],
  ],
  [{ naming: { servers: 0, asked: 2 } }, ['bad', "name's record", 'Give readers the root']],
  [{ joined: false }, ['waiting', 'being dialled', 'Wait']],
  [unreachable('getaddrinfo ENOTFOUND a'), ['bad', 'host name is not found', 'DNS']],
  [unreachable('Something new'), ['bad', '/dns4/a/tcp/1 (Something new)', 'Check']],
  [{ delayedBy: 'a.txt: too many open files' }, ['bad', 'a.txt: too many open files', '--exclude']],
  [
    { leftOut: { count: 2, entries: [{ path: 'b', reason: 'permission denied' }] } },
    ['good', 'Left out: b (permission denied), and 1 more', '--exclude'],
  ],
])('the verdict names the cause and the next step in %j', async (change, [level, cause, next]) => {
  const { url, state } = await serveMadeUpShare()
  Object.assign(state, change)
  const response = await fetch(`${url}healthz`)
  expect(response.status).toBe(level === 'bad' ? 503 : 200)
  expect(await response.json()).toMatchObject({
    level,
    detail: expect.stringContaining(cause),
    next: expect.stringContaining(next),
  })
})

test('the metrics are in the Prometheus text format', async () => {
  const { url } = await serveMadeUpShare()
  const response = await fetch(`${url}metrics`)
  expect(response.headers.get('content-type')).toContain('version=0.0.4')
  expect((await response.text()).split('\n')).toEqual(
    expect.arrayContaining([
      'softstate_findable 1',
      'softstate_hashes_held 1200',
      'softstate_reachability{kind="loopback"} 1',
      'softstate_reachability{kind="public"} 0',
      'softstate_audit_found 16',
      'softstate_readers 2',
      'softstate_bytes_served_total 7000000',
      '# TYPE softstate_records_failed_total counter',
      'softstate_records_failed_total 4',
      'softstate_allowed_hashes_per_second +Inf',
      'softstate_recent_hashes{replicas="3"} 7',
      expect.stringMatching(/^process_resident_memory_bytes \d+$/),
      expect.stringMatching(/^softstate_active_timers \d+$/),
    ]),
  )
})

test('one CID is looked up by its multihash', async () => {
  const { url } = await serveMadeUpShare()
  for (const cid of [HELD, CID.createV0(HELD.multihash)]) {
    expect(await getJson(`${url}cid/${cid}`)).toMatchObject({
      held: true,
      announced: true,
      file: 'a.txt',
      summary: 'Announced. Due in 10 min.',
    })
  }
  expect(await getJson(`${url}cid/${cidOf('other')}`)).toMatchObject({ held: false })
  expect(await statusOf(`${url}cid/nonsense`)).toBe(400)
})

test('a CID in a path or a URL is understood as the page sends it', async () => {
  const { url } = await serveMadeUpShare()
  for (const text of [
    `/ipfs/${HELD}`,
    `ipfs://${HELD}/`,
    `https://gateway.ipfs.example/ipfs/${HELD}?filename=a#top`,
    `http://${HELD}.ipfs.localhost:8080/`,
    'a.txt',
    './a.txt',
    '/srv/a.txt/a.txt',
  ]) {
    expect(await getJson(`${url}cid/${encodeURIComponent(text)}`)).toMatchObject({ held: true })
  }
  for (const text of ['%E0%', 'https://example.test/a.txt', '/ipfs/nonsense/a.txt']) {
    expect(await statusOf(`${url}cid/${text}`)).toBe(400)
  }
})

test('a foreign Host is refused on every route, and a forwarded port is not', async () => {
  const { url } = await serveMadeUpShare()
  for (const path of ['', 'status.json', 'view.json', 'metrics', 'healthz', `cid/${HELD}`]) {
    for (const host of ['example.test', 'localhost.example.test', '127.0.0.1.example.test:80']) {
      expect(await statusOf(url + path, { headers: { host } })).toBe(403)
    }
    expect(await statusOf(url + path, { headers: { host: 'localhost:9000' } })).toBe(200)
  }
})

test('it is read-only, and serves no file but the page', async () => {
  const { url } = await serveMadeUpShare()
  for (const method of ['POST', 'PUT', 'DELETE', 'OPTIONS']) {
    expect(await statusOf(`${url}status.json`, { method })).toBe(405)
  }
  for (const path of ['/../routes.ts', '/%2e%2e/routes.ts', '/constructor']) {
    expect(await statusOf(url, { path })).toBe(404)
  }
  const { headers } = await fetch(url)
  expect(headers.get('content-security-policy')).toContain("default-src 'none'")
  expect(headers.has('access-control-allow-origin')).toBe(false)
})

test('fuzzed paths get a refusal or find nothing, never a fault', async () => {
  const { url } = await serveMadeUpShare()
  const paths = fc
    .stringMatching(/^\/(cid\/(bafk|Qm|z|k)?)?[!-~]{1,300}$/)
    .filter((path) => path[1] !== '?')
  async function isRefused(path) {
    const [response] = await once(get(url, { path }), 'response')
    const { held } = await json(response)
    return [400, 404].includes(response.statusCode) || held === false
  }
  await fc.assert(fc.asyncProperty(paths, isRefused), { seed: 1, numRuns: 300 })
})

test('the port is kept across a restart, and given up if it is taken', async () => {
  await handOutFreePorts()
  const first = await serveMadeUpShare()
  await first.close()
  const second = await serveMadeUpShare({ stateDir: first.stateDir })
  expect(second.url).toBe(first.url)
  const third = await serveMadeUpShare({ stateDir: first.stateDir })
  expect(third.url).not.toBe(first.url)
})

test('a port that was asked for and is taken is an error', async () => {
  const port = Number(new URL((await serveMadeUpShare()).url).port)
  await expect(serveMadeUpShare({ port })).rejects.toThrow(new RegExp(`port ${port}.*in use`))
})

test.each(['127.0.0.1', ...(existsSync('/proc/net/tcp6') ? ['::ffff:127.0.0.1'] : [])])(
  'in a closed group its own user reads it from %s',
  async (host) => {
    const { url, state } = await serveMadeUpShare()
    state.closedGroup = true
    expect(
      await statusOf(`${url}status.json`, { hostname: host, headers: { host: 'localhost' } }),
    ).toBe(200)
  },
)
