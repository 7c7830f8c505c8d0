import { GroupedWrites } from '@softstate/core/internal'
import { type Datastore, Key } from 'interface-datastore'
import type { BlockId, Link } from '../../content/unixfs/block.js'
import { holdStateFolder } from '../../runtime/state-folder.js'
import { VersionedJson } from '../../runtime/versioned-json.js'
import type { GuardedLevelDatastore } from '../../stores/level/guarded-datastore.js'

const NODE = '/node/'
const PLACED = '/placed/'
const HEADER_BYTES = 8
const FORMAT_KEY = new Key('/copy-format')
const FORMAT = new VersionedJson<object>({ version: 1, parse: () => ({}) })

/** Holds the state folder of a copy. It throws if a newer softstate wrote the records there. */
export const holdCopyState: typeof holdStateFolder = async (folder, owner) => {
  const store = await holdStateFolder(folder, owner)
  if (!(await FORMAT.get(store, FORMAT_KEY, folder))) await FORMAT.put(store, FORMAT_KEY, {})
  return store
}

/** A DAG-PB block without the file's data that it carries. That lies in the file. */
export interface Frame {
  head: Uint8Array
  dataBytes: number
  tail: Uint8Array
}

/** What a path may hold: `d` a folder, `l<target>` a link, `f<codec>-<id>` a file. */
export type Form = string

/** What the copy has put at a path. */
export interface Placed {
  /** More than one while a swap is under way, since it is written first. */
  forms: Form[]
  /** As long as the file has this stamp, it has the first form. */
  stamp?: string
  /** The peer under whose name each of the forms was published, if that is known. */
  owner?: string
}

export const keyOf = ({ codec, id }: Link): string => `${codec.toString(16)}-${id}`

export function linkOfKey(key: string): Link | undefined {
  const [, codec, id] = /^(55|70)-((?:[0-9a-f]{2})+)$/.exec(key) ?? []
  return id === undefined ? undefined : { id, codec: Number.parseInt(codec, 16), totalBytes: 0 }
}

export const linkOfForm = (form: Form): Link | undefined =>
  form[0] === 'f' ? linkOfKey(form.slice(1)) : undefined

/** What a copy remembers, in LevelDB. A write can be read at once, and is stored a moment later. */
export class Records {
  /** The paths whose record was set, until the reader clears them. */
  readonly setPaths = new Set<string>()
  readonly #store: GuardedLevelDatastore
  /** Undefined deletes. */
  readonly #unwritten = new Map<string, Uint8Array | undefined>()
  readonly #writes = new GroupedWrites<void>(() => this.#write())
  #nextWrite: Promise<void> | undefined

  constructor(store: Datastore) {
    this.#store = store as GuardedLevelDatastore
  }

  frame(id: BlockId): Frame | undefined {
    const value = this.#get(NODE + id)
    if (value === undefined || value.length < HEADER_BYTES) return undefined
    const cut = HEADER_BYTES + value.readUInt32BE(0)
    const head = value.subarray(HEADER_BYTES, cut)
    return { head, dataBytes: value.readUInt32BE(4), tail: value.subarray(cut) }
  }

  setFrame(id: BlockId, frame: Frame | undefined): void {
    const value = frame && Buffer.concat([Buffer.alloc(HEADER_BYTES), frame.head, frame.tail])
    value?.writeUInt32BE(frame?.head.length as number, 0)
    value?.writeUInt32BE(frame?.dataBytes as number, 4)
    this.#set(NODE + id, value)
  }

  async *frameIds(): AsyncGenerator<BlockId> {
    await this.flush()
    for await (const key of this.#store.db.keys(range(NODE))) yield key.slice(NODE.length)
  }

  placed(path: string): Placed | undefined {
    const value = this.#get(PLACED + path)
    return value && JSON.parse(`${value}`)
  }

  setPlaced(path: string, placed: Placed | undefined): void {
    this.setPaths.add(path)
    this.#set(PLACED + path, placed && Buffer.from(JSON.stringify(placed)))
  }

  async *allPlaced(): AsyncGenerator<[path: string, placed: Placed]> {
    await this.flush()
    for await (const [key, value] of this.#store.db.iterator(range(PLACED))) {
      yield [key.slice(PLACED.length), JSON.parse(`${Buffer.from(value)}`)]
    }
  }

  /** From now on all that is in the folder counts as the user's. */
  async forgetPlaced(): Promise<void> {
    for await (const [path] of this.allPlaced()) this.setPlaced(path, undefined)
    await this.flush()
  }

  /** Takes over what another copy has placed, and the nodes that it knows. */
  async copyFrom(other: Records): Promise<void> {
    for await (const [path, placed] of other.allPlaced()) this.setPlaced(path, placed)
    for await (const id of other.frameIds()) this.setFrame(id, other.frame(id))
    await this.flush()
  }

  /** Resolves when all that was set is stored. A write that failed is tried again, and may throw. */
  flush(): Promise<void> {
    this.#nextWrite ??= this.#writes.add()
    return this.#nextWrite
  }

  #get(key: string): Buffer | undefined {
    const value = this.#unwritten.has(key) ? this.#unwritten.get(key) : this.#read(key)
    return value && Buffer.from(value.buffer, value.byteOffset, value.length)
  }

  #read(key: string): Uint8Array | undefined {
    try {
      return this.#store.db.getSync(key)
    } catch (error) {
      // LevelDB gives the system's words, and a holder knows a shortage by its code.
      if (/Too many open files/.test(`${error}`)) Object.assign(error as Error, { code: 'EMFILE' })
      throw error
    }
  }

  #set(key: string, value: Uint8Array | undefined): void {
    this.#unwritten.set(key, value)
    if (this.#nextWrite === undefined) this.flush().catch(() => {})
  }

  async #write(): Promise<void> {
    this.#nextWrite = undefined
    if (this.#unwritten.size === 0) return
    await this.#store.guard(async () => {
      const writes = [...this.#unwritten]
      const batch = this.#store.db.batch()
      for (const [key, value] of writes) value ? batch.put(key, value) : batch.del(key)
      await batch.write()
      for (const [key, value] of writes)
        if (this.#unwritten.get(key) === value) this.#unwritten.delete(key)
    })
  }
}

/** `0` follows `/`. */
const range = (prefix: string) => ({ gte: prefix, lt: `${prefix.slice(0, -1)}0` })
