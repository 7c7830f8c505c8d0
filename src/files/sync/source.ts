import type { PeerId } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import type { CID } from 'multiformats/cid'
import type { NameRecord } from '../../net/names/record.js'
import { nameOf, parseTarget, type Target } from '../../net/names/target.js'
import { chooseNetwork, type NetworkChoice, type NetworkOptions } from '../../net/node/network.js'
import { InvalidOptionsError } from '../../runtime/invalid-options.js'

/** What is to be copied, and where to ask for it. */
export interface Source {
  target: Target
  network: NetworkChoice
  /** The peer whose name it is. */
  owner: PeerId | undefined
  /** The share's address, if that was given. */
  origin: Multiaddr | undefined
  /** The peers that are asked for blocks without a provider record. Public bootstrap peers are not. */
  named: Multiaddr[]
  /** The CID or the name, in one spelling, with the path. */
  id: string
  /** What a file of it is called: the last name of the path, or else the CID or the name. */
  label: string
}

export type Pointer = Pick<NameRecord, 'root' | 'path'>

export interface Version {
  root: CID
  /** Leads from the root to what is copied. */
  path: readonly string[]
  /** What that is called in the folder, if it is no folder or `isNested`. */
  name: string
  isNested?: boolean
}

/** @throws {InvalidOptionsError} */
export function planSource(text: string, options: NetworkOptions): Source {
  if (typeof text !== 'string') throw new TypeError('The target must be a string')
  const target = parseTarget(text)
  const network = chooseNetwork(options, target)
  const origin = target.kind === 'name' ? target.address : undefined
  if (network.kind === 'embedded' && origin === undefined) {
    throw new InvalidOptionsError(
      (name) =>
        `Name a network with ${name('peers')} or ${name('public')}, or give the share's address`,
    )
  }
  const [space, start] =
    target.kind === 'cid' ? ['ipfs', `${target.cid}`] : ['ipns', nameOf(target.name)]
  const id = ['', space, start, ...target.path].join('/')
  const owner = target.kind === 'name' ? target.name : undefined
  const named = [...(origin ? [origin] : []), ...(options.peers?.length ? network.peers : [])]
  return { target, network, owner, origin, named, id, label: target.path.at(-1) ?? start }
}

/** @param pointer A record of the source's name, or the source's own CID. */
export function versionOf({ target, label }: Source, pointer: Pointer | { cid: CID }): Version {
  const { root, path } = 'cid' in pointer ? { root: pointer.cid, path: [] } : pointer
  return { root, path: [...path, ...target.path], name: label }
}
