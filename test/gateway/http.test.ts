import { fixedSize } from 'ipfs-unixfs-importer/chunker'
import { expect, test } from 'vitest'
import { startGateway } from '../../src/apps/index.js'
import { Blocks, idOf } from '../support/content.js'
import { noise } from '../support/snapshot.js'
import { skippingClock } from '../support/time-limits.js'
import { gatewayOver } from './support.js'

test('it is a static server, from the network and from the cache alike', async () => {
  const [blocks, film] = [new Blocks(), noise(5_000)]
  const files = { 'index.html': 'home', 'a b/é.css': '0123456789', 'film.mp4': film, empty: '' }
  const root = await blocks.import(files, { chunker: fixedSize({ chunkSize: 1_000 }) })
  const { gateway } = await gatewayOver(blocks, root, { allowHosts: ['files.example'] })
  const { ask } = gateway
  const css = '/a%20b/%C3%A9.css'
  for (const _ of ['miss', 'hit']) {
    expect(await ask('/?q')).toMatchObject({
      text: 'home',
      headers: { 'content-type': 'text/html; charset=utf-8', 'cache-control': 'max-age=60' },
    })
    expect(await ask('//a%20b?q=1')).toMatchObject({
      status: 301,
      headers: { location: '/a%20b/?q=1' },
    })
    expect(await ask('/empty')).toMatchObject({ status: 200, text: '' })
    expect((await ask(css)).headers).toMatchObject({
      etag: `"${blocks.raw('0123456789')}"`,
      'content-type': 'text/css; charset=utf-8',
    })
    for (const [path, data] of [
      [css, Buffer.from('0123456789')],
      ['/film.mp4', film],
    ] as const) {
      const head = await ask(path, {}, 'HEAD')
      const { etag } = head.headers
      expect(head).toMatchObject({ text: '', headers: { 'content-length': `${data.length}` } })
      expect(await ask(path, { 'if-none-match': `"x", ${etag}` })).toMatchObject({
        status: 304,
        text: '',
      })
      expect(await ask(path, { range: 'bytes=2-4', 'if-range': etag })).toMatchObject({
        status: 206,
        body: data.subarray(2, 5),
        headers: { 'content-range': `bytes 2-4/${data.length}` },
      })
      const statusIf = async (tags) =>
        (await ask(path, { range: 'bytes=2-4', 'if-match': tags })).status
      for (const tags of [etag, `"x", ${etag}`, '*']) expect(await statusIf(tags)).toBe(206)
      for (const tags of ['"old"', `W/${etag}`]) expect(await statusIf(tags)).toBe(412)
      expect((await ask(path, { range: 'bytes=-3' })).body).toEqual(data.subarray(-3))
      expect((await ask(path, { range: 'bytes=-9999' })).body).toEqual(data)
      expect((await ask(path, { range: 'bytes=7-9999' })).body).toEqual(data.subarray(7))
      expect(await ask(path, { range: 'bytes=5000-' })).toMatchObject({
        status: 416,
        headers: { 'content-range': `bytes */${data.length}` },
      })
      for (const headers of [
        { range: 'bytes=2-4', 'if-range': '"old"' },
        { range: 'bytes=0-1,5-6' },
        { range: 'pages=1-2' },
      ])
        expect(await ask(path, headers)).toMatchObject({ status: 200, body: data })
    }
  }
  expect((await ask('/film.mp4')).headers['content-type']).toBe('video/mp4')
  for (const path of [
    '/gone',
    '/empty/',
    '/empty/x',
    `/ipfs/${root}/`,
    '/a%20b/../empty',
    '/a%20b%2F%C3%A9.css',
  ])
    expect((await ask(path)).status, path).toBe(404)
  expect((await ask('/%ff')).status).toBe(400)
  expect((await ask('/', {}, 'POST')).status).toBe(405)
  const hosts = ['localhost:1', 'Files.example', 'other.example', '127.0.0.1.other.example']
  const answers = await Promise.all(hosts.map((host) => ask('/', { host })))
  expect(answers.map(({ status }) => status)).toEqual([200, 200, 403, 403])
  expect(answers[2].text).toContain('--allow-host')
})

test('links stay within the target, what is owner-only is hidden, and names stay text', async () => {
  const blocks = new Blocks()
  const text = blocks.raw('text')
  const site = blocks.directory({
    '<b>"x"&#?': text,
    dir: blocks.directory({ up: blocks.symlink('../file'), top: blocks.symlink('..') }),
    file: text,
    out: blocks.symlink('../outside'),
    absolute: blocks.symlink('/file'),
    loop: blocks.symlink('loop'),
    indirect: blocks.symlink('closed/file'),
    closed: blocks.node({ type: 'directory', mode: 0o700 }, [['file', text]]),
    secret: blocks.node({ type: 'file', data: Buffer.from('key'), mode: 0o600 }),
    unsent: blocks.directory({ text }),
    bad: blocks.directory({ file: blocks.file([[text, 9]]) }),
  })
  blocks.delete(idOf(blocks.directory({ text })))
  const root = blocks.node({ type: 'directory', mode: 0o700 }, [
    ['outside', text],
    ['site', site],
  ])
  const { gateway } = await gatewayOver(blocks, root, {}, '/site')
  for (const path of ['/file', '/dir/up', '/dir/top/file', `/${encodeURIComponent('<b>"x"&#?')}`])
    expect((await gateway.ask(path)).text).toBe('text')
  for (const path of [
    'out',
    'absolute',
    'loop',
    'indirect',
    'closed',
    'closed/file',
    'secret',
    '../outside',
  ])
    expect((await gateway.ask(`/${path}`)).status, path).toBe(404)
  expect((await gateway.ask('/bad/file')).status).toBe(502)
  const listing = await skippingClock()(gateway.ask('/'))
  expect(listing.text).toContain(
    '<a href="./%3Cb%3E%22x%22%26%23%3F">&lt;b&gt;&quot;x&quot;&amp;#?</a>',
  )
  expect(listing.text).toContain('1 entry cannot be fetched now')
  expect(listing.text).not.toMatch(/closed|secret|unsent/)
  expect(listing.headers.etag).toBeUndefined()
  const { etag } = (await gateway.ask('/dir/')).headers
  expect((await gateway.ask('/dir/', { 'if-none-match': etag })).status).toBe(304)
})

test.each([
  [{ http: 'localhost' }, 'http must be a port or host:port'],
  [{ http: 70_000 }, 'http must be a port or host:port'],
  [{ cacheBytes: 10 }, 'cacheBytes must be at least 1MB'],
  [{ allowHosts: ['https://a/'] }, "allowHosts takes a host's name"],
])('%j is refused', async (options, message) => {
  await expect(startGateway(`${new Blocks().raw('')}`, options)).rejects.toThrow(message)
})
