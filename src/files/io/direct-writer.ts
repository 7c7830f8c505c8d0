/// <reference lib="es2024.arraybuffer" />
import * as fs from 'node:fs'
import { promisify } from 'node:util'

const { O_WRONLY, O_NOFOLLOW, O_DIRECT } = fs.constants
/** Linux's magic numbers of ext4 and XFS, which keep such writes apart from ordinary ones. */
const FILE_SYSTEMS = [0xef53, 0x58465342]
/** Of offsets and lengths. No disk's sector and no machine's page is larger. */
const ALIGNMENT_BYTES = 64 * 1024
/** A shorter write does not pay for its own trip to the disk. */
const WRITE_BYTES = 1024 * 1024
/** As many as the thread pool has threads. */
const WRITES_AT_ONCE = 4
const writeOnPool = promisify(fs.write)

/**
 * Writes blocks straight to the disk while the next ones arrive. Data that must be synced anyway
 * gains nothing from the page cache, which costs a copy and pushes out what others keep there.
 */
export class DirectWriter {
  readonly #free = Array.from({ length: WRITES_AT_ONCE + 1 }, pageAligned)

  static worksIn(folder: string): boolean {
    return process.platform === 'linux' && FILE_SYSTEMS.includes(fs.statfsSync(folder).type)
  }

  static takes(offset: number, data: Uint8Array): boolean {
    return data.length === WRITE_BYTES && offset % ALIGNMENT_BYTES === 0
  }

  /** `data` is free again when it returns. If the disk lags, it returns only once that is written. */
  async write(path: string, offset: number, data: Uint8Array): Promise<void> {
    const file = fs.openSync(path, O_WRONLY | O_NOFOLLOW | O_DIRECT)
    const buffer = this.#free.pop() as Uint8Array
    const isLast = this.#free.length === 0
    try {
      buffer.set(data)
      for (let done = 0; done < buffer.length; ) {
        const rest = [buffer, done, buffer.length - done, offset + done] as const
        done += isLast
          ? fs.writeSync(file, ...rest)
          : (await writeOnPool(file, ...rest)).bytesWritten
      }
    } finally {
      this.#free.push(buffer)
      fs.closeSync(file)
    }
  }
}

/** V8 maps whole pages for a buffer that can be resized. */
function pageAligned(): Uint8Array {
  return new Uint8Array(new ArrayBuffer(WRITE_BYTES, { maxByteLength: WRITE_BYTES }))
}
