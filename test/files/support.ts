import * as dagPb from '@ipld/dag-pb'
import { MemoryDatastore } from 'datastore-core/memory'
import { UnixFS } from 'ipfs-unixfs'
import { expect, onTestFinished } from 'vitest'
import { blockIdOf, idOfMultihash } from '../../src/content/unixfs/block.js'
import { Selection } from '../../src/files/scan/selection.js'
import { SharedFolder } from '../../src/files/scan/shared-folder.js'
import { Lifetime } from '../../src/runtime/lifetime.js'
import { writeFiles } from '../support/files.js'
import { temporaryFolder } from '../support/temporary-folder.js'

export const MIB = 1024 * 1024
export const idOf = (content) => blockIdOf(Buffer.from(content))
export const eventually = (read) => expect.poll(read, { timeout: 30_000, interval: 20 })

/** Imports a folder and records what it reports. It follows changes only when told to. */
export async function importFolder(path, options = {}) {
  const {
    store,
    rescanIntervalMs,
    pollIntervalMs,
    settleMs = 100,
    allowEmpty,
    lastRoot,
    ...selection
  } = options
  const dangling = []
  const changes = []
  const skipped = []
  const faults = []
  const unreadable = []
  const busy = []
  const life = new Lifetime({
    onEvent(event) {
      if (event.type === 'dangling-link') dangling.push(event.path)
      if (event.type === 'skipped') skipped.push(`${event.path}: ${event.reason}`)
      if (event.type === 'unreadable') unreadable.push(`${event.path}: ${event.reason}`)
      if (event.type === 'busy') busy.push(event.path)
      if (event.type === 'fault') faults.push(`${event.source}: ${event.reason}`)
    },
  })
  const folder = new SharedFolder({
    selection: new Selection(path, selection),
    store: store ?? new MemoryDatastore(),
    rescanIntervalMs: rescanIntervalMs ?? 3_600_000,
    settleMs,
    allowEmpty,
    // Off unless asked for, so that it hides no fault of the watchers.
    pollIntervalMs: pollIntervalMs ?? 3_600_000,
    onChange: (change) => changes.push(change),
    life,
  })
  const follow = folder.follow.bind(folder)
  Object.assign(folder, { follow: () => life.spawn(follow), stop: life.stop })
  const importing = life.run(() => folder.import(lastRoot))
  onTestFinished(() => importing.then(life.stop, () => {}))
  await importing
  return { folder, changes, skipped, faults, dangling, unreadable, busy }
}

export async function followPath(path, options) {
  const imported = await importFolder(path, options)
  void imported.folder.follow()
  return { path, ...imported }
}

export const followed = (files, options) =>
  followPath(writeFiles(temporaryFolder(), files), options)

/** All that a peer could fetch from the root, by path: text, `-> target`, or null for a folder. */
export async function contentsOf(folder, root = folder.root, peer = 'reader') {
  const contents = {}
  async function visit(cid, path) {
    const bytes = await folder.read(idOfMultihash(cid.multihash.bytes), peer)
    if (!bytes) return 'not served'
    if (cid.code !== dagPb.code) return Buffer.from(bytes).toString()
    const { Data, Links } = dagPb.decode(bytes)
    const { type, data } = UnixFS.unmarshal(Data)
    if (type === 'symlink') return `-> ${Buffer.from(data)}`
    if (type === 'file') return (await Promise.all(Links.map((l) => visit(l.Hash, path)))).join('')
    for (const { Name, Hash } of Links) {
      const name = type === 'directory' ? Name : Name.slice(2)
      if (name === '') await visit(Hash, path)
      else contents[path + name] = await visit(Hash, `${path}${name}/`)
    }
    return null
  }
  if (root) await visit(root, '')
  return contents
}

export async function afterRescans(folder, count) {
  for (let scan = 0; scan < count; scan++) {
    const { progress } = folder
    await eventually(() => folder.progress !== progress && !folder.progress.isScanning).toBe(true)
  }
}
