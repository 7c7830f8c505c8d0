import { chmod, readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { generateKeyPair, privateKeyFromProtobuf, privateKeyToProtobuf } from '@libp2p/crypto/keys'
import type { PrivateKey } from '@libp2p/interface'
import { describeError } from './errors.js'
import { replaceFile } from './record-file.js'

/** `share` leaves out every file whose name starts so: the key, its backups, a half-written one. */
export const IDENTITY_FILE = 'softstate-identity.key'

export const OWNER_ONLY = 0o600

/**
 * Reads the node's key, or creates it on the first run. Hold the state folder's lock first.
 *
 * @throws When the key is damaged. It is never replaced: followers know the node by it.
 */
export async function loadIdentity(stateFolder: string): Promise<PrivateKey> {
  const path = join(stateFolder, IDENTITY_FILE)
  try {
    const key = privateKeyFromProtobuf(await readFile(path))
    // The file holds both halves of the key, and the parser does not compare them.
    const probe = Uint8Array.of(0)
    if (!(await key.publicKey.verify(probe, await key.sign(probe)))) throw new Error('bad key pair')
    // A copy or a restored backup may have widened the mode.
    await chmod(path, OWNER_ONLY)
    return key
  } catch (cause) {
    if ((cause as NodeJS.ErrnoException).code !== 'ENOENT') {
      const advice = 'Restore it, or delete it to start with a new peer id.'
      throw new Error(`Cannot use the identity key ${path} (${describeError(cause)}). ${advice}`, {
        cause,
      })
    }
  }
  const key = await generateKeyPair('Ed25519')
  await replaceFile(path, privateKeyToProtobuf(key), OWNER_ONLY)
  return key
}
