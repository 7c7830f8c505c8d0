import type { PeerId } from '@libp2p/interface'
import { peerIdFromCID, peerIdFromString } from '@libp2p/peer-id'
import type { Multiaddr } from '@multiformats/multiaddr'
import { base36 } from 'multiformats/bases/base36'
import { CID } from 'multiformats/cid'
import { InvalidOptionsError } from '../../runtime/invalid-options.js'
import { parseHolderAddress, peerIdOf } from '../addresses.js'

const LIBP2P_KEY_CODEC = 0x72
/** Decoding base58 takes quadratic time, and no real CID is this long. */
const MAX_ID_LENGTH = 256
const MAX_TARGET_LENGTH = 8_192
const ADDRESS_START = /^\/(ip[46]|dns[46]?|dnsaddr)\//
const ADDRESS_AND_PATH = /^(.*?\/p2p\/[^/]+(?:\/p2p-circuit\/p2p\/[^/]+)?)(\/.*)?$/s
const SUBDOMAIN_GATEWAY = /^([a-z\d-]+)\.(ip[fn]s)\./

interface CidTarget {
  kind: 'cid'
  cid: CID
  path: string[]
}

export interface NameTarget {
  kind: 'name'
  /** The peer id whose key signs the name's records. */
  name: PeerId
  /** Where that peer can be asked, if the user gave an address. */
  address?: Multiaddr
  /** Of the owner's group, if that address had it. */
  secret?: string
  path: string[]
}

export type Named = Pick<NameTarget, 'name' | 'address'>

/** What a user asked for. `path` holds the names that lead from its root to a file or folder. */
export type Target = CidTarget | NameTarget

/** The spelling that Kubo prints, and that fits in a host name. */
export function nameOf(peerId: PeerId): string {
  return peerId.toCID().toString(base36)
}

/**
 * Reads a CID, a name or a share's address, each with an optional path. The first two may be bare,
 * under `/ipfs/` or `/ipns/`, or in a URL. Nothing is fetched from a gateway.
 *
 * @throws {InvalidOptionsError}
 */
export function parseTarget(typed: string): Target {
  const text = typed.trim()
  if (text.length > MAX_TARGET_LENGTH) refuse(`${text.slice(0, 40)}…`, 'is too long')
  if (ADDRESS_START.test(text)) {
    const [, start = text, rest = ''] = text.match(ADDRESS_AND_PATH) ?? []
    const owner = parseHolderAddress(start)
    const path = checkedPath(rest.split('/'), text)
    return { kind: 'name', name: peerIdFromString(peerIdOf(owner.address)), ...owner, path }
  }
  const parts = (/^(https?|ip[fn]s):\/\//i.test(text) ? partsOfUrl(text) : text.split('/')).filter(
    (part) => part !== '',
  )
  const space = parts[0] === 'ipfs' || parts[0] === 'ipns' ? parts.shift() : undefined
  const [id = '', ...rest] = parts
  const path = checkedPath(rest, text)
  const cid = parsed(id, CID.parse)
  if (cid !== undefined && cid.code !== LIBP2P_KEY_CODEC && space !== 'ipns') {
    return { kind: 'cid', cid, path }
  }
  const name = parsed(id, () => (cid?.version === 1 ? peerIdFromCID(cid) : peerIdFromString(id)))
  if (name !== undefined && name.type !== 'url') {
    if (space !== 'ipfs') return { kind: 'name', name, path }
    refuse(text, `holds a name, and no CID. Give /ipns/${id}`)
  }
  if (space === 'ipns' && /[.-]/.test(id)) {
    refuse(text, `is a DNSLink name, which is not looked up. Give the TXT record of _dnslink.${id}`)
  }
  refuse(
    text,
    'is not a CID, a name or an address. A CID starts with bafy, bafk or Qm, a name with k51 or 12D3, and an address with /ip4/',
  )
}

function partsOfUrl(text: string): string[] {
  // Not `new URL`: it lowers the case of a host, which a CID may be, and resolves `..` in silence.
  const [start, , host, ...rest] = text.replace(/[?#].*/s, '').split('/')
  const scheme = start.slice(0, -1).toLowerCase()
  const path = rest.map((part) => {
    try {
      return decodeURIComponent(part)
    } catch {
      return refuse(text, 'has a % that starts no escape. Write it as %25')
    }
  })
  if (!scheme.startsWith('http')) return [scheme, host, ...path]
  const [, id, space] = host.toLowerCase().match(SUBDOMAIN_GATEWAY) ?? []
  const isPathGateway = path[0] === 'ipfs' || path[0] === 'ipns'
  // In `gateway.ipfs.io/ipfs/<cid>`, the first label is no CID.
  if (id !== undefined && (!isPathGateway || parsed(id, CID.parse))) return [space, id, ...path]
  return isPathGateway ? path : refuse(text, 'is no gateway URL: it has no /ipfs/ or /ipns/ in it')
}

function checkedPath(parts: string[], text: string): string[] {
  if (parts.includes('..')) refuse(text, 'has ".." in its path')
  if (parts.some((part) => /[/\0]/.test(part))) refuse(text, 'has a name that no file can have')
  return parts.filter((part) => part !== '' && part !== '.')
}

function parsed<Value>(id: string, parse: (id: string) => Value): Value | undefined {
  try {
    return id.length > MAX_ID_LENGTH ? undefined : parse(id)
  } catch {
    return undefined
  }
}

function refuse(text: string, problem: string): never {
  throw new InvalidOptionsError(`"${text}" ${problem}.`)
}
