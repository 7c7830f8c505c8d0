import { UnixFS } from 'ipfs-unixfs'
import * as raw from 'multiformats/codecs/raw'
import { type Block, type BlockId, encodeNode, type Link } from './block.js'

// Both figures are those of the profile unixfs-v1-2025.
export const CHUNK_BYTES = 1024 * 1024
const LINKS_PER_NODE = 1024

interface Layout {
  readonly link: Link
  readonly blocks: readonly Block[]
}

/** An empty file is one empty chunk. */
export function chunkCount(fileBytes: number): number {
  return Math.max(1, Math.ceil(fileBytes / CHUNK_BYTES))
}

/**
 * Builds a file's balanced tree from the ids of its chunks, without reading it. A `mode` goes in the
 * top node, which a file of one chunk gets for the purpose. So the leaves are the same under any mode.
 */
export function layOutFile(
  path: string,
  fileBytes: number,
  chunks: readonly BlockId[],
  mode?: number,
): Layout {
  if (fileBytes === 0 && mode !== undefined)
    return loneNode(path, new UnixFS({ type: 'file', mode }))
  const leaves = chunks.map((id, index) => {
    const offset = index * CHUNK_BYTES
    return { id, path, offset, length: Math.min(CHUNK_BYTES, fileBytes - offset) }
  })
  const blocks: Block[] = leaves
  let level = leaves.map(({ id, length }) => ({
    link: { id, codec: raw.code, totalBytes: length } as Link,
    contentBytes: BigInt(length),
  }))
  while (level.length > 1 || (mode !== undefined && level[0].link.codec === raw.code)) {
    const parents = []
    const isTop = level.length <= LINKS_PER_NODE
    for (let start = 0; start < level.length; start += LINKS_PER_NODE) {
      const children = level.slice(start, start + LINKS_PER_NODE)
      const blockSizes = children.map(({ contentBytes }) => contentBytes)
      const data = new UnixFS({ type: 'file', blockSizes, mode: isTop ? mode : undefined })
      const links = children.map(({ link }) => ({ name: '', link }))
      const { block, link } = encodeNode(path, data, links)
      blocks.push(block)
      parents.push({ link, contentBytes: data.fileSize() })
    }
    level = parents
  }
  return { link: level[0].link, blocks }
}

/** A symbolic link is shared as the text of its target, as `ipfs add` does. */
export function layOutSymlink(path: string, target: Uint8Array): Layout {
  return loneNode(path, new UnixFS({ type: 'symlink', data: target }))
}

function loneNode(path: string, data: UnixFS): Layout {
  const { block, link } = encodeNode(path, data, [])
  return { link, blocks: [block] }
}
