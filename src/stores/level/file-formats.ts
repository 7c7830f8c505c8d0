// Readers for LevelDB's own files, as its doc/log_format.md and doc/table_format.md describe them.
// Each throws a RangeError at the first byte that is wrong.
import { decode, encodingLength } from 'uint8-varint'
import { crc32c } from '../crc32c.js'

const LOG_BLOCK_BYTES = 32_768
const LOG_HEADER_BYTES = 7
const WHOLE_RECORD = 1
const LAST_FRAGMENT = 4
const TABLE_FOOTER_BYTES = 48
const TABLE_MAGIC = 0xdb4775248b80fb57n
const UNCOMPRESSED = 0

class Cursor {
  at = 0

  constructor(readonly bytes: Buffer) {}

  number(): number {
    const value = decode(this.bytes, this.at)
    this.at += encodingLength(value)
    return value
  }

  skip(count: number = this.number()): void {
    this.at += count
  }
}

function storedChecksum(file: Buffer, at: number): number {
  const rotated = file.readUInt32LE(at) - 0xa282ead8
  return ((rotated >>> 17) | (rotated << 15)) >>> 0
}

/** A record that overruns the file was cut short by a crash, unless a shorter one fits its sum. */
function hasWrongLength(rest: Buffer, checksum: number): boolean {
  for (let at = 0, crc = 0; at < rest.length; at++) {
    crc = crc32c(rest.subarray(at, at + 1), crc)
    if (crc === checksum) return true
  }
  return false
}

/** The records of a log or a manifest. An unfinished last one was never acknowledged. */
export function readLog(file: Buffer): Buffer[] {
  const records: Buffer[] = []
  let fragments: Buffer[] = []
  for (let at = 0; at + LOG_HEADER_BYTES <= file.length; ) {
    const roomInBlock = LOG_BLOCK_BYTES - (at % LOG_BLOCK_BYTES)
    if (roomInBlock < LOG_HEADER_BYTES) {
      at += roomInBlock
      continue
    }
    const checksum = storedChecksum(file, at)
    const end = at + LOG_HEADER_BYTES + file.readUInt16LE(at + 4)
    const body = file.subarray(at + 6, end)
    if (end > file.length && end - at <= roomInBlock && !hasWrongLength(body, checksum)) break
    if (end > file.length || crc32c(body) !== checksum) {
      // After a power cut, some file systems show what was not yet written as zeros.
      if (file.subarray(at).every((byte) => byte === 0)) break
      throw new RangeError(`wrong checksum at byte ${at}`)
    }
    fragments.push(body.subarray(1))
    if (body[0] === WHOLE_RECORD || body[0] === LAST_FRAGMENT) {
      records.push(Buffer.concat(fragments))
      fragments = []
    }
    at = end
  }
  return records
}

interface Manifest {
  /** Logs from this number on hold writes that are in no table yet. */
  firstLog: number | undefined
  tables: Set<number>
}

export function readManifest(file: Buffer): Manifest {
  const manifest: Manifest = { firstLog: undefined, tables: new Set() }
  for (const record of readLog(file)) {
    const edit = new Cursor(record)
    while (edit.at < record.length) readManifestField(edit, manifest)
  }
  return manifest
}

function readManifestField(edit: Cursor, manifest: Manifest): void {
  const tag = edit.number()
  const first = edit.number()
  switch (tag) {
    case 1: // The comparator's name
      edit.skip(first)
      break
    case 2:
      manifest.firstLog = first
      break
    case 5: // A level and where its next compaction starts
      edit.skip()
      break
    case 6: // A level and a table that left it
      manifest.tables.delete(edit.number())
      break
    case 7: // A level and a table that joined it, with its size and its first and last keys
      manifest.tables.add(edit.number())
      edit.number()
      edit.skip()
      edit.skip()
      break
  }
}

export function checkTable(file: Buffer): void {
  if (file.length < TABLE_FOOTER_BYTES || file.readBigUInt64LE(file.length - 8) !== TABLE_MAGIC) {
    throw new RangeError('its end is missing or changed')
  }
  const footer = new Cursor(file.subarray(-TABLE_FOOTER_BYTES))
  for (const index of [readBlock(file, footer), readBlock(file, footer)]) {
    if (index === undefined) continue
    const restarts = index.readUInt32LE(index.length - 4)
    const entries = new Cursor(index)
    while (entries.at < index.length - 4 * (restarts + 1)) {
      const [, keyBytes] = [entries.number(), entries.number(), entries.number()]
      entries.skip(keyBytes)
      readBlock(file, entries)
    }
  }
}

/** Checks the block that `handle` points to, and returns it unless it is compressed. */
function readBlock(file: Buffer, handle: Cursor): Buffer | undefined {
  const start = handle.number()
  const end = start + handle.number()
  if (
    end + 5 > file.length ||
    crc32c(file.subarray(start, end + 1)) !== storedChecksum(file, end + 1)
  ) {
    throw new RangeError(`wrong checksum at byte ${start}`)
  }
  return file[end] === UNCOMPRESSED ? file.subarray(start, end) : undefined
}
