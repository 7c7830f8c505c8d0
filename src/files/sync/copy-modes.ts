import * as fs from 'node:fs'
import { isOwnerOnly, keptMode, type Modes } from '../../content/unixfs/modes.js'
import type { Entry } from './tree.js'

const OWNER_MAY_RUN = 0o100
const SETGID = 0o2000

/** The modes that entries get on one disk. */
export class CopyModes {
  readonly #modes: Modes
  /** What the umask, or a default ACL, leaves of a new entry's mode. */
  readonly #allowed: number
  /** False on a disk such as FAT, where all files have the mode of the mount. */
  readonly #canChange: boolean

  /** @param probe A free path on that disk. */
  constructor(modes: Modes, probe: string) {
    const modeOfProbe = (): number => fs.statSync(probe).mode & 0o777
    fs.writeFileSync(probe, '', { mode: 0o777 })
    this.#allowed = modeOfProbe()
    try {
      fs.chmodSync(probe, 0o610)
      this.#canChange = modeOfProbe() === 0o610
    } catch {
      this.#canChange = false
    }
    fs.rmSync(probe)
    this.#modes = this.#canChange ? modes : 'none'
  }

  of(entry: Entry): number {
    return (this.#kept(entry) ?? (entry.type === 'directory' ? 0o777 : 0o666)) & this.#allowed
  }

  /** Opens up a whole file, which was written for its owner alone. */
  apply(path: string, entry: Entry): void {
    if (this.#canChange) fs.chmodSync(path, this.of(entry))
  }

  /**
   * The mode for what has the entry's content already. Undefined if it is right about both
   * "executable" and "owner only". What may be the user's own gains no reader, unless it is the
   * content that closed it, and `exec` asks for that to be dropped.
   */
  correction(entry: Entry, stats: fs.BigIntStats, isExclusive: boolean): number | undefined {
    const isOwn = isExclusive || (this.#modes === 'exec' && isOwnerOnly(entry.mode))
    const isUnsaid = !isOwn && this.#kept(entry) === undefined
    if (this.#modes === 'none' || entry.type === 'symlink' || isUnsaid) return undefined
    const mode = Number(stats.mode)
    const readers = mode & 0o044
    const wanted = this.of(entry) & (isOwn ? 0o777 : 0o700 | readers | (readers >> 2))
    const isRight =
      isOwnerOnly(mode) === isOwnerOnly(wanted) && ((mode ^ wanted) & OWNER_MAY_RUN) === 0
    // A directory has its setgid bit from the folder around it.
    return isRight ? undefined : wanted | (stats.isDirectory() ? mode & SETGID : 0)
  }

  #kept({ mode, type }: Entry): number | undefined {
    return mode === undefined ? undefined : keptMode(mode, type === 'directory', this.#modes)
  }
}
