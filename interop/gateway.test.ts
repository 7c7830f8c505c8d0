import { execFile } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { expect, onTestFinished, test } from 'vitest'
import { Cli, runCli } from '../test/support/cli.js'
import { writeFiles } from '../test/support/files.js'
import { noise } from '../test/support/snapshot.js'
import { temporaryFolder } from '../test/support/temporary-folder.js'
import { launchChromium } from './support/chromium.js'
import { webm } from './support/webm.js'

function start(args, stateDir = temporaryFolder()) {
  const cli = new Cli([...args, '--json', '--state', stateDir])
  onTestFinished(() => cli.stop())
  return cli
}

async function curl(...args) {
  const options = { encoding: 'buffer', maxBuffer: 1e8 } as const
  return (await promisify(execFile)('curl', ['-sS', '--noproxy', '*', ...args], options)).stdout
}

test('in a closed group it serves curl, and after a kill serves its cache with the origin down', async () => {
  const [hub] = (await start(['hub', '--closed']).waitForEvent('ready')).addresses
  const large = noise(30_000_000)
  const folder = writeFiles(temporaryFolder(), { 'docs/index.html': 'docs', large, cold: 'cold' })
  const share = start(['share', folder, '--peer', hub])
  const { name, root } = await share.waitForEvent('ready')
  const stateDir = temporaryFolder()
  const args = ['gateway', `/ipns/${name}`, '--peer', hub, '--cache-size', '50MB']
  const first = start(args, stateDir)
  const ready = await first.waitForEvent('ready')
  expect(`${await curl('-L', `${ready.url}docs`)}`).toBe('docs')
  expect(`${await curl('-i', '-H', 'Host: other.example', ready.url)}`).toContain('403 Forbidden')
  const copy = join(temporaryFolder(), 'large')
  await curl('-r', '0-9999999', '-o', copy, `${ready.url}large`)
  await curl('-C', '-', '-o', copy, `${ready.url}large`)
  expect(readFileSync(copy).equals(large)).toBe(true)
  const metrics = `${await curl(`${new URL('/metrics', ready.status)}`)}`
  expect(metrics).toMatch(/^softstate_gateway_misses_total [1-9]/m)
  expect(metrics).toContain(`softstate_gateway_version{root="${root}"} 1`)
  expect(metrics).toContain('softstate_gateway_cache_limit_bytes 50000000')
  const view = JSON.parse(`${await curl(`${new URL('/view.json', ready.status)}`)}`)
  expect(view.figures.map(({ label }) => label)).toEqual(
    expect.arrayContaining(['Hits', 'Misses', 'Saved', 'Cache']),
  )
  const { stdout } = await first.stop('SIGKILL')
  const events = stdout.map((line) => JSON.parse(line).event)
  expect(events).toEqual([...new Set(events)])
  await share.stop()

  const second = start([...args, '--timeout', '1s'], stateDir)
  const { url, addresses } = await second.waitForEvent('ready')
  expect((await curl(`${url}large`)).equals(large)).toBe(true)
  expect(`${await curl('-i', `${url}cold`)}`).toContain('504 Gateway Timeout')
  const other = await start(args).waitForEvent('ready')
  expect(`${await curl(`${other.url}docs/`)}`).toBe('docs')
  const [withoutSecret] = addresses[0].split('+')
  const stranger = [
    'get',
    `${root}/docs`,
    temporaryFolder(),
    '--peer',
    withoutSecret,
    '--timeout',
    '3s',
  ]
  expect((await runCli(stranger)).code).toBe(1)
  expect((await second.stop()).code).toBe(0)
})

test('Chromium shows names as text, and seeks in a video of which only parts are fetched', async () => {
  const browser = await launchChromium()
  onTestFinished(() => browser.close())
  const page = await browser.newPage()
  const frameOf = (channel) =>
    page.evaluate((channel) => {
      const canvas = Object.assign(document.createElement('canvas'), { width: 640, height: 360 })
      const image = new ImageData(640, 360)
      for (let at = 0; at < image.data.length; at += 4) {
        image.data[at + channel] = 128 + ((at * at) % 127)
        image.data[at + 3] = 255
      }
      canvas.getContext('2d')?.putImageData(image, 0, 0)
      return canvas.toDataURL('image/webp').split(',')[1]
    }, channel)
  const [red, green] = [
    Buffer.from(await frameOf(0), 'base64'),
    Buffer.from(await frameOf(1), 'base64'),
  ]
  const seconds = Math.ceil(100_000_000 / green.length)
  const film = webm(
    Array.from({ length: seconds }, (_, at) => (at < seconds * 0.8 ? red : green)),
    640,
    360,
  )
  const hostile = '<img src=x onerror=alert(1)> #?.txt'
  const folder = writeFiles(temporaryFolder(), { 'film.webm': film, [hostile]: 'plain' })
  const { addresses } = await start(['share', folder]).waitForEvent('ready')
  const { url, status } = await start(['gateway', addresses[0]]).waitForEvent('ready')

  await page.goto(url)
  expect(await page.locator('a').allTextContents()).toEqual([hostile, 'film.webm'])
  await page.getByText(hostile).click()
  expect(await page.textContent('pre')).toBe('plain')
  const [r, g] = await page.evaluate(async (at) => {
    const video = Object.assign(document.createElement('video'), {
      src: '/film.webm',
      preload: 'metadata',
    })
    const event = (name) =>
      new Promise((resolve, reject) => {
        video.addEventListener(name, resolve)
        video.onerror = () => reject(new Error(video.error?.message))
      })
    await event('loadeddata')
    video.currentTime = at
    await event('seeked')
    const context = document.createElement('canvas').getContext('2d') as CanvasRenderingContext2D
    context.drawImage(video, 0, 0)
    return [...context.getImageData(9, 9, 1, 1).data]
  }, seconds - 3)
  expect(g).toBeGreaterThan(r + 50)
  const report = await (await fetch(new URL('/status.json', status))).json()
  expect(report.fetchedBytes).toBeLessThan(film.length / 2)
  expect(report.gatewayUrl).toBe(url)
})
