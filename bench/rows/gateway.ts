import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { closeSync, ftruncateSync, openSync, readFileSync, writeFileSync, writeSync } from 'node:fs'
import { get, type IncomingMessage } from 'node:http'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { Cleanups, withCleanups } from '../../src/runtime/cleanups.js'
import { Cli } from '../../test/support/cli.js'
import { writeFiles } from '../../test/support/files.js'
import { freePort } from '../../test/support/free-port.js'
import { advantage, type Measurement, type Row, reading } from '../row.js'
import { distantPort } from '../support/distant-port.js'
import { largeFile, noise, startOneKubo, startShare, temporaryFolder } from '../support/sharing.js'

const MIB = 1024 * 1024
const SMALL_BYTES = 12_000
const SMALL_FILES = 10_000
const LARGE_BYTES = 600_000_000
const MIDDLE_BYTES = 100_000_000
const HUGE_BYTES = 10_000_000_000
const COLD_FILES = 100
const SLOW_READERS = 200
const SLOW_SECONDS = 8

/** The same content at both. Each URL ends in a slash. */
interface Gateways {
  softstate: string
  kubo: string
  scratch: string
}

const run = async (program: string, ...args: string[]): Promise<string> =>
  (await promisify(execFile)(program, args)).stdout

async function kept(cleanups: Cleanups, making = temporaryFolder()): Promise<string> {
  const { context, tearDown } = await making
  cleanups.defer(tearDown)
  return context
}

function setUpWith<Context>(
  prepare: (cleanups: Cleanups) => Promise<Context>,
): Row<Context>['setUp'] {
  return async () => {
    const cleanups = new Cleanups()
    const context = await prepare(cleanups).catch(async (error) => {
      await cleanups.run()
      throw error
    })
    return { context, tearDown: () => cleanups.run() }
  }
}

/** A hub, a share of `folder`, and a gateway for its name. */
async function startOurs(cleanups: Cleanups, folder: string, shareFlags: string[] = []) {
  const env = { XDG_STATE_HOME: await kept(cleanups) }
  const start = (...args: string[]): Cli => {
    const cli = new Cli([...args, '--json'], { env })
    cleanups.defer(() => cli.stop())
    return cli
  }
  const [address] = (await start('hub').waitForEvent('ready')).addresses
  const share = await startShare(cleanups, folder, { address }, [
    '--provide',
    'roots',
    ...shareFlags,
  ])
  const origin = await share.waitForEvent('ready')
  await share.waitForEvent('announced')
  const gateway = start('gateway', `/ipns/${origin.name}`, '--peer', address)
  const { url } = await gateway.waitForEvent('ready')
  await gateway.waitForEvent('serving')
  async function servedBytes(): Promise<number> {
    const response = await fetch(new URL('/status.json', origin.status))
    return (await response.json()).serving.bytes
  }
  return { url: url as string, pid: gateway.pid, origin, servedBytes }
}

async function startKuboGateway(cleanups: Cleanups) {
  const port = await freePort()
  const kubo = await startOneKubo(cleanups, { 'Addresses.Gateway': `/ip4/127.0.0.1/tcp/${port}` })
  return { ...kubo, urlOf: (root: string) => `http://127.0.0.1:${port}/ipfs/${root}/` }
}

/** Kubo has the folder in its repository, and our gateway has yet to fetch it. */
async function startBoth(cleanups: Cleanups, folder: string): Promise<Gateways> {
  const [ours, kubo] = await Promise.all([startOurs(cleanups, folder), startKuboGateway(cleanups)])
  const root = await kubo.ipfs('add', '-r', '-Q', '--pin=false', folder)
  return { softstate: ours.url, kubo: kubo.urlOf(root), scratch: await kept(cleanups) }
}

function forBoth(
  measure: (url: string, scratch: string, name: string) => Promise<Measurement['metrics']>,
) {
  const contender = (name: 'softstate' | 'kubo') => async (context: Gateways) => ({
    metrics: await measure(context[name], context.scratch, name),
  })
  return { softstate: contender('softstate'), kubo: contender('kubo') }
}

/** Seconds to the first byte and to the last. */
async function download(url: string, bytes: number, ...flags: string[]): Promise<number[]> {
  const format = '%{size_download} %{time_starttransfer} %{time_total}'
  const report = await run(
    'curl',
    '-fsS',
    '--noproxy',
    '*',
    '-o',
    '/dev/null',
    '-w',
    format,
    ...flags,
    url,
  )
  const [size, ...seconds] = report.split(' ').map(Number)
  if (size !== bytes) throw new Error(`${url} gave ${size} bytes, not ${bytes}`)
  return seconds
}

async function secondsPerRequest(...args: string[]): Promise<number> {
  const report = await run('wrk', '-t1', '-c32', '-d1s', ...args)
  if (/Non-2xx|Socket errors/.test(report)) throw new Error(report)
  return 1 / Number(/Requests\/sec: *([\d.]+)/.exec(report)?.[1])
}

const smallPath = (file: number): string => `site/${file % 100}/${file}.css`
const EACH_SMALL_FILE = `
local file = 0
request = function()
  file = (file + 1) % ${SMALL_FILES}
  return wrk.format(nil, wrk.path .. "site/" .. file % 100 .. "/" .. file .. ".css")
end`

function smallFolder(folder: string, files: number): string {
  const next = noise()
  for (let file = 0; file < files; file++)
    writeFiles(folder, { [smallPath(file)]: next(SMALL_BYTES) })
  return folder
}

const small: Row<Gateways> = {
  name: 'gateway-small',
  setUp: setUpWith(async (cleanups) => {
    const both = await startBoth(cleanups, smallFolder(await kept(cleanups), SMALL_FILES))
    const urls = Array.from({ length: SMALL_FILES }, (_, file) => smallPath(file))
      .flatMap((path) => [both.softstate + path, both.kubo + path])
      .values()
    const warm = async (): Promise<void> => {
      for (const url of urls) {
        const body = await (await fetch(url)).arrayBuffer()
        if (body.byteLength !== SMALL_BYTES) throw new Error(`${url} gave ${Buffer.from(body)}`)
      }
    }
    await Promise.all(Array.from({ length: 64 }, warm))
    writeFileSync(join(both.scratch, 'each.lua'), EACH_SMALL_FILE)
    return both
  }),
  contenders: forBoth(async (url, scratch) => ({
    one: await secondsPerRequest(url + smallPath(0)),
    many: await secondsPerRequest('-s', join(scratch, 'each.lua'), url),
  })),
  figures: [
    {
      label: '`gateway`, a cached file of 12 kB',
      unit: 'requests/s',
      value: ({ softstate }) => 1 / softstate.one,
    },
    advantage("`gateway`, a cached file of 12 kB, against Kubo's", {
      metric: 'one',
      peer: 'kubo',
      atLeast: 5,
    }),
    advantage("`gateway`, 10,000 cached files of 12 kB, against Kubo's", {
      metric: 'many',
      peer: 'kubo',
      atLeast: 2,
    }),
  ],
}

const large: Row<Gateways> = {
  name: 'gateway-large',
  setUp: setUpWith(async (cleanups) => {
    const both = await startBoth(cleanups, await kept(cleanups, largeFile(LARGE_BYTES)))
    for (const url of [both.softstate, both.kubo]) await download(`${url}large`, LARGE_BYTES)
    await run('sync')
    return both
  }),
  contenders: forBoth(async (url) => ({
    seconds: (await download(`${url}large`, LARGE_BYTES))[1],
  })),
  figures: [
    reading('`gateway`, a cached file of 600 MB', { metric: 'seconds', unit: 's' }),
    advantage("`gateway`, a cached file of 600 MB, against Kubo's", {
      metric: 'seconds',
      peer: 'kubo',
      atLeast: 2,
    }),
  ],
}

/** Both fetch from one share, to which they are connected. Each round takes a file in a new folder. */
const firstByte: Row<Gateways> = {
  name: 'gateway-first-byte',
  maxRounds: COLD_FILES - 1,
  setUp: setUpWith(async (cleanups) => {
    const port = await freePort()
    const distant = await distantPort(port, 100)
    cleanups.defer(distant.close)
    const flags = [
      '--listen',
      `/ip4/127.0.0.1/tcp/${port}`,
      '--announce',
      `/ip4/127.0.0.1/tcp/${distant.port}`,
    ]
    const folder = smallFolder(await kept(cleanups), COLD_FILES)
    const [ours, kubo] = await Promise.all([
      startOurs(cleanups, folder, flags),
      startKuboGateway(cleanups),
    ])
    await kubo.ipfs('swarm', 'connect', ours.origin.addresses[0])
    const both = { softstate: ours.url, kubo: kubo.urlOf(ours.origin.root) }
    for (const url of Object.values(both)) await download(url + smallPath(0), SMALL_BYTES)
    return { ...both, scratch: writeFiles(await kept(cleanups), { softstate: '1', kubo: '1' }) }
  }),
  contenders: forBoth(async (url, scratch, name) => {
    const file = Number(readFileSync(join(scratch, name), 'utf8'))
    writeFileSync(join(scratch, name), `${file + 1}`)
    // The share closes an idle stream after a second, and each must find it so.
    await sleep(1_200)
    return { seconds: (await download(url + smallPath(file), SMALL_BYTES))[0] }
  }),
  figures: [
    reading('`gateway`, first byte of an uncached file, 100 ms away', {
      metric: 'seconds',
      unit: 's',
    }),
    advantage("`gateway`, first byte of an uncached file, 100 ms away, against Kubo's", {
      metric: 'seconds',
      peer: 'kubo',
      atLeast: 1,
    }),
  ],
}

const fromOrigin: Row<undefined> = {
  name: 'gateway-origin',
  maxRounds: 1,
  contenders: {
    softstate: () =>
      withCleanups(async (cleanups) => {
        const folder = await kept(cleanups, largeFile(MIDDLE_BYTES))
        const { url, servedBytes } = await startOurs(cleanups, folder)
        await download(`${url}large`, 100, '-r', '50000000-50000099')
        const partMb = (await servedBytes()) / 1e6
        await Promise.all(Array.from({ length: 6 }, () => download(`${url}large`, MIDDLE_BYTES)))
        return { metrics: { partMb, copies: (await servedBytes()) / MIDDLE_BYTES } }
      }),
  },
  figures: [
    reading('`gateway`, fetched for 100 bytes from the middle of 100 MB', {
      metric: 'partMb',
      unit: 'MB',
      atMost: 10,
    }),
    reading('`gateway`, fetched for six readers of all of it at once', {
      metric: 'copies',
      unit: 'copies',
      atMost: 1.2,
    }),
  ],
}

/** A sparse file, with no two blocks alike. */
function writeHugeFile(path: string): void {
  const file = openSync(path, 'w')
  ftruncateSync(file, HUGE_BYTES)
  for (let at = 0; at < HUGE_BYTES; at += MIB) writeSync(file, `${at}`, at)
  closeSync(file)
}

/** Each starts at another place, so that they share no block, and takes one chunk a second. */
const slowReaders: Row<undefined> = {
  name: 'gateway-slow-readers',
  maxRounds: 1,
  contenders: {
    softstate: () =>
      withCleanups(async (cleanups) => {
        const folder = await kept(cleanups)
        writeHugeFile(join(folder, 'huge'))
        const { url, pid } = await startOurs(cleanups, folder)
        const opening = Array.from({ length: SLOW_READERS }, async (_, reader) => {
          const range = `bytes=${reader * (HUGE_BYTES / SLOW_READERS)}-`
          const request = get(`${url}huge`, { headers: { range }, agent: false })
          cleanups.defer(() => request.destroy())
          return (await once(request, 'response'))[0] as IncomingMessage
        })
        const responses = await Promise.all(opening)
        for (let second = 0; second < SLOW_SECONDS; second++) {
          await sleep(1_000)
          for (const response of responses) response.read()
        }
        if (responses.some(({ statusCode, destroyed }) => statusCode !== 206 || destroyed))
          throw new Error('A reader was refused or cut off')
        const peakKib = /VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]
        return { metrics: { peakMb: (Number(peakKib) * 1024) / 1e6 } }
      }),
  },
  figures: [
    reading('`gateway`, peak memory with 200 slow readers of a 10 GB file', {
      metric: 'peakMb',
      unit: 'MB',
      atMost: 400,
    }),
  ],
}

export const gatewayRows = [small, large, firstByte, fromOrigin, slowReaders]
