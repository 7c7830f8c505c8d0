import type { Link } from '../../content/unixfs/block.js'
import { isOwnerOnly } from '../../content/unixfs/modes.js'
import type { DirectoryNode, FileNode, UnixFsNode } from '../../content/unixfs/read-node.js'
import { findPath, type LoadNode } from '../../content/unixfs/reader.js'

const MOST_LINKS_FOLLOWED = 32
const LONGEST_LINK = 4096

export interface Found {
  link: Link
  node: FileNode | DirectoryNode
}

export const isEntryName = (name: string): boolean =>
  name !== '' && name !== '.' && name !== '..' && !name.includes('/')

export const isHidden = (node: UnixFsNode): boolean =>
  node.type !== 'symlink' && isOwnerOnly(node.mode)

/** What is served at `/`: the root, or what `path` leads to without a symbolic link. */
export async function findTop(
  load: LoadNode,
  root: Link,
  path: readonly string[],
): Promise<Found | undefined> {
  let link: Link | undefined = root
  for (let depth = 0; link !== undefined; depth++) {
    const node = await load(link, path.slice(0, depth).join('/'))
    // The top of a whole tree has the mode of the folder that someone happened to publish from.
    const isTopFolder = depth === 0 && node.type === 'directory'
    if (node.type === 'symlink' || (isHidden(node) && !isTopFolder)) break
    if (depth === path.length) return { link, node }
    link = await findPath(load, link, [path[depth]])
  }
  return undefined
}

/** Follows symbolic links that stay below `top`. What is owner-only, or lies in such, is not found. */
export async function findPublic(
  load: LoadNode,
  top: Found,
  names: readonly string[],
): Promise<Found | undefined> {
  const trail = [{ ...top, name: '' }]
  const left = names.toReversed()
  let linksFollowed = 0
  for (let name = left.pop(); name !== undefined; name = left.pop()) {
    const folder = trail[trail.length - 1]
    if (folder.node.type !== 'directory') return undefined
    if (name === '' || name === '.') continue
    if (name === '..') {
      trail.pop()
      if (trail.length === 0) return undefined
      continue
    }
    const link = await findPath(load, folder.link, [name])
    const path = [...trail.slice(1).map((each) => each.name), name].join('/')
    const node = link && (await load(link, path))
    if (link === undefined || node === undefined || isHidden(node)) return undefined
    if (node.type === 'symlink') {
      const { target } = node
      const leadsNowhere = target === '' || target.startsWith('/') || target.length > LONGEST_LINK
      if (leadsNowhere || ++linksFollowed > MOST_LINKS_FOLLOWED) return undefined
      left.push(...target.split('/').reverse())
    } else trail.push({ link, node, name })
  }
  return trail.at(-1)
}
