import type { CID } from 'multiformats/cid'
import { nameOf, parseTarget } from '../net/names/target.js'

/** What a user wants looked up. With neither `cid` nor `name`, `path` starts at the folder. */
export interface Target {
  cid?: CID
  /** An IPNS name, without `/ipns/`. */
  name?: string
  /** With `/` between names, and empty for the thing itself. */
  path: string
}

/**
 * Takes all that `get` takes, or a path in the folder.
 *
 * @throws {InvalidOptionsError}
 */
export function parseLookUp(typed: string): Target {
  try {
    const target = parseTarget(typed)
    const path = target.path.join('/')
    return target.kind === 'cid' ? { cid: target.cid, path } : { name: nameOf(target.name), path }
  } catch (error) {
    const text = typed.trim()
    // A bare word is far more often a mistyped CID than a file.
    if (!/[./]/.test(text) || /^(\w+:\/\/|\/ip[fn]s\/)/.test(text)) throw error
    const names = text.split('/').filter((name) => name !== '' && name !== '.')
    return { path: names.join('/') }
  }
}
