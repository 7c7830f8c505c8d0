import * as dagPb from '@ipld/dag-pb'
import { CID } from 'multiformats/cid'
import * as raw from 'multiformats/codecs/raw'
import { reader } from 'protons-runtime'
import { describeError } from '../../runtime/errors.js'
import { bytesTag, readFields, varintTag } from '../protobuf.js'
import { idOfMultihash, type Link, type NamedLink } from './block.js'
import { canVerify } from './hashes.js'

// Not @ipld/dag-pb's decoder: it changes names (a byte order mark, bytes that are no UTF-8), and
// does not say where in the block a file's data lies.
//
//   Node   { UnixFS data = 1; repeated Link links = 2 }
//   Link   { bytes cid = 1; string name = 2; uint64 totalBytes = 3 }
//   UnixFS { Type type = 1; bytes data = 2; repeated uint64 sizes = 4; uint64 hash = 5;
//            uint64 fanout = 6; uint32 mode = 7 }

const TYPES = ['file', 'directory', 'file', 'metadata', 'symlink', 'shard'] as const
const LONGEST_CID_BYTES = 1024
const LARGEST_FANOUT = 1024
const NO_BYTES = new Uint8Array()
const utf8 = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true })

/** The content breaks the format or a limit, so no other holder and no retry can help. */
export class BadContentError extends Error {
  override name = 'BadContentError'
}

export function badContent(path: string, problem: string): BadContentError {
  return new BadContentError(`Refusing ${path === '' ? 'the content' : `"${path}"`}: ${problem}`)
}

/** Names the path in an error about content. */
export function at<Result>(path: string, read: () => Result): Result {
  try {
    return read()
  } catch (error) {
    const isBare = error instanceof BadContentError && !error.message.startsWith('Refusing')
    throw isBare ? badContent(path, error.message) : error
  }
}

/** Its bytes are `data`, and then those of each part. */
export interface FileNode {
  type: 'file'
  /** A view into the block. */
  data: Uint8Array
  parts: Array<{ link: Link; size: number }>
  size: number
  mode?: number
}

/** A sharded directory goes on in `shards`. */
export interface DirectoryNode {
  type: 'directory'
  entries: NamedLink[]
  shards: Array<{ slot: number; link: Link }>
  /** Only a shard has one. */
  fanout?: number
  mode?: number
}

export type UnixFsNode = FileNode | DirectoryNode | { type: 'symlink'; target: string }

/** @throws {BadContentError} Unless it is UnixFS, under a hash that can be checked. */
export function linkTo(cid: CID, totalBytes = 0): Link {
  return checked({ id: idOfMultihash(cid.multihash.bytes), codec: cid.code, totalBytes })
}

export function isRaw(link: Link): boolean {
  return link.codec === raw.code
}

/** @throws {BadContentError} */
export function readNode(link: Link, block: Uint8Array): UnixFsNode {
  if (isRaw(link)) return { type: 'file', data: block, parts: [], size: block.length }
  try {
    return readDagPb(block)
  } catch (cause) {
    if (cause instanceof BadContentError) throw cause
    throw new BadContentError(`it is not valid UnixFS (${describeError(cause)})`, { cause })
  }
}

function readDagPb(block: Uint8Array): UnixFsNode {
  const links: NamedLink[] = []
  let body: Uint8Array = NO_BYTES
  readFields(block, {
    [bytesTag(1)]: (input) => (body = input.bytes()),
    [bytesTag(2)]: (input) => links.push(readLink(input.bytes())),
  })
  const { type, data, sizes, fanout, mode } = readBody(body)
  if (type === 'file') {
    if (sizes.length !== links.length) throw new Error('its parts and their sizes do not pair up')
    const parts = links.map(({ link }, at) => ({ link, size: sizes[at] }))
    const size = sizes.reduce((sum, each) => sum + each, data.length)
    if (!Number.isSafeInteger(size)) throw new Error('its size is impossible')
    return { type, data, parts, size, mode }
  }
  if (type === 'directory') return { type, entries: links, shards: [], mode }
  if (type === 'shard') return { ...readShard(links, fanout), mode }
  if (type === 'symlink') return { type, target: text(data) }
  throw new Error('it is no file, folder or link')
}

function readBody(bytes: Uint8Array) {
  const body = {
    type: undefined as (typeof TYPES)[number] | undefined,
    data: NO_BYTES as Uint8Array,
    sizes: [] as number[],
    fanout: 0,
    mode: undefined as number | undefined,
  }
  readFields(bytes, {
    [varintTag(1)]: (input) => (body.type = TYPES[input.uint32()]),
    [bytesTag(2)]: (input) => (body.data = input.bytes()),
    [varintTag(4)]: (input) => body.sizes.push(input.uint64Number()),
    [bytesTag(4)]: (input) => {
      const packed = reader(input.bytes())
      while (packed.pos < packed.len) body.sizes.push(packed.uint64Number())
    },
    [varintTag(6)]: (input) => (body.fanout = input.uint64Number()),
    [varintTag(7)]: (input) => (body.mode = input.uint32() || undefined),
  })
  return body
}

function readLink(bytes: Uint8Array): NamedLink {
  let cid: Uint8Array = NO_BYTES
  let name = ''
  let totalBytes = 0
  readFields(bytes, {
    [bytesTag(1)]: (input) => (cid = input.bytes()),
    [bytesTag(2)]: (input) => (name = text(input.bytes())),
    [varintTag(3)]: (input) => (totalBytes = input.uint64Number()),
  })
  const { codec, size, multihashSize } = CID.inspectBytes(cid)
  if (size !== cid.length || size > LONGEST_CID_BYTES) throw new Error('a link has a bad CID')
  const id = idOfMultihash(cid.subarray(size - multihashSize))
  return { name, link: checked({ id, codec, totalBytes }) }
}

/** Each name starts with its slot in hex. A slot alone leads to a deeper shard. */
function readShard(links: NamedLink[], fanout: number): DirectoryNode {
  const isPowerOfTwo = fanout >= 2 && fanout <= LARGEST_FANOUT && (fanout & (fanout - 1)) === 0
  if (!isPowerOfTwo) throw new Error(`a shard has a fanout of ${fanout}`)
  const width = (fanout - 1).toString(16).length
  const node: DirectoryNode = { type: 'directory', entries: [], shards: [], fanout }
  for (const { name, link } of links) {
    const slot = Number(`0x${name.slice(0, width)}`)
    if (name.length < width || !(slot < fanout)) throw new Error('a link of a shard has no slot')
    if (name.length === width) node.shards.push({ slot, link })
    else node.entries.push({ name: name.slice(width), link })
  }
  return node
}

function checked(link: Link): Link {
  if (!isRaw(link) && link.codec !== dagPb.code)
    throw new BadContentError(`it has a block of codec 0x${link.codec.toString(16)}, not UnixFS`)
  if (!canVerify(link.id))
    throw new BadContentError('it has a block whose hash function is unknown or too weak')
  return link
}

function text(bytes: Uint8Array): string {
  try {
    return utf8.decode(bytes)
  } catch {
    throw new BadContentError(`the name "${Buffer.from(bytes.subarray(0, 255))}" is not UTF-8`)
  }
}
