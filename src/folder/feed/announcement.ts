import { CID } from 'multiformats/cid'

const MAX_ANNOUNCEMENT_BYTES = 512

/** One version of a shared folder. */
export interface Announcement {
  version: number
  root: string
}

export function encodeAnnouncement({ version, root }: Announcement): Uint8Array {
  return new TextEncoder().encode(JSON.stringify({ version, root }))
}

/** Undefined for anything but an announcement. Unknown fields are left for later releases to use. */
export function decodeAnnouncement(bytes: Uint8Array): Announcement | undefined {
  if (bytes.length > MAX_ANNOUNCEMENT_BYTES) return undefined
  try {
    return toAnnouncement(JSON.parse(new TextDecoder().decode(bytes)))
  } catch {
    return undefined
  }
}

/** @throws if the fields are not those of an announcement. */
export function toAnnouncement({ version, root }: Record<string, unknown>): Announcement {
  if (typeof version !== 'number' || !Number.isSafeInteger(version) || version < 1) {
    throw new TypeError('the version is not a positive whole number')
  }
  if (typeof root !== 'string') throw new TypeError('the root is not a CID')
  // The root becomes a command's argument, so it is spelled anew from its bytes.
  return { version, root: CID.decode(CID.parse(root).bytes).toString() }
}
