import type { OlderFile } from './search.js'

/** One for all files, so that many small ones take no more memory. */
let memory = Buffer.alloc(0)
let loaded: { owner: BufferedFile; start: number; end: number } | undefined

/** A search makes several short reads for each edit. Those in the range that was loaded last cost only a copy. */
export class BufferedFile implements OlderFile {
  readonly size: number
  readonly newSize: number
  readonly #file: OlderFile

  constructor(file: OlderFile) {
    this.size = file.size
    this.newSize = file.newSize
    this.#file = file
  }

  /** As much of the range as the file has. */
  load(from: number, to: number): void {
    const [start, end] = [Math.max(from, 0), Math.min(to, this.size)]
    if (end - start > memory.length) memory = Buffer.allocUnsafeSlow(end - start)
    const isRead = start < end && this.#file.read(start, memory.subarray(0, end - start))
    loaded = isRead ? { owner: this, start, end } : undefined
  }

  read(offset: number, into: Uint8Array): boolean {
    const end = offset + into.length
    if (loaded?.owner !== this || offset < loaded.start || end > loaded.end)
      return this.#file.read(offset, into)
    into.set(memory.subarray(offset - loaded.start, end - loaded.start))
    return true
  }
}
