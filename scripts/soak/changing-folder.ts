import { mkdirSync, renameSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

const FILES_PER_DIRECTORY = 100
/** This share of the files lies in one directory, which is thus sharded. */
const LARGE_DIRECTORY_SHARE = 0.2

/** A folder whose content keeps changing while its size stays the same. */
export class ChangingFolder {
  edits = 0
  readonly #path: string
  readonly #random: () => number
  readonly #directories: string[] = []
  readonly #files: Array<{ directory: number; name: string }> = []
  #serial = 0

  constructor(path: string, fileCount: number, random: () => number) {
    this.#path = path
    this.#random = random
    for (let index = 0; index < fileCount; index++) {
      const beyondLarge = index - Math.floor(fileCount * LARGE_DIRECTORY_SHARE)
      const directory = beyondLarge < 0 ? 0 : 1 + Math.floor(beyondLarge / FILES_PER_DIRECTORY)
      if (directory === this.#directories.length) {
        this.#directories.push(`group-${directory % 20}/directory-${directory}`)
        mkdirSync(join(path, this.#directories[directory]), { recursive: true })
      }
      this.#files.push({ directory, name: `file-${index}` })
      this.#write(index)
    }
  }

  /** Rewrites a file, replaces it with another, or now and then renames its directory. */
  edit(): void {
    const index = Math.floor(this.#random() * this.#files.length)
    const file = this.#files[index]
    const choice = this.#random()
    this.edits++
    if (choice < 0.01 && file.directory > 0) {
      const renamed = `group-${file.directory % 20}/renamed-${this.#serial++}`
      renameSync(join(this.#path, this.#directories[file.directory]), join(this.#path, renamed))
      this.#directories[file.directory] = renamed
      return
    }
    if (choice < 0.5) {
      rmSync(this.#pathOf(index))
      file.name = `new-${this.#serial++}`
    }
    this.#write(index)
  }

  #pathOf(index: number): string {
    const { directory, name } = this.#files[index]
    return join(this.#path, this.#directories[directory], name)
  }

  #write(index: number): void {
    const repeats = index % 5_000 === 0 ? 200_000 : 1 + Math.floor(this.#random() * 100)
    writeFileSync(this.#pathOf(index), `content ${this.#serial++}\n`.repeat(repeats))
  }
}
