import { hash } from 'node:crypto'
import { type Batch, type Datastore, Key } from 'interface-datastore'
import { isText, shaped, VersionedJson } from '../../runtime/versioned-json.js'
import type { DirectoryNode } from './tree.js'

const PREFIX = '/softstate/last-version/identities/'
const keyOf = (path: string): Key => new Key(PREFIX + hash('sha256', path, 'base64url'), false)

const RECORD = new VersionedJson({ version: 1, parse: shaped({ path: isText, identity: isText }) })

/** Where the last version had each folder and unreadable entry, so that a rename can be followed. */
export class FormerPaths {
  #identities = new Map<string, string>()
  #paths = new Map<string, string>()

  /** @throws {StoreDamagedError | StoreVersionError} */
  async load(store: Datastore): Promise<void> {
    const identities = new Map<string, string>()
    for await (const { key, value } of store.query({ prefix: PREFIX })) {
      const { path, identity } = RECORD.decode(value, `${key}`)
      identities.set(path, identity)
    }
    this.#adopt(identities)
  }

  /** Undefined for what is new. A bind mount gives two paths one identity, so `path` comes first. */
  of(path: string, identity: string): string | undefined {
    return this.#identities.get(path) === identity ? path : this.#paths.get(identity)
  }

  /** Adds what differs in `tree` to the batch. Call the result once that is committed. */
  write(batch: Batch, tree: DirectoryNode): () => void {
    const identities = new Map(identitiesIn(tree))
    for (const path of this.#identities.keys()) if (!identities.has(path)) batch.delete(keyOf(path))
    for (const [path, identity] of identities) {
      if (this.#identities.get(path) !== identity)
        batch.put(keyOf(path), RECORD.encode({ path, identity }))
    }
    return () => this.#adopt(identities)
  }

  #adopt(identities: Map<string, string>): void {
    this.#identities = identities
    this.#paths = new Map([...identities].map(([path, identity]) => [identity, path]))
  }
}

function* identitiesIn(directory: DirectoryNode): Generator<[path: string, identity: string]> {
  for (const child of directory.children.values()) {
    if ('identity' in child && child.identity) yield [child.path, child.identity]
    if (child.kind === 'directory') yield* identitiesIn(child)
  }
}
