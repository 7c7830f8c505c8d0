import { StoreDamagedError } from '@softstate/core'
import { Key } from 'interface-datastore/key'
import { base32 } from 'multiformats/bases/base32'

const MAX_HASH_BYTES = 128

/** Names datastore keys after hashes, in lower-case base32, which a file system can also hold. */
export class HashKeys {
  /** Ends in a slash, so that a query for it matches no sibling. */
  readonly prefix: string

  constructor(path: string) {
    this.prefix = `${new Key(path)}/`
  }

  keyOf(hash: Uint8Array): Key {
    return new Key(this.prefix + base32.baseEncode(hash), false)
  }

  /**
   * The hashes that `keys` name.
   *
   * @throws {StoreDamagedError} If a key names none, but only at the end, so it hides no other.
   */
  async *hashesOf(keys: AsyncIterable<Key> | Iterable<Key>): AsyncGenerator<Uint8Array> {
    let damaged: Key | undefined
    for await (const key of keys) {
      const hash = hashNamed(key.toString().slice(this.prefix.length))
      if (hash === undefined) damaged ??= key
      else yield hash
    }
    if (damaged !== undefined) {
      throw new StoreDamagedError(`The datastore key ${JSON.stringify(`${damaged}`)} names no hash`)
    }
  }
}

export function hashNamed(name: string): Uint8Array | undefined {
  try {
    const hash = base32.baseDecode(name)
    return hash.length > 0 && hash.length <= MAX_HASH_BYTES ? hash : undefined
  } catch {
    return undefined
  }
}
