import { refuseUnknown, requireInRange } from '@softstate/core/internal'
import { Fetcher } from '../../content/fetch/fetcher.js'
import { cidOf, type Link, type NamedLink } from '../../content/unixfs/block.js'
import { at, BadContentError, isRaw, linkTo } from '../../content/unixfs/read-node.js'
import {
  type LoadNode,
  type ReadAhead,
  readDirectory,
  readRange,
  requirePath,
} from '../../content/unixfs/reader.js'
import { inParallel, joinPath } from '../../files/io/walk.js'
import { OnDemandBlocks } from '../../files/sync/on-demand.js'
import { startReadingNode } from '../../files/sync/reading-node.js'
import { planSource } from '../../files/sync/source.js'
import { MOST_ENTRIES, tooManyEntries } from '../../files/sync/tree.js'
import { refuseAllButNetwork } from '../../net/node/network.js'
import { InvalidOptionsError } from '../../runtime/invalid-options.js'
import { Lifetime } from '../../runtime/lifetime.js'
import { counted } from '../../runtime/words.js'
import type { ListedEntry, ReadEvent, ReadOptions, ReadRangeOptions } from './types.js'

const ENTRIES_AT_ONCE = 64

type Range = NonNullable<ReadRangeOptions['range']>

/** What a target leads to, with the means to read it until `life` ends. */
interface Found extends NamedLink {
  /** From the root. */
  path: string
  load: LoadNode
  ahead: ReadAhead
  life: Lifetime<ReadEvent>
}

/**
 * The entries of a folder, in the order of their names' bytes, or the one entry of a file or a link.
 * It fetches only what it takes to tell their kinds and sizes, and keeps nothing.
 *
 * @param target A CID, a name or a share's address, with an optional path.
 * @example
 * for (const { name, size } of await listContent('/ipns/k51…/docs', { peers: [hub] })) show(name, size)
 * @throws An error named `InvalidOptionsError`, `NameNotFoundError`, `BlockTimeoutError` or `BadContentError`.
 */
export async function listContent(
  target: string,
  options: ReadOptions = {},
): Promise<ListedEntry[]> {
  const found = await find(target, options)
  const entries = await found.life.run(() => list(found))
  await found.life.stop()
  return entries
}

/**
 * The bytes of a file, in order and each verified. It fetches only the blocks that they need, a
 * little ahead of the reader, and keeps nothing. Read it to its end, or leave the loop, to stop its node.
 *
 * @example
 * await pipeline(readContent('/ipns/k51…/film.mp4', { peers: [hub] }), createWriteStream('film.mp4'))
 * @throws As `listContent` does, and a `RangeError` for a range that begins past the end.
 */
export async function* readContent(
  target: string,
  { range, ...options }: ReadRangeOptions = {},
): AsyncGenerator<Uint8Array, void> {
  if (range !== undefined) checkRange(range)
  const { link, name, path, load, ahead, life } = await find(target, options)
  try {
    const node = await load(link, path)
    if (node.type === 'directory')
      throw new BadContentError(`"${name}" is a folder. List it with ls.`)
    if (node.type === 'symlink')
      throw new BadContentError(`"${name}" is a link to "${node.target}", and is not followed`)
    for await (const bytes of readRange(load, node, path, { ...within(range, node.size), ahead })) {
      life.signal.throwIfAborted()
      yield bytes
    }
  } finally {
    await life.stop()
  }
}

async function find(text: string, options: ReadOptions): Promise<Found> {
  const { timeoutMs = 60_000, signal, onEvent, ...network } = options
  refuseAllButNetwork(network)
  requireInRange('timeoutMs', timeoutMs, 1, Number.POSITIVE_INFINITY)
  const source = planSource(text, network)
  const life = new Lifetime<ReadEvent>(options)
  return life.run(async () => {
    const fetcher = new Fetcher(life)
    const reading = await startReadingNode({ ...source, timeoutMs }, fetcher, life)
    const { root, path: names, name } = await reading.version()
    const blocks = new OnDemandBlocks({ fetcher, search: reading, timeoutMs })
    const { load, ahead } = blocks.reader(life.signal)
    const path = names.join('/')
    const top = at('', () => linkTo(root))
    const link = await requirePath(load, top, names)
    return { link, name, path, load, ahead, life }
  })
}

async function list({ link, name, path, load }: Found): Promise<ListedEntry[]> {
  const node = await nodeOf(load, link, path)
  if (node.type !== 'directory') return [entryOf({ name, link }, node)]
  const links: Array<NamedLink & { bytes: Buffer }> = []
  await readDirectory(load, node, path, ({ entries }) => {
    for (const entry of entries) links.push({ ...entry, bytes: Buffer.from(entry.name) })
    if (links.length > MOST_ENTRIES) throw tooManyEntries()
  })
  links.sort((a, b) => Buffer.compare(a.bytes, b.bytes))
  const entries = new Array<ListedEntry>(links.length)
  await inParallel([...links.entries()], ENTRIES_AT_ONCE, async ([index, each]) => {
    entries[index] = entryOf(each, await nodeOf(load, each.link, joinPath(path, each.name)))
  })
  return entries
}

/** A raw block is a file of the size that its link states, so it is not fetched. A root has no link. */
async function nodeOf(load: LoadNode, link: Link, path: string) {
  const isStated = isRaw(link) && link.totalBytes > 0
  return isStated ? { type: 'file' as const, size: link.totalBytes } : load(link, path)
}

function entryOf({ name, link }: NamedLink, node: Awaited<ReturnType<typeof nodeOf>>): ListedEntry {
  return {
    name,
    kind: node.type,
    ...(node.type === 'file' && { size: node.size }),
    ...(node.type === 'symlink' && { target: node.target }),
    cid: `${cidOf(link)}`,
  }
}

function checkRange(range: Range): void {
  const { start, end, last, ...unknown } = range as { start?: number; end?: number; last?: number }
  refuseUnknown(unknown)
  const isFrom = (least: number, value?: number): boolean =>
    Number.isSafeInteger(value) && (value as number) >= least
  const isValid =
    last === undefined
      ? isFrom(0, start) && isFrom(start as number, end ?? start)
      : isFrom(1, last) && start === undefined && end === undefined
  if (isValid) return
  throw new InvalidOptionsError(
    (name) => `${name('range')} needs whole numbers of bytes, and must not end before it begins`,
  )
}

/** The end that it gives is not included. */
function within(range: Range | undefined, size: number): { start: number; end: number } {
  if (range === undefined) return { start: 0, end: size }
  if ('last' in range) return { start: Math.max(0, size - range.last), end: size }
  const { start, end = size } = range
  if (start < size) return { start, end: Math.min(end + 1, size) }
  throw new RangeError(
    `The range begins at ${start}, and the file has only ${counted(size, 'byte')}`,
  )
}
