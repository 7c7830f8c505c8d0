import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { expect, test } from 'vitest'

const ROOT = new URL('../', import.meta.url)
const PAGES = [
  'README.md',
  'CHANGELOG.md',
  ...readdirSync(new URL('docs', ROOT), { recursive: true, encoding: 'utf8' })
    .filter((name) => name.endsWith('.md'))
    .map((name) => `docs/${name}`),
]

const withoutCodeBlocks = (text) => text.replace(/^ *```[\s\S]*?^ *```/gm, '')

/** The anchors that GitHub gives to a page's headings. A repeated one gets `-1`, `-2` and so on. */
function anchorsOf(text) {
  const slugs = [...withoutCodeBlocks(text).matchAll(/^#+ (.+)/gm)].map(([, heading]) =>
    heading
      .replace(/\]\(.*?\)/g, '')
      .toLowerCase()
      .replace(/[^\p{L}\p{N}_ -]/gu, '')
      .replaceAll(' ', '-'),
  )
  return slugs.map((slug, index) => {
    const repeats = slugs.slice(0, index).filter((earlier) => earlier === slug).length
    return repeats === 0 ? slug : `${slug}-${repeats}`
  })
}

function brokenLinks(page, text = readFileSync(new URL(page, ROOT), 'utf8')) {
  const prose = withoutCodeBlocks(text).replace(/`[^`]*`/g, '')
  const links = [...prose.matchAll(/\]\(([^)\s]+)/g)].map(([, link]) => link)
  return links.filter((link) => {
    const target = new URL(link, new URL(page, ROOT))
    if (target.protocol !== 'file:') return false
    if (!existsSync(target)) return true
    if (target.hash === '' || !target.pathname.endsWith('.md')) return false
    const anchor = decodeURIComponent(target.hash.slice(1))
    return !anchorsOf(readFileSync(target, 'utf8')).includes(anchor)
  })
}

test.each(PAGES)('every relative link and anchor in %s resolves', (page) => {
  expect(brokenLinks(page)).toEqual([])
})

test('a missing page, image or anchor is caught, and code and other sites are passed over', () => {
  const text = [
    '[a](gone.md) ![b](gone.png) [c](get.md#gone) [`d`](#gone)',
    '[e](get.md) [f](#first-steps) [g](https://example.com/gone.md) `[h](code.md)`',
    '```\n[i](block.md)\n```',
  ].join('\n')
  expect(brokenLinks('docs/files/README.md', text)).toEqual([
    'gone.md',
    'gone.png',
    'get.md#gone',
    '#gone',
  ])
})

test('anchors drop punctuation, number repeats and ignore comments in code', () => {
  const text =
    '# Flags of `share`\n## What "it" means, too\n```sh\n# no\n```\n## Limits\n### Limits'
  expect(anchorsOf(text)).toEqual(['flags-of-share', 'what-it-means-too', 'limits', 'limits-1'])
})
