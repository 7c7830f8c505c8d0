import { CID } from 'multiformats/cid'

const MAX_ANNOUNCEMENT_BYTES = 512

/** One version of a shared folder. */
export interface Announcement {
  version: number
  root: string
  /**
   * Set by a share that started again with the same root: the root was still current at this time,
   * on the scale of versions. It outranks the versions that a restored backup has forgotten.
   */
  renewed?: number
}

export function encodeAnnouncement({ version, root, renewed }: Announcement): Uint8Array {
  return new TextEncoder().encode(JSON.stringify({ version, root, renewed }))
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
export function toAnnouncement(
  { version, root, renewed }: Record<string, unknown>,
  lowestVersion = 1,
): Announcement {
  if (typeof version !== 'number' || !Number.isSafeInteger(version) || version < lowestVersion) {
    throw new TypeError('the version is not a positive whole number')
  }
  if (typeof root !== 'string') throw new TypeError('the root is not a CID')
  // The root becomes a command's argument, so it is spelled anew from its bytes.
  const announcement = { version, root: CID.decode(CID.parse(root).bytes).toString() }
  const isRenewed = Number.isSafeInteger(renewed) && (renewed as number) > version
  return isRenewed ? { ...announcement, renewed: renewed as number } : announcement
}

/** What an announcement amounts to for a follower whose highest version is `latest`. */
export function inViewOf(
  latest: Announcement | undefined,
  { version, root, renewed }: Announcement,
): Announcement {
  if (latest === undefined || renewed === undefined) return { version, root }
  if (version > latest.version || renewed < latest.version) return { version, root }
  return root === latest.root ? latest : { version: renewed, root }
}
