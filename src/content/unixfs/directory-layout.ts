import { setImmediate as nextTurn } from 'node:timers/promises'
import { murmur364 } from '@multiformats/murmur3'
import { UnixFS } from 'ipfs-unixfs'
import { encodeNode, type Link, type NamedLink, type NodeBlock } from './block.js'

// The profile unixfs-v1-2025 splits a directory whose block would be larger than this.
const LARGEST_FLAT_BYTES = 256 * 1024
const FANOUT = 256
/** The least that a link takes besides its name. */
const LINK_OVERHEAD_BYTES = 44
/** One level for each byte of a name's hash. */
const DEEPEST_SHARD = 8

export interface DirectoryEntry extends NamedLink {
  /** Filled in on first use, since a large directory is laid out again at each change. */
  nameHash?: string
}

/** A flat directory's one block, or a shard of a large directory's hash trie (HAMT). */
export interface DirectoryLayout {
  readonly link: Link
  readonly block: NodeBlock
  readonly entries: readonly DirectoryEntry[]
  readonly shards?: ReadonlyMap<number, DirectoryLayout>
}

/**
 * Encodes a directory. Shards of `previous` whose entries are the same objects are kept, so one
 * change in a large directory encodes only the few blocks above it.
 */
export async function layOutDirectory(
  path: string,
  entries: readonly DirectoryEntry[],
  previous?: DirectoryLayout,
  mode?: number,
): Promise<DirectoryLayout> {
  const leastBytes = entries.reduce((sum, { name }) => sum + LINK_OVERHEAD_BYTES + name.length, 0)
  if (leastBytes <= LARGEST_FLAT_BYTES) {
    const flat = encodeNode(path, new UnixFS({ type: 'directory', mode }), sortByNameBytes(entries))
    if (flat.block.bytes.length <= LARGEST_FLAT_BYTES) return { ...flat, entries }
  }
  for (const [index, entry] of entries.entries()) {
    if (entry.nameHash !== undefined) continue
    entry.nameHash = Buffer.from(await murmur364.encode(Buffer.from(entry.name))).toString('latin1')
    if (index % 1024 === 0) await nextTurn()
  }
  return layOutShard(path, entries, 0, previous, mode)
}

/** Without the shards that it shares with `other`, which is another state of the directory. */
export function directoryBlocks(
  layout: DirectoryLayout,
  other?: DirectoryLayout,
  blocks: NodeBlock[] = [],
): NodeBlock[] {
  if (layout === other) return blocks
  blocks.push(layout.block)
  layout.shards?.forEach((shard, slot) => {
    directoryBlocks(shard, other?.shards?.get(slot), blocks)
  })
  return blocks
}

function sortByNameBytes(entries: readonly NamedLink[]): NamedLink[] {
  return entries
    .map((entry) => ({ entry, nameBytes: Buffer.from(entry.name) }))
    .sort((a, b) => Buffer.compare(a.nameBytes, b.nameBytes))
    .map(({ entry }) => entry)
}

async function layOutShard(
  path: string,
  entries: readonly DirectoryEntry[],
  depth: number,
  previous: DirectoryLayout | undefined,
  mode?: number,
): Promise<DirectoryLayout> {
  if (depth === DEEPEST_SHARD) {
    throw new Error(`the names ${entries[0].name} and ${entries[1].name} have the same hash`)
  }
  const slots = new Map<number, DirectoryEntry[]>()
  for (const entry of entries) {
    const slot = (entry.nameHash as string).charCodeAt(depth)
    if (slots.get(slot)?.push(entry) === undefined) slots.set(slot, [entry])
  }

  const links: NamedLink[] = []
  let shards: Map<number, DirectoryLayout> | undefined
  let occupied = 0n
  for (const [slot, members] of [...slots].sort(([a], [b]) => a - b)) {
    const label = slot.toString(16).toUpperCase().padStart(2, '0')
    occupied |= 1n << BigInt(slot)
    if (members.length === 1) {
      links.push({ name: label + members[0].name, link: members[0].link })
      continue
    }
    let shard = previous?.shards?.get(slot)
    if (shard === undefined || !isSameList(shard.entries, members)) {
      shard = await layOutShard(path, members, depth + 1, shard)
      if (depth === 0) await nextTurn()
    }
    shards ??= new Map()
    shards.set(slot, shard)
    links.push({ name: label, link: shard.link })
  }

  const data = new UnixFS({
    type: 'hamt-sharded-directory',
    data: bigEndianBytes(occupied),
    fanout: BigInt(FANOUT),
    hashType: BigInt(murmur364.code),
    mode,
  })
  return { ...encodeNode(path, data, links), entries, shards }
}

function isSameList(a: readonly DirectoryEntry[], b: readonly DirectoryEntry[]): boolean {
  return a.length === b.length && a.every((entry, index) => entry === b[index])
}

function bigEndianBytes(value: bigint): Uint8Array {
  const hex = value.toString(16)
  return Buffer.from(hex.length % 2 === 0 ? hex : `0${hex}`, 'hex')
}
