import { createHash } from 'node:crypto'
import { UnixFS } from 'ipfs-unixfs'
import { importer } from 'ipfs-unixfs-importer'
import { CID } from 'multiformats/cid'
import { create } from 'multiformats/hashes/digest'
import { writer } from 'protons-runtime'
import { serveBitswap } from '../../src/content/bitswap/responder.js'

export const idOf = (cid) => Buffer.from(cid.multihash.bytes).toString('hex')

/** Blocks by id. It builds content node by node, and checks nothing, so the content may be hostile. */
export class Blocks extends Map {
  put(codec, bytes) {
    const cid = CID.createV1(codec, create(0x12, createHash('sha256').update(bytes).digest()))
    this.set(idOf(cid), bytes)
    return cid
  }

  raw(data) {
    return this.put(0x55, Buffer.from(data))
  }

  /** `links` are `[name, cid, totalBytes?]`, in any order. */
  node(options, links = []) {
    const output = writer()
    for (const [name, cid, totalBytes = this.get(idOf(cid))?.length ?? 0] of links) {
      output.uint32(0x12).fork().uint32(0x0a).bytes(cid.bytes).uint32(0x12).bytes(Buffer.from(name))
      output.uint32(0x18).uint64Number(totalBytes).ldelim()
    }
    return this.put(0x70, output.uint32(0x0a).bytes(new UnixFS(options).marshal()).finish())
  }

  directory(links) {
    return this.node({ type: 'directory' }, Array.isArray(links) ? links : Object.entries(links))
  }

  symlink(target) {
    return this.node({ type: 'symlink', data: Buffer.from(target) })
  }

  /** `parts` are `[cid, size]`. */
  file(parts) {
    const blockSizes = parts.map(([, size]) => BigInt(size))
    return this.node(
      { type: 'file', blockSizes },
      parts.map(([cid]) => ['', cid]),
    )
  }

  /** The root of a folder, as ipfs-unixfs-importer lays it out. */
  async import(files, options = {}) {
    const source = Object.entries(files).map(([path, data]) => ({
      path,
      content: Buffer.from(data),
    }))
    const store = { put: async (cid, bytes) => void this.set(idOf(cid), bytes) }
    const cids = []
    for await (const { cid } of importer(source, store, { wrapWithDirectory: true, ...options }))
      cids.push(cid)
    return cids.at(-1)
  }
}

/**
 * Serves `blocks` on a testnet, and announces `roots`. Set `holder.read` to change its answers.
 * `holder.served` lists the ids that it has sent.
 */
export async function startHolder(testnet, blocks, roots = [], options = {}) {
  const node = await testnet.createNode(options)
  const holder = {
    node,
    address: `${node.getMultiaddrs()[0]}`,
    served: [],
    read: async (id) => blocks.get(id),
  }
  await serveBitswap(node, {
    has: (id) => blocks.has(id),
    async read(id) {
      const block = await holder.read(id)
      if (block) holder.served.push(id)
      return block
    },
  })
  for (const root of roots) await node.contentRouting.provide(root)
  return holder
}
