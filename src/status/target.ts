import type { CID } from 'multiformats/cid'
import { parseCid } from '../common/parse-cid.js'

const LONGEST_TEXT = 8_192

/** What a user wants looked up. With neither `cid` nor `name`, `path` starts at the folder. */
export interface Target {
  cid?: CID
  /** An IPNS name, without `/ipns/`. */
  name?: string
  /** With `/` between names, and empty for the thing itself. */
  path: string
}

export const NOT_A_TARGET =
  'That is not a CID, an IPFS path or URL, or a path such as ./index.html.'

/** Takes a CID, `/ipfs/…`, `/ipns/…`, the URL of either kind of gateway, or a path in the folder. */
export function parseTarget(typed: string): Target | undefined {
  if (typed.length > LONGEST_TEXT) return undefined
  const text = typed.trim()
  if (/^(https?|ipfs|ipns):\/\//i.test(text)) return parseUrl(text)
  const [first, ...rest] = text.split('/')
  const cid = parseCid(first)
  if (cid) return { cid, path: pathOf(rest) }
  if (/^\/ip[fn]s\//.test(text)) return parseRooted(rest)
  // A bare word is far more often a mistyped CID than a file.
  return /[./]/.test(text) ? { path: pathOf([first, ...rest]) } : undefined
}

function parseUrl(text: string): Target | undefined {
  try {
    const { protocol, hostname, pathname } = new URL(text)
    const names = pathname.split('/').slice(1).map(decodeURIComponent)
    if (!protocol.startsWith('http'))
      return parseRooted([protocol.slice(0, -1), hostname, ...names])
    const [root, space] = hostname.split('.')
    // The host of a path gateway may look like a subdomain too, as gateway.ipfs.io does.
    return parseRooted([space, root, ...names]) ?? parseRooted(names)
  } catch {
    return undefined
  }
}

function parseRooted([space, root = '', ...names]: string[]): Target | undefined {
  if (space === 'ipns' && root !== '') return { name: root, path: pathOf(names) }
  const cid = space === 'ipfs' ? parseCid(root) : undefined
  return cid && { cid, path: pathOf(names) }
}

function pathOf(names: string[]): string {
  return names.filter((name) => name !== '' && name !== '.').join('/')
}
