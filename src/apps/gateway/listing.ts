import escapeHtml from 'escape-html'
import type { NamedLink } from '../../content/unixfs/block.js'
import { badContent, type DirectoryNode, isRaw } from '../../content/unixfs/read-node.js'
import { readDirectory } from '../../content/unixfs/reader.js'
import { inParallel, joinPath, shareThread } from '../../files/io/walk.js'
import { BlockTimeoutError } from '../../files/sync/on-demand.js'
import { count, counted, size } from '../../runtime/words.js'
import { isEntryName, isHidden } from './paths.js'
import type { Reading } from './reading.js'

const MOST_ENTRIES = 100_000
const LOADS_AT_ONCE = 64
const STYLE =
  'body{font:16px/1.6 system-ui;margin:2em;color-scheme:light dark}td{padding-right:2em;white-space:pre-wrap}'

/**
 * A folder's page. Only an entry's own node tells whether it is owner-only, so one whose node
 * nobody sends is left out, and the page is not whole.
 */
export async function listFolder(
  reading: Reading,
  folder: DirectoryNode,
  path: string,
): Promise<{ page: Buffer; isWhole: boolean }> {
  const entries: NamedLink[] = []
  await readDirectory(reading.load, folder, path, (shard) => {
    for (const entry of shard.entries) if (isEntryName(entry.name)) entries.push(entry)
    if (entries.length > MOST_ENTRIES)
      throw badContent(path, `it has over ${count(MOST_ENTRIES)} entries, too many to list`)
  })
  entries.sort((a, b) => (a.name < b.name ? -1 : 1))
  const rows: string[] = []
  let unknown = 0

  async function rowOf({ name, link }: NamedLink): Promise<string> {
    // A raw block has no mode, and its link has its size.
    if (isRaw(link)) return row(name, '', size(link.totalBytes))
    try {
      if (unknown === 0 || reading.isAtHand(link)) {
        const node = await reading.load(link, joinPath(path, name))
        if (isHidden(node)) return ''
        if (node.type === 'directory') return row(name, '/', '')
        return row(name, '', node.type === 'file' ? size(node.size) : 'link')
      }
    } catch (error) {
      if (!(error instanceof BlockTimeoutError)) throw error
    }
    unknown++
    return ''
  }

  await inParallel([...entries.entries()], LOADS_AT_ONCE, async ([index, entry]) => {
    rows[index] = await rowOf(entry)
    await shareThread()
  })
  const title = escapeHtml(path === '' ? '/' : `/${path}/`)
  const note = `<p>${counted(unknown, 'entry', 'entries')} cannot be fetched now.</p>\n`
  const page = `<!doctype html>
<meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>${title}</title><style>${STYLE}</style>
<h1>${title}</h1>
<table>
${path === '' ? '' : row('..', '/', '')}${rows.join('')}</table>
${unknown > 0 ? note : ''}`
  return { page: Buffer.from(page), isWhole: unknown === 0 }
}

function row(name: string, slash: string, about: string): string {
  const href = escapeHtml(`./${encodeURIComponent(name)}${slash}`)
  return `<tr><td><a href="${href}">${escapeHtml(name)}${slash}</a><td>${about}\n`
}
