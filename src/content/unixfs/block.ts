import { hash } from 'node:crypto'
import * as dagPb from '@ipld/dag-pb'
import type { UnixFS } from 'ipfs-unixfs'
import { CID } from 'multiformats/cid'
import { code as RAW } from 'multiformats/codecs/raw'
import * as Digest from 'multiformats/hashes/digest'

const SHA2_256_PREFIX = '1220'

/** A SHA-256 multihash in hex. A string can key a `Map`, and pins no buffer. */
export type BlockId = string

/** A piece of a file. Its bytes stay on disk. */
export interface FileBlock {
  readonly id: BlockId
  /** Relative to the shared folder, with `/` between names. */
  readonly path: string
  readonly offset: number
  readonly length: number
}

/** A directory, a symbolic link or a list of a file's pieces, held in memory. */
export interface NodeBlock {
  readonly id: BlockId
  readonly path: string
  readonly bytes: Uint8Array
}

export type Block = FileBlock | NodeBlock

export interface BlockChange {
  added: readonly BlockId[]
  evicted: readonly BlockId[]
}

/** What a parent needs to point at a block. */
export interface Link {
  readonly id: BlockId
  readonly codec: number
  /** Of the block and of every block below it. */
  readonly totalBytes: number
}

/** Stands for a busy file: a SHA-256 of zeros, which no bytes are known to have. */
export const NO_CONTENT: Link = { id: SHA2_256_PREFIX + '00'.repeat(32), codec: RAW, totalBytes: 1 }

export interface NamedLink {
  readonly name: string
  readonly link: Link
}

export function blockIdOf(bytes: Uint8Array): BlockId {
  return SHA2_256_PREFIX + hash('sha256', bytes)
}

export function idOfDigest(digest: Uint8Array): BlockId {
  return idOfMultihash(Buffer.concat([Buffer.from(SHA2_256_PREFIX, 'hex'), digest]))
}

export function idOfMultihash(multihash: Uint8Array): BlockId {
  return Buffer.from(multihash.buffer, multihash.byteOffset, multihash.length).toString('hex')
}

export function multihashOfId(id: BlockId): Uint8Array {
  return Buffer.from(id, 'hex')
}

export function cidOf({ id, codec }: Link): CID {
  return CID.createV1(codec, Digest.decode(multihashOfId(id)))
}

/** Encodes one DAG-PB node. Its links must be in the order of their names' bytes. */
export function encodeNode(
  path: string,
  data: UnixFS,
  links: readonly NamedLink[],
): { block: NodeBlock; link: Link } {
  const bytes = dagPb.encode({
    Data: data.marshal(),
    Links: links.map(({ name, link }) => ({
      Name: name,
      Hash: cidOf(link),
      Tsize: link.totalBytes,
    })),
  })
  const id = blockIdOf(bytes)
  const totalBytes = links.reduce((sum, { link }) => sum + link.totalBytes, bytes.length)
  return { block: { id, path, bytes }, link: { id, codec: dagPb.code, totalBytes } }
}
