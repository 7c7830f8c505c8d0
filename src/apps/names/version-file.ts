import { CID } from 'multiformats/cid'
import { VersionedJson } from '../../runtime/versioned-json.js'

/** One state of a shared folder. Numbers rise, and earlier content that returns gets a new one. */
export interface FolderVersion {
  version: number
  /** A CID. */
  root: string
}

interface SavedVersion extends FolderVersion {
  /**
   * Set by a share that started again with the same root: a number drawn as a version is. It is the
   * record's sequence number, and outranks the versions that a restored backup has forgotten.
   */
  renewed?: number
}

/** A share's last version, or a follower's. Reading a damaged one as absent could let a version go back. */
export const VERSION_FILE = new VersionedJson<SavedVersion>({
  version: 1,
  versionField: 'format',
  parse({ version, root, renewed }) {
    // A name that Kubo publishes starts at 0.
    if (!isAbove(version, -1) || typeof root !== 'string') return undefined
    // The root becomes a command's argument, so it is spelled anew from its bytes.
    const saved = { version, root: CID.decode(CID.parse(root).bytes).toString() }
    return isAbove(renewed, version) ? { ...saved, renewed } : saved
  },
})

function isAbove(value: unknown, floor: number): value is number {
  return Number.isSafeInteger(value) && (value as number) > floor
}
