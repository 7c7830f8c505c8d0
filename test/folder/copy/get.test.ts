import { mkdirSync, readdirSync, rmSync, statSync, symlinkSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fixedSize } from 'ipfs-unixfs-importer/chunker'
import { balanced, trickle } from 'ipfs-unixfs-importer/layout'
import { CID } from 'multiformats/cid'
import { identity } from 'multiformats/hashes/identity'
import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { getContent, shareFolder } from '../../../src/apps/index.js'
import { Staging } from '../../../src/files/sync/staging.js'
import { Blocks, idOf, startHolder } from '../../support/content.js'
import { eventually, forever, startTestnet } from '../../support/dht.js'
import { ODD_NAMES, writeFiles } from '../../support/files.js'
import { noise, snapshot, summaries } from '../../support/snapshot.js'
import { temporaryFolder } from '../../support/temporary-folder.js'
import { hurryStall } from '../../support/time-limits.js'

const SMALL_CHUNKS = {
  chunker: fixedSize({ chunkSize: 1000 }),
  layout: balanced({ maxChildrenPerNode: 5 }),
}
const FILES = {
  'a.txt': 'hello',
  'copy of a.txt': 'hello',
  empty: '',
  'deep/er/large.bin': noise(60_000),
  'deep/zeros.bin': Buffer.alloc(20_000),
}

async function setUp() {
  const testnet = await startTestnet(1)
  const blocks = new Blocks()
  const dir = join(temporaryFolder(), 'out')
  const peers = testnet.addresses.map(String)
  const get = (target, options) => getContent(`${target}`, { dir, peers, ...options })
  return {
    testnet,
    blocks,
    dir,
    peers,
    get,
    hold: (root, held = blocks) => startHolder(testnet, held, [root]),
  }
}

describe('layouts', () => {
  const MANY = Object.fromEntries(Array.from({ length: 300 }, (_, n) => [`many/${n}`, `${n}`]))
  test.each([
    ['raw leaves', SMALL_CHUNKS],
    ['CIDv0', { ...SMALL_CHUNKS, cidVersion: 0, rawLeaves: false }],
    [
      'trickle',
      {
        ...SMALL_CHUNKS,
        layout: trickle({ maxChildrenPerNode: 3 }),
        rawLeaves: false,
        leafType: 'raw',
      },
    ],
    ['shards', { shardSplitThresholdBytes: 1, shardFanoutBits: 4 }],
  ])('%s arrive whole, each block once, and by path', async (_, options) => {
    const { blocks, dir, get, hold } = await setUp()
    const root = await blocks.import({ ...FILES, ...MANY }, options)
    const holder = await hold(root)
    expect(await get(root)).toMatchObject({ root: `${root}`, path: dir, files: 305 })
    expect(snapshot(dir)).toEqual(summaries({ ...FILES, ...MANY }))
    expect(holder.served.length).toBe(new Set(holder.served).size)

    const other = temporaryFolder()
    expect(await get(`${root}/many/123`, { dir: other })).toMatchObject({
      path: join(other, '123'),
    })
    await get(`/ipfs/${root}/deep/er`, { dir: other })
    expect(snapshot(other)).toEqual(
      summaries({ 123: '123', 'large.bin': FILES['deep/er/large.bin'] }),
    )
    await expect(get(`${root}/many/x`)).rejects.toThrow('The content has no "many/x"')

    // All is there, so a second run needs no file's data but what comes with its first block.
    expect((await get(`${root}/deep/er`, { dir: other })).fetchedBytes).toBeLessThan(10_000)
  })

  test('a path through a symbolic link is refused, and the link is named', async () => {
    const { blocks, get, hold } = await setUp()
    const real = blocks.directory({ file: blocks.raw('x') })
    const root = blocks.directory({ real, link: blocks.symlink('real') })
    await hold(root)
    await expect(get(`${root}/link/file`)).rejects.toThrow(
      'Cannot reach "link/file": "link" is a symbolic link',
    )
  })

  test('links, inlined blocks, odd names, modes, and data beside parts', async () => {
    const { blocks, dir, get, hold } = await setUp()
    const inline = (codec, bytes) => CID.createV1(codec, identity.digest(bytes))
    const inlined = (cid) => inline(cid.code, blocks.get(idOf(cid)))
    const names = [...ODD_NAMES, '\ufeffmarked']
    const root = blocks.directory([
      ['link', blocks.symlink('../nowhere')],
      [
        'inline',
        inlined(
          blocks.directory({
            x: inline(0x55, noise(200)),
            y: inlined(blocks.node({ type: 'file', data: Buffer.from('y') })),
          }),
        ),
      ],
      ['nothing', blocks.directory({})],
      ['run', blocks.node({ type: 'file', data: Buffer.from('#!'), mode: 0o4755 })],
      [
        'mixed',
        blocks.node({ type: 'file', data: Buffer.from('ab'), blockSizes: [0n, 2n] }, [
          ['', blocks.raw('')],
          ['', blocks.raw('cd')],
        ]),
      ],
      ...names.map((name) => [name, blocks.raw('odd'), 0]),
    ])
    await hold(root)
    await get(root)
    const expected = {
      ...summaries({ 'inline/x': noise(200), 'inline/y': 'y', run: '#!', mixed: 'abcd' }),
      ...Object.fromEntries(names.map((name) => [name, 'odd'])),
      link: '-> ../nowhere',
      nothing: 'an empty folder',
    }
    expect(snapshot(dir)).toEqual(expected)
    expect(statSync(join(dir, 'run')).mode & 0o7100).toBe(0o100)
    await get(root)
    expect(snapshot(dir)).toEqual(expected)
  })
})

describe('holders', () => {
  test('two with half each are enough', async () => {
    const { blocks, dir, get, hold } = await setUp()
    const root = await blocks.import(FILES, SMALL_CHUNKS)
    for (const half of [0, 1])
      await hold(root, new Map([...blocks].filter((_, n) => n % 2 === half)))
    await get(root)
    expect(snapshot(dir)).toEqual(summaries(FILES))
  })

  test('one that has only a part is found by that part', async () => {
    const { blocks, dir, get, hold } = await setUp()
    const elsewhere = new Blocks()
    const leaf = elsewhere.raw('far')
    const root = blocks.directory({ leaf })
    await Promise.all([hold(root), hold(leaf, elsewhere)])
    await get(root)
    expect(snapshot(dir)).toEqual({ leaf: 'far' })
  })

  test.each([
    ['lies', async () => Buffer.from('false'), 1],
    ['never answers', forever, 0],
    ['goes away', async (holder) => void holder.node.stop(), 0],
  ])('one that %s is left for another', async (_, answer, dropped) => {
    const { testnet, blocks, dir, get, hold } = await setUp()
    const root = await blocks.import(FILES, SMALL_CHUNKS)
    const bad = await hold(root)
    const good = await startHolder(testnet, blocks)
    bad.read = () => {
      void good.node.contentRouting.provide(root).catch(() => {})
      return answer(bad)
    }
    const events = []
    await get(root, { onEvent: (event) => events.push(event) })
    expect(snapshot(dir)).toEqual(summaries(FILES))
    expect(events.filter(({ type }) => type === 'holder-dropped')).toHaveLength(dropped)
  })

  test('a missing block names its file, the rest is put in place, and a second run fetches only it', async () => {
    const { testnet, blocks, dir, get, hold } = await setUp()
    const root = await blocks.import(FILES, SMALL_CHUNKS)
    const lost = idOf(new Blocks().raw(FILES['deep/er/large.bin'].subarray(7000, 8000)))
    const holder = await hold(root)
    holder.read = async (id) => (id === lost ? undefined : blocks.get(id))
    const isLast = ({ bytes, writtenBytes }) => bytes - writtenBytes === 1000
    const stopHurrying = hurryStall('deep/er/large.bin', isLast)
    await expect(get(root).finally(stopHurrying)).rejects.toMatchObject({
      name: 'MissingBlocksError',
      message: expect.stringContaining('Missing: "deep/er/large.bin" (block bafk'),
    })
    const { 'deep/er/large.bin': _, ...others } = FILES
    expect(snapshot(dir, { own: false })).toEqual({
      ...summaries(others),
      'deep/er': 'an empty folder',
    })

    holder.read = async (id) => blocks.get(id)
    holder.served.length = 0
    await get(root)
    expect(holder.served).toEqual([lost])
    expect(snapshot(dir)).toEqual(summaries(FILES))
    const providers = await testnet.servers[0].services.dht.providers.getProviders(root)
    expect(providers.map(String)).toEqual([`${holder.node.peerId}`])
  })

  test("a missing block that a user's file would be compared with does not outlast the timeout", async () => {
    const { blocks, dir, get, hold } = await setUp()
    const lost = new Blocks().file([[blocks.raw('ab'), 2]])
    const early = blocks.raw('early')
    const root = blocks.directory({ early, late: blocks.file([[lost, 2]]) })
    const holder = await hold(root)
    holder.read = async (id) => {
      if (id === idOf(early)) writeFiles(dir, { late: 'my' })
      return blocks.get(id)
    }
    hurryStall('late', () => holder.served.includes(idOf(early)))
    await expect(get(root)).rejects.toThrow('Missing: "late"')
    expect(snapshot(dir, { own: false })).toEqual({ late: 'my' })
  })

  test('with no provider, nothing is left behind', async () => {
    const { blocks, dir, get } = await setUp()
    await expect(get(blocks.raw('x'), { timeoutMs: 300 })).rejects.toThrow('No provider')
    expect(readdirSync(join(dir, '..'))).toEqual([])
  })
})

describe("the user's files", () => {
  test('stay beside the content, and one that is in the way is refused before any data is fetched', async () => {
    const { blocks, dir, get, hold } = await setUp()
    const root = await blocks.import(FILES, SMALL_CHUNKS)
    const holder = await hold(root)
    const mine = { 'deep/mine': 'mine', 'a.txt': 'HELLO' }
    writeFiles(dir, mine)
    await expect(get(root)).rejects.toThrow('a.txt exists and is different')
    expect(snapshot(dir)).toEqual(mine)
    expect(holder.served.length).toBeLessThan(10)
    writeFiles(dir, { 'a.txt': 'hello' })
    await get(root)
    expect(snapshot(dir)).toEqual(summaries({ ...FILES, 'deep/mine': 'mine' }))
  })

  test.each([
    ['a file', (dir) => writeFiles(dir, { 'sub/file': 'mine' }), { 'sub/file': 'mine' }],
    ['a link to a folder', (dir) => symlinkSync('..', join(dir, 'sub')), { sub: '-> ..' }],
  ])(
    '%s that appears during the download is not written over, or through',
    async (_, intrude, left) => {
      const { blocks, dir, get, hold } = await setUp()
      const leaf = blocks.raw('theirs')
      const root = blocks.directory({ sub: blocks.directory({ file: leaf }) })
      const holder = await hold(root)
      holder.read = async (id) => {
        if (id === idOf(leaf)) intrude(dir)
        return blocks.get(id)
      }
      await expect(get(root)).rejects.toThrow('exists and is different')
      expect(snapshot(dir, { own: false })).toEqual(left)
      expect(readdirSync(join(dir, '..'))).toEqual(['out'])
    },
  )
})

test('hostile content is refused, and leaves nothing', async () => {
  const { testnet, blocks, dir, get } = await setUp()
  const x = blocks.raw('x')
  const repeat = (times, wrap, start) => Array.from({ length: times }).reduce(wrap, start)
  const named = (name) => blocks.directory([['sub', blocks.directory([[name, x]])]])
  const shard = (links) => blocks.node({ type: 'hamt-sharded-directory', fanout: 256n }, links)
  const huge = 2 ** 50
  const cases = [
    [named('..'), 'is not that of a file'],
    [named(''), 'is not that of a file'],
    [named('../../escaped'), 'has a separator'],
    [named('a\0b'), 'has a separator'],
    [named('x'.repeat(256)), 'over 255 bytes'],
    [named(Buffer.of(0xff)), 'is not UTF-8'],
    [named('.softstate-get-0'), "softstate's own"],
    [shard([['00..', x]]), 'is not that of a file'],
    [
      shard([
        ['00a', x],
        ['01a', x],
      ]),
      'twice',
    ],
    [shard([['00', x]]), 'is no shard'],
    [
      blocks.directory([
        ['a', blocks.symlink('..')],
        ['a', blocks.directory({ escaped: x })],
      ]),
      'twice',
    ],
    [blocks.directory({ a: blocks.symlink('') }), 'no symbolic link can have'],
    [
      repeat(101, (cid) => blocks.directory({ d: cid }), blocks.directory({})),
      'more than 100 deep',
    ],
    [repeat(20, (cid) => blocks.directory({ ['d'.repeat(250)]: cid }), x), 'too long'],
    [repeat(40, (cid) => blocks.directory({ a: cid, b: cid }), x), 'more than 1,000,000'],
    [blocks.directory({ a: blocks.file([[x, huge]]) }), 'has room for'],
    [blocks.directory({ a: blocks.file([[x, 2]]) }), 'has 1 bytes, not the 2 stated'],
    [blocks.directory({ a: blocks.file([[blocks.directory({}), 2]]) }), 'is no file'],
    [blocks.directory({ a: blocks.put(0x71, Buffer.of(0xa0)) }), 'codec 0x71'],
    [blocks.put(0x70, Buffer.from('not protobuf')), 'not valid UnixFS'],
  ]
  const { address } = await startHolder(testnet, blocks)
  for (const [root, message] of cases) {
    await expect(get(root, { peers: [address] }), message).rejects.toThrow(message)
    expect(readdirSync(join(dir, '..')), message).toEqual([])
  }
})

test('names that this disk takes for the same are refused', async () => {
  const { blocks, dir, get, hold } = await setUp()
  const spy = vi.spyOn(Staging.prototype, 'folding').mockReturnValue((name) => name.toLowerCase())
  onTestFinished(() => spy.mockRestore())
  const { address } = await hold(blocks.raw('x'))
  for (const [link, folder] of [
    ['name', 'Name'],
    ['NAME', 'name'],
    ['NAME', 'Name'],
  ]) {
    const root = blocks.directory([
      [link, blocks.symlink('..')],
      [folder, blocks.directory({ escaped: blocks.raw('x') })],
    ])
    await expect(get(root, { peers: [address] })).rejects.toThrow('for the same')
    expect(readdirSync(join(dir, '..'))).toEqual([])
  }
})

describe('a name', () => {
  async function share(files, peers) {
    const folder = writeFiles(temporaryFolder(), files)
    const events = []
    const options = {
      peers,
      stateDir: temporaryFolder(),
      settleMs: 50,
      onEvent: (event) => events.push(event.type),
    }
    const running = await shareFolder(folder, options)
    onTestFinished(() => running.stop())
    await eventually(() => events).toContain('named')
    return { folder, running }
  }

  test("is fetched through the DHT, and by the share's address with no network", async () => {
    const { dir, get, peers } = await setUp()
    const { running } = await share(FILES, peers)
    const { name, addresses } = running.status()
    await get(`/ipns/${name}`)
    expect(snapshot(dir)).toEqual(summaries(FILES))
    rmSync(dir, { recursive: true })
    await get(`${addresses[0]}/a.txt`, { peers: undefined })
    expect(snapshot(dir)).toEqual({ 'a.txt': 'hello' })
  })

  test('moves on to the version that replaces the one being fetched', async () => {
    const { dir, get, peers } = await setUp()
    const { folder, running } = await share({ ...FILES, edited: 'old' }, peers)
    const roots = []
    const onEvent = ({ type, root }) => {
      if (type !== 'fetching' || roots.push(root) > 1) return
      writeFileSync(join(folder, 'edited'), 'newer')
      mkdirSync(join(folder, 'added'))
    }
    const result = await get(running.status().name, { onEvent })
    expect(roots.length).toBeGreaterThan(1)
    expect(result.root).toBe(running.status().folder.root)
    expect(snapshot(dir)).toEqual(snapshot(folder))
  })
})
