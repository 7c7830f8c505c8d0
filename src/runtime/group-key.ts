import { randomBytes } from 'node:crypto'
import { existsSync } from 'node:fs'
import { chmod } from 'node:fs/promises'
import { join } from 'node:path'
import { base32 } from 'multiformats/bases/base32'
import { describeError } from './errors.js'
import { IDENTITY_FILE, OWNER_ONLY } from './identity.js'
import { InvalidOptionsError, requireShapes } from './invalid-options.js'
import { readRecordFile, replaceFile } from './record-file.js'
import { isSecret, SECRET_BYTES, SECRET_PREFIX } from './secret.js'
import { shaped, VersionedJson } from './versioned-json.js'

/** `share` leaves out every file whose name starts so. */
export const GROUP_KEY_FILE = 'softstate-group.key'

const GROUP_KEY = new VersionedJson({
  version: 1,
  parse: shaped({
    secret: isSecret,
    /** False after `open`. The secret stays, so that closing again shuts no member out. */
    closed: (value) => typeof value === 'boolean',
  }),
})

/** For a hub, or a holder with no network. By default it is closed beyond loopback, and stays so. */
export interface AccessOptions {
  /** Admits whoever can connect. */
  open?: boolean
  /** Closes it on loopback too, as for a tunnel. */
  closed?: boolean
  /** Replaces the secret, which shuts out all who have the old one. */
  newSecret?: boolean
}

/** State from a run that was open, or had another secret, is closed. Peers need the new addresses. */
export interface GroupClosedEvent {
  type: 'group-closed'
  /** It was closed already, with another secret. */
  secretChanged: boolean
}

/** @param secret The one that the user gave. */
export function checkAccess(options: AccessOptions, secret: string | undefined): AccessOptions {
  const { open, closed, newSecret } = options
  requireShapes({}, { open, closed, newSecret })
  if (open && (closed || newSecret)) {
    throw new InvalidOptionsError(
      (name) => `Give ${name('open')} or ${name(closed ? 'closed' : 'newSecret')}, and not both`,
    )
  }
  if (secret !== undefined && (open || newSecret)) {
    throw new InvalidOptionsError(
      (name) => `${name(open ? 'open' : 'newSecret')} cannot go with a secret that is given`,
    )
  }
  return { open, closed, newSecret }
}

/**
 * The secret of a node that leads a group, or undefined if it is open. Hold the state folder's lock,
 * and call this before the identity is made, which would make new state look old.
 *
 * @throws When the stored secret is damaged. Only `newSecret` or a given one replaces it.
 */
export async function loadSecret(
  stateFolder: string,
  wanted: AccessOptions & { given?: string; isExposed: boolean },
  emit: (event: GroupClosedEvent) => void,
): Promise<string | undefined> {
  const { open, closed, newSecret, given, isExposed } = wanted
  const path = join(stateFolder, GROUP_KEY_FILE)
  const isReplaced = newSecret || given !== undefined
  const stored = await readRecordFile(path, GROUP_KEY).catch((cause) => {
    if (isReplaced && cause.name === 'StoreDamagedError') return undefined
    const advice = 'Restore it, or make another with --new-secret.'
    throw new Error(`Cannot use the group's secret (${describeError(cause)}). ${advice}`, { cause })
  })
  const isClosed = !open && Boolean(isReplaced || closed || isExposed || stored?.closed)
  if (!isClosed && stored === undefined) return undefined
  const kept = newSecret ? undefined : stored?.secret
  const secret = given ?? kept ?? SECRET_PREFIX + base32.baseEncode(randomBytes(SECRET_BYTES))
  if (secret === stored?.secret && isClosed === stored.closed) {
    // A copy or a restored backup may have widened the mode.
    await chmod(path, OWNER_ONLY)
  } else {
    await replaceFile(path, GROUP_KEY.encode({ secret, closed: isClosed }), OWNER_ONLY)
    if (isClosed && existsSync(join(stateFolder, IDENTITY_FILE)))
      emit({ type: 'group-closed', secretChanged: stored?.closed === true })
  }
  return isClosed ? secret : undefined
}
