import { createHash } from 'node:crypto'
import { CID } from 'multiformats/cid'
import { create } from 'multiformats/hashes/digest'

/** The raw CID of a text. */
export const cidOf = (text) =>
  CID.createV1(0x55, create(0x12, createHash('sha256').update(String(text)).digest()))

export const cidsOf = (label, count) =>
  Array.from({ length: count }, (_, index) => cidOf(`${label} ${index}`))

/** Whether a lookup from `seeker` names `provider`. It stops as soon as it does. */
export async function finds(seeker, cid, provider) {
  for await (const event of seeker.services.dht.findProviders(cid)) {
    if (event.name !== 'PROVIDER') continue
    if (event.providers.some(({ id }) => id.equals(provider.peerId))) return true
  }
  return false
}
