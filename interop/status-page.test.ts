import { randomBytes } from 'node:crypto'
import { mkdirSync, renameSync, truncateSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import type { Browser } from 'playwright-core'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { cidOf } from '../test/support/cids.js'
import { Cli } from '../test/support/cli.js'
import { freeAddress, freePort } from '../test/support/free-port.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'
import { launchChromium } from './support/chromium.js'

const MARKUP = '<img src=x onerror=alert(1)> & <b>名前'

let browser: Browser
beforeAll(async () => {
  browser = await launchChromium()
})
afterAll(() => browser?.close())

function start(...args) {
  const cli = new Cli(args, { env: { XDG_STATE_HOME: temporaryFolder() } })
  onTestFinished(() => cli.stop('SIGKILL'))
  return cli
}

/** A real share, whose folder and one of whose files are named like markup. */
async function startShare() {
  const folder = join(temporaryFolder(), MARKUP)
  mkdirSync(folder)
  writeFileSync(join(folder, `${MARKUP}.txt`), 'hello')
  writeFileSync(join(folder, 'plain.txt'), 'plain')
  const args = [
    'share',
    folder,
    '--json',
    '--state',
    temporaryFolder(),
    '--listen',
    await freeAddress(),
    // Its page must find nobody there once it has ended.
    '--status-port',
    `${await freePort()}`,
  ]
  const cli = start(...args)
  const restart = () => cli.stop().then(() => start(...args))
  return { cli, folder, restart, ...(await cli.waitForEvent('ready')) }
}

async function open(url, options = {}) {
  const page = await browser.newPage(options)
  onTestFinished(() => page.close())
  const [requests, problems] = [[], []]
  page.on('request', (request) => requests.push(request.url()))
  page.on('pageerror', (error) => problems.push(error.message))
  page.on('console', (message) => problems.push(message.text()))
  await page.goto(url)
  const headline = (name) => page.getByRole('heading', { level: 1, name, exact: true }).waitFor()
  const figure = (label) => page.locator('.figure', { hasText: label }).locator('.value')
  const rows = (title) => page.locator('section', { hasText: title }).locator('tbody tr')
  return { page, requests, problems, headline, figure, rows }
}

test('the page of a share answers first, keeps itself current, and says when it ends', async () => {
  const { cli, folder, status, root, name } = await startShare()
  const { page, requests, problems, headline, figure } = await open(status)
  await headline('Findable, and keeping up')
  expect(await figure('Hashes held').innerText()).toBe('3')
  expect(await page.locator('#names').innerText()).toContain(root)
  expect(await figure('Sample found').innerText()).toMatch(/^(\d) of \1$/)
  await page.context().grantPermissions(['clipboard-read', 'clipboard-write'])
  await page.getByRole('button', { name: 'Copy the name' }).click()
  await page.getByText('Copied').waitFor()
  expect(await page.evaluate('navigator.clipboard.readText()')).toBe(`/ipns/${name}`)
  for (const plot of [/^Due over the next cycle/, /^Records sent/]) {
    const bars = page.getByRole('img', { name: plot }).locator('span')
    const heights = await bars.evaluateAll((all) => all.map((bar) => bar.offsetHeight))
    expect(Math.max(...heights)).toBeGreaterThan(100)
  }

  writeFileSync(join(folder, 'new.txt'), 'new')
  await figure('Announced').getByText('4').waitFor()
  expect(problems).toEqual([])
  expect(requests.filter((url) => !url.startsWith(status))).toEqual([])

  await cli.stop()
  await headline('No answer')
})

test('it looks up one CID, and shows names as text', async () => {
  const { status, folder, root, name } = await startShare()
  const { page, headline } = await open(status)
  await headline('Findable, and keeping up')
  async function lookUp(cid, answer) {
    await page.getByLabel('Look up a CID').fill(` ${cid} `)
    await page.keyboard.press('Enter')
    await page.locator('output').getByText(answer).waitFor()
  }
  await lookUp(cidOf('absent'), 'Not part of the shared folder.')
  await lookUp('<b>nonsense', 'is not a CID')
  await lookUp(`https://gateway.example/ipfs/${root}/plain.txt`, `${cidOf('plain')}`)
  await lookUp(`/ipns/${name}/later.txt`, 'Not part of the shared folder.')
  writeFileSync(join(folder, 'later.txt'), 'later')
  await page
    .locator('output')
    .getByText(`${cidOf('later')}`)
    .waitFor()
  await lookUp(cidOf('hello'), /^Announced\. Due /)
  expect(await page.locator('#cid-file').innerText()).toBe(`${MARKUP}.txt`)
  expect(await page.locator('#subject').innerText()).toBe(folder)
  expect(await page.locator('img, b').count()).toBe(0)
  // The policy would stop a later mistake too.
  await expect(page.evaluate("document.body.innerHTML = '<b>'")).rejects.toThrow('TrustedHTML')
})

test('the answer for one CID does not stand under the next while that is looked up', async () => {
  const { status } = await startShare()
  const { page, headline } = await open(status)
  await headline('Findable, and keeping up')
  const [box, output] = [page.getByLabel('Look up a CID'), page.locator('output')]
  await box.fill('./plain.txt')
  await box.press('Enter')
  await output.getByText(/^Announced\. Due /).waitFor()

  const { promise: released, resolve: release } = Promise.withResolvers()
  await page.route(`**/cid/${cidOf('absent')}`, (route) => released.then(() => route.continue()))
  await box.fill(`${cidOf('absent')}`)
  await box.press('Enter')
  expect((await output.innerText()).trim()).toBe('Looking it up…')
  release()
  await output.getByText('Not part of the shared folder.').waitFor()
})

test('the page of a follower shows duplicates, and fits a phone in light and dark', async () => {
  const share = await startShare()
  const follower = start('follow', share.addresses[0])
  const [url] = (await follower.waitForStderr('Status page')).match(/http:\S+/)
  const backgrounds = new Set()
  for (const [address, colorScheme, verdict] of [
    [share.status, 'light', 'Findable, and keeping up'],
    [url, 'dark', 'In step, and keeping up'],
  ]) {
    const { page, headline } = await open(address, {
      colorScheme,
      viewport: { width: 320, height: 640 },
    })
    await headline(verdict)
    expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(320)
    backgrounds.add(await page.evaluate('getComputedStyle(document.body).backgroundColor'))
  }
  expect(backgrounds.size).toBe(2)

  const { figure } = await open(url)
  expect(await figure('Link').innerText()).toBe('Direct')
  // A share that starts again tells the same root anew.
  await share.restart()
  await figure('Duplicates dropped')
    .getByText(/^[1-9]/)
    .waitFor()
})

test('the focus stays on Copy through a copy, and through a change of what it copies', async () => {
  const { cli, folder, status } = await startShare()
  const { page, headline, problems } = await open(status)
  await headline('Findable, and keeping up')
  await page.context().grantPermissions(['clipboard-read', 'clipboard-write'])
  await page.keyboard.press('Tab')
  await page.keyboard.press('Tab')
  writeFileSync(join(folder, 'new.txt'), 'new')
  const { root } = await cli.waitForEvent('changed')
  const shown = page.locator('#names').getByText(root)
  // So that a refresh comes while the button says "Copied".
  await page.route(
    '**/view.json',
    (route) => page.keyboard.press('Enter').then(() => route.continue()),
    { times: 1 },
  )
  await page.waitForResponse('**/view.json')
  await page.waitForResponse('**/view.json')
  await shown.waitFor()
  expect(await page.evaluate('document.activeElement.ariaLabel')).toBe('Copy the root')
  await page.keyboard.press('Enter')
  await expect.poll(() => page.evaluate('navigator.clipboard.readText()')).toBe(root)
  expect(problems).toEqual([])
})

test.each(['at the start', 'later'])('hashing a 600 GB file %s shows as a bar', async (when) => {
  const folder = temporaryFolder()
  writeFileSync(join(folder, 'small'), 'small')
  // Sparse, and too large to be hashed before the page is read. It comes whole, as one change.
  const large = join(temporaryFolder(), 'large')
  writeFileSync(large, '')
  truncateSync(large, 600e9)
  const addLarge = () => renameSync(large, join(folder, 'large'))
  if (when !== 'later') addLarge()
  const cli = start('share', folder, '--json', '--settle', '0')
  const [url] = (await cli.waitForStderr('Importing')).match(/http:\S+/)
  const { page } = await open(url)
  if (when === 'later') await cli.waitForEvent('ready').then(addLarge)
  await page.getByRole('meter', { name: 'Hashing' }).waitFor()
  await page.getByText(/^[\d.]+ [MG]B of 600 GB/).waitFor()
  expect(cli.stdout.join()).not.toContain(when === 'later' ? 'changed' : 'ready')
})

test('the page of a mirror shows its update, an origin that is away, and finds a path', async () => {
  const share = await startShare()
  const mirror = start('mirror', share.addresses[0], temporaryFolder(), '--json')
  const { status } = await mirror.waitForEvent('ready')
  const { page } = await open(status)
  await page.locator('#details div', { hasText: 'Origin' }).getByText('Connected').waitFor()
  await mirror.waitForEvent('mirrored')
  await page.getByLabel('Look up a CID').fill('plain.txt')
  await page.keyboard.press('Enter')
  await page
    .locator('output')
    .getByText(`${cidOf('plain')}`)
    .waitFor()

  // The mirror hears of the version only once the origin is frozen, so its update lasts.
  process.kill(mirror.pid, 'SIGSTOP')
  writeFileSync(join(share.folder, 'new.bin'), randomBytes(3e6))
  const { root } = await share.cli.waitForEvent('changed')
  await share.cli.waitForEvent('named', { root })
  process.kill(share.cli.pid, 'SIGSTOP')
  process.kill(mirror.pid, 'SIGCONT')
  await page.getByRole('meter', { name: 'Updating' }).waitFor()
  process.kill(share.cli.pid, 'SIGCONT')
  await mirror.waitForEvent('mirrored', { root })
  await page.getByRole('meter', { name: 'Updating' }).waitFor({ state: 'detached' })

  await share.cli.stop()
  await page.locator('#details').getByText('Away, or out of reach').waitFor()
})

test('the page of a hub shows who is connected, and how near each host is to its limits', async () => {
  const hub = start('hub', '--json', '--limit', 'recordsPerHost=4')
  const { status, addresses } = await hub.waitForEvent('ready')
  const folder = temporaryFolder()
  writeFileSync(join(folder, 'a'), 'a')
  const share = await start('share', folder, '--json', '--peer', addresses[0]).waitForEvent('ready')
  const { page, rows, problems } = await open(status, { viewport: { width: 320, height: 640 } })
  await rows('Hosts').getByText('2 of 4').waitFor()
  const meter = rows('Hosts').getByRole('meter', { name: 'Records' })
  expect(await meter.getAttribute('aria-valuenow')).toBe('50')
  expect(await rows('Connected peers').innerText()).toContain(share.addresses[0].split('/').at(-1))
  expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(320)
  expect(problems).toEqual([])
})

test('the page of a mirror names a file that it set aside and where it is, after a restart too', async () => {
  const [share, copy] = [await startShare(), temporaryFolder()]
  const args = ['mirror', share.addresses[0], copy, '--json', '--state', temporaryFolder()]
  const first = start(...args)
  await first.waitForEvent('mirrored')
  writeFileSync(join(copy, `${MARKUP}.txt`), 'mine')
  const { to } = await first.waitForEvent('set-aside')
  async function expectListedBy(mirror) {
    const { page, rows } = await open((await mirror.waitForEvent('ready')).status)
    await rows('Set aside').waitFor()
    expect(await rows('Set aside').locator('td').allInnerTexts()).toEqual([`${MARKUP}.txt`, to])
    expect(await page.locator('img, b').count()).toBe(0)
  }
  await expectListedBy(first)
  await first.stop()
  await expectListedBy(start(...args))
})
