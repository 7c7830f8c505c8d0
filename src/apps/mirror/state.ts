import { type Datastore, Key } from 'interface-datastore'
import { CID } from 'multiformats/cid'
import type { Version } from '../../files/sync/folder-copy.js'
import { VersionedJson } from '../../runtime/versioned-json.js'

export interface SavedName {
  sequence: string
  root: string
  path: string[]
  /** The signed record, in base64. */
  record: string
}

export interface SavedFolder {
  path: string
  /** Its inode and time of birth. */
  identity: string
}

const isTexts = (value: unknown): value is string[] =>
  Array.isArray(value) && value.every((each) => typeof each === 'string')

const FOLDER = new VersionedJson<SavedFolder>({
  version: 1,
  parse: ({ path, identity }) =>
    isTexts([path, identity]) ? ({ path, identity } as SavedFolder) : undefined,
})

const IN_PLACE = new VersionedJson<{ root: string; path: readonly string[]; name: string }>({
  version: 1,
  parse: ({ root, path, name }) =>
    isTexts(path) && typeof name === 'string'
      ? { root: `${CID.parse(root as string)}`, path, name }
      : undefined,
})

const NAME = new VersionedJson<SavedName>({
  version: 1,
  parse: ({ sequence, root, path, record }) =>
    isTexts(path) && typeof record === 'string'
      ? {
          sequence: `${BigInt(sequence as string)}`,
          root: `${CID.parse(root as string)}`,
          path,
          record,
        }
      : undefined,
})

const FOLDER_KEY = new Key('/mirror/folder')
const IN_PLACE_KEY = new Key('/mirror/in-place')
/** One for each name ever mirrored, so that coming back to a name cannot lead to an older version. */
const nameKey = (name: string): Key => new Key(`/mirror/name/${name}`)

/** What a mirror remembers besides its files and blocks. */
export class MirrorState {
  readonly #store: Datastore

  constructor(store: Datastore) {
    this.#store = store
  }

  folder(): Promise<SavedFolder | undefined> {
    return FOLDER.get(this.#store, FOLDER_KEY)
  }

  saveFolder(folder: SavedFolder): Promise<void> {
    return FOLDER.put(this.#store, FOLDER_KEY, folder)
  }

  async inPlace(): Promise<Version | undefined> {
    const saved = await IN_PLACE.get(this.#store, IN_PLACE_KEY)
    return saved && { ...saved, root: CID.parse(saved.root) }
  }

  saveInPlace({ root, path, name }: Version): Promise<void> {
    return IN_PLACE.put(this.#store, IN_PLACE_KEY, { root: `${root}`, path, name })
  }

  name(name: string): Promise<SavedName | undefined> {
    return NAME.get(this.#store, nameKey(name))
  }

  saveName(name: string, saved: SavedName): Promise<void> {
    return NAME.put(this.#store, nameKey(name), saved)
  }
}
