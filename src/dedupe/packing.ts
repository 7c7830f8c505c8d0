import { createGunzip } from 'node:zlib'
import { describeError } from '../runtime/errors.js'

export const HEAD_BYTES = 512
/** Enough for every mark but tar's, which comes in one piece with the start. */
const MARK_BYTES = 10
const UNPACKED_BYTES = 256 * 1024
const GZIP_MARK = '\x1f\x8b'

/** Split at its newlines, any of these would come out garbled. */
const REFUSED: ReadonlyArray<[what: string, command: string, ...marks: string[]]> = [
  ['compressed with zstd', 'zstd -dc', '\x28\xb5\x2f\xfd', '\x50\x2a\x4d\x18'],
  ['compressed with xz', 'xz -dc', '\xfd7zXZ\0'],
  ['compressed with lzma', 'xz -dc', '\x5d\0\0'],
  ['compressed with bzip2', 'bzip2 -dc', ...bzip2Marks()],
  ['compressed with lz4', 'lz4 -dc', '\x04\x22\x4d\x18', '\x02\x21\x4c\x18'],
  ['compressed with lzip', 'lzip -dc', 'LZIP\x01'],
  ['compressed with lzop', 'lzop -dc', '\x89LZO\0'],
  ['compressed with compress', 'gzip -dc', '\x1f\x9d'],
  ['a zip archive', 'unzip -p', 'PK\x03\x04', 'PK\x05\x06'],
  ['a 7z archive', '7z x -so', '7z\xbc\xaf\x27\x1c'],
  ['a rar archive', 'unrar p -inul', 'Rar!\x1a\x07'],
  ['UTF-32', 'iconv -f UTF-32 -t UTF-8', '\xff\xfe\0\0', '\0\0\xfe\xff'],
  ['UTF-16', 'iconv -f UTF-16 -t UTF-8', '\xff\xfe', '\xfe\xff'],
]

/** The text of an input, which is unpacked if it is gzip. */
export async function* unpacked(
  input: AsyncIterable<Buffer>,
  file: string,
): AsyncGenerator<Buffer> {
  const outer = await peek(input)
  if (packingOf(outer.head, file) === 'none') return yield* outer.chunks
  const inner = await peek(gunzip(outer.chunks))
  refuseUnreadable(inner.head, 'gzip -dc FILE | ')
  yield* inner.chunks
}

/** @throws For an input that another program must unpack or convert, with its command. */
export function packingOf(head: Buffer, file: string): 'none' | 'gzip' {
  // Brotli has no mark, and `.br` also ends the names of Brazilian hosts.
  if (file.endsWith('.br') && head.some((byte) => byte < 0x09)) {
    throw refusal('compressed with brotli', 'brotli -dc FILE')
  }
  if (head.toString('latin1', 0, 2) === GZIP_MARK) return 'gzip'
  refuseUnreadable(head)
  // The name counts too, so that damage to the first bytes is an error like any other.
  return file.endsWith('.gz') ? 'gzip' : 'none'
}

function refuseUnreadable(head: Buffer, firstStage?: string): void {
  const text = head.toString('latin1', 0, HEAD_BYTES)
  if (/^ustar(\0| {2}\0)/.test(text.slice(257))) throw refusal('a tar archive', 'tar -xOf FILE')
  if (text.startsWith(GZIP_MARK)) throw refusal('compressed twice', 'gzip -dc FILE')
  for (const [what, command, ...marks] of REFUSED) {
    if (!marks.some((mark) => text.startsWith(mark))) continue
    throw refusal(what, firstStage === undefined ? `${command} FILE` : firstStage + command)
  }
}

function refusal(what: string, command: string): Error {
  return new Error(`it is ${what}. Use: ${command} | softstate dedupe`)
}

/** A level, and then the start of a block or the end of the stream. */
function bzip2Marks(): string[] {
  return [...'123456789'].flatMap((level) => [`BZh${level}1AY&SY`, `BZh${level}\x17rE8P\x90`])
}

/** The first bytes, and all the chunks again. A whole line is never kept waiting for more. */
async function peek(
  input: AsyncIterable<Buffer>,
): Promise<{ head: Buffer; chunks: AsyncIterable<Buffer> }> {
  const rest = input[Symbol.asyncIterator]()
  let head = Buffer.alloc(0)
  while (head.length < MARK_BYTES && !head.includes('\n')) {
    const { done, value } = await rest.next()
    if (done) break
    head = Buffer.concat([head, value])
  }
  async function* chunks(): AsyncGenerator<Buffer> {
    if (head.length > 0) yield head
    yield* { [Symbol.asyncIterator]: () => rest }
  }
  return { head, chunks: chunks() }
}

async function* gunzip(input: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const inflater = createGunzip({ chunkSize: UNPACKED_BYTES })
  // zlib takes a zero after a member for padding, and ignores whatever follows it.
  let bytesBeforePadding = 0
  async function feed(): Promise<void> {
    let fedBytes = 0
    for await (const chunk of input) {
      const last = chunk.findLastIndex((byte) => byte !== 0)
      if (last !== -1) bytesBeforePadding = fedBytes + last + 1
      fedBytes += chunk.length
      await new Promise((resolve) => inflater.write(chunk, resolve))
    }
    inflater.end()
  }
  const fed = feed()
  fed.catch((error) => inflater.destroy(error))
  try {
    yield* inflater
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException
    if (code === 'Z_BUF_ERROR') throw new Error('its gzip data is cut short')
    throw code?.startsWith?.('Z_') ? damaged(describeError(error)) : error
  }
  await fed
  if (inflater.bytesWritten < bytesBeforePadding) throw damaged('more follows its end')
}

function damaged(cause: string): Error {
  return new Error(`its gzip data is damaged (${cause})`)
}
