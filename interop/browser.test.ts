import { once } from 'node:events'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { gzipSync } from 'node:zlib'
import { build } from 'esbuild'
import { expect, onTestFinished, test } from 'vitest'
import { launchChromium } from './support/chromium.js'
import { ENTRY_POINTS, ROOT } from './support/project.js'

async function bundle(contents) {
  const { outputFiles, metafile } = await build({
    stdin: { contents, resolveDir: join(ROOT, 'interop') },
    alias: Object.fromEntries(ENTRY_POINTS.map(({ name, file }) => [name, file])),
    bundle: true,
    minify: true,
    platform: 'browser',
    globalName: 'library',
    metafile: true,
    write: false,
  })
  return { code: outputFiles[0].text, inputs: Object.keys(metafile.inputs) }
}

/** A page on loopback that has the bundle as `library`. */
async function openPage(contents) {
  const { code } = await bundle(contents)
  const server = createServer(({ url }, response) => {
    response.setHeader('content-type', url === '/' ? 'text/html' : 'text/javascript')
    response.end(url === '/' ? '<script src="bundle.js"></script>' : code)
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const browser = await launchChromium()
  onTestFinished(() => browser.close().then(() => server.close()))
  const page = await browser.newPage()
  await page.goto(`http://127.0.0.1:${server.address().port}/`)
  return page
}

const EVERYTHING = "export * from 'softstate'"
const INBOX_ON_INDEXEDDB = `
  export { Inbox } from 'softstate'
  export { datastoreStore } from 'softstate/datastore'
  export { IDBDatastore } from 'datastore-idb'`

test('the root export bundles with no dependency, and what is unused falls away', async () => {
  const bundles = {
    'the root export': await bundle(EVERYTHING),
    'Deduplicator alone': await bundle("export { Deduplicator } from 'softstate'"),
    'Inbox, its store and datastore-idb': await bundle(INBOX_ON_INDEXEDDB),
  }
  for (const [name, { code }] of Object.entries(bundles)) {
    console.log(`${name}: ${code.length} bytes minified, ${gzipSync(code).length} gzipped`)
  }
  const { inputs } = bundles['the root export']
  expect(inputs.filter((input) => input.includes('node_modules'))).toEqual([])
  expect(bundles['the root export'].code).toContain('drainCycle')
  expect(bundles['Deduplicator alone'].code).not.toContain('drainCycle')
})

test('both halves run in Chromium', async () => {
  const page = await openPage(EVERYTHING)
  const result = await page.evaluate(async () => {
    const { Deduplicator, Republisher } = globalThis.library
    const marks = ['exact', 'bloom'].map((mode) => {
      const seen = new Deduplicator({ mode })
      return ['a', Uint8Array.of(1), 'a', Uint8Array.of(1)].map((id) => seen.markSeen(id))
    })
    const sent = []
    const republisher = new Republisher({
      holdings: { cached: () => [], origin: () => [], coverage: () => Uint8Array.of(1) },
      network: {
        receivers: async () => ['peer'],
        send: async (_peer, records) => records.map(({ hash }) => sent.push([...hash]) > 0),
      },
    })
    republisher.start()
    await republisher.announce(Uint8Array.of(1, 2, 3))
    await republisher.stop()
    return { marks, sent }
  })
  expect(result).toEqual({ marks: Array(2).fill([true, true, false, false]), sent: [[1, 2, 3]] })
})

test('an Inbox on IndexedDB remembers across a reload', async () => {
  const page = await openPage(INBOX_ON_INDEXEDDB)
  const receive = (...ids) =>
    page.evaluate(async (ids) => {
      const { Inbox, datastoreStore, IDBDatastore } = globalThis.library
      const datastore = new IDBDatastore('seen')
      await datastore.open()
      // It is never closed, since a page gets no time for that.
      const inbox = await Inbox.open({ store: datastoreStore(datastore, { namespace: 'chat' }) })
      const outcomes = []
      for (const id of ids) outcomes.push(await inbox.receive(id, () => {}))
      return outcomes
    }, ids)

  expect(await receive('m1', 'm1', 'm2')).toEqual(['handled', 'duplicate', 'handled'])
  await page.reload()
  expect(await receive('m1', 'm2', 'm3')).toEqual(['duplicate', 'duplicate', 'handled'])
  await page.reload()
  expect(await receive('m3')).toEqual(['duplicate'])
})
