import type { PeerId, PrivateKey } from '@libp2p/interface'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { createIPNSRecord, marshalIPNSRecord, unmarshalIPNSRecord } from 'ipns'
import { ipnsValidator } from 'ipns/validator'
import type { CID } from 'multiformats/cid'
import { concat, fromString } from 'uint8arrays'
import { nameOf, parseTarget } from './target.js'

/** The IPNS specification's limit. */
export const MAX_RECORD_BYTES = 10 << 10
const TTL_MS = 60_000
const NS_PER_MS = 1_000_000n

/** An IPNS record whose signature and expiry have been checked. */
export interface SignedRecord {
  value: string
  sequence: bigint
  expiresAtMs: number
  /** How long a reader may go without asking again. */
  ttlMs: number
  bytes: Uint8Array
}

/** One that points to content. */
export interface NameRecord extends SignedRecord {
  name: PeerId
  root: CID
  /** Leads from `root` to what the name stands for. Empty for a share. */
  path: string[]
}

/** Where the DHT keeps a name's record. */
export function routingKey(name: PeerId): Uint8Array {
  return concat([fromString('/ipns/'), name.toMultihash().bytes])
}

/** @throws If the record is malformed, too large, expired, or not signed by the name in `key`. */
export async function verifyRecord(key: Uint8Array, bytes: Uint8Array): Promise<SignedRecord> {
  await ipnsValidator(key, bytes)
  const { value, sequence, validity, ttl } = unmarshalIPNSRecord(bytes)
  const expiresAtMs = Date.parse(validity)
  // The library passes on whatever was signed, of any type.
  if (typeof sequence !== 'bigint' || sequence < 0n || Number.isNaN(expiresAtMs)) {
    throw new Error('The record has no valid sequence number or expiry')
  }
  const ttlMs = typeof ttl === 'bigint' ? Number(ttl / NS_PER_MS) : TTL_MS
  return { value, sequence, expiresAtMs, ttlMs, bytes }
}

/** @throws As `verifyRecord` and `toNameRecord`. */
export async function readNameRecord(name: PeerId, bytes: Uint8Array): Promise<NameRecord> {
  return toNameRecord(name, await verifyRecord(routingKey(name), bytes))
}

/** @throws Unless the record points to an `/ipfs/` path. */
export function toNameRecord(name: PeerId, record: SignedRecord): NameRecord {
  let cause: unknown
  try {
    const target = parseTarget(record.value)
    if (target.kind === 'cid') return { ...record, name, root: target.cid, path: target.path }
  } catch (error) {
    cause = error
  }
  const value = record.value.slice(0, 200)
  throw new Error(`/ipns/${nameOf(name)} points to "${value}", and not to a CID`, { cause })
}

export async function signNameRecord(
  key: PrivateKey,
  { root, sequence, lifetimeMs }: { root: string; sequence: number; lifetimeMs: number },
): Promise<NameRecord> {
  const options = { ttlNs: BigInt(TTL_MS) * NS_PER_MS, v1Compatible: true }
  const record = await createIPNSRecord(key, `/ipfs/${root}`, sequence, lifetimeMs, options)
  return readNameRecord(peerIdFromPrivateKey(key), marshalIPNSRecord(record))
}

/** The order that every IPNS peer uses: by sequence number, and then by expiry. */
export function isNewer(record: SignedRecord, than: SignedRecord | undefined): boolean {
  if (than === undefined) return true
  if (record.sequence !== than.sequence) return record.sequence > than.sequence
  return record.expiresAtMs > than.expiresAtMs
}

export function newestOf(records: Iterable<SignedRecord | undefined>): SignedRecord | undefined {
  let newest: SignedRecord | undefined
  for (const record of records) if (record && isNewer(record, newest)) newest = record
  return newest
}
