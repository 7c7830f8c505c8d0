import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { closeSync, constants, openSync, readFileSync, writeFileSync, writeSync } from 'node:fs'
import { createServer } from 'node:net'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { dedupe, fileWith, numberedLines } from '../dedupe/support.js'
import { BIN, Cli } from '../support/cli.js'
import { temporaryFolder } from '../support/temporary-folder.js'

const SOON = { timeout: 30_000 }
const CID = 'bafkreihdwdcefgh4dqkjv67uzcmw7ojee6xedzdetojuzjevtenxquvyku'
const PEER = '12D3KooWDpJ7As7BWAwRMfu1VU2WCqNjvq387JEYKDBj4kx6nXTN'

/** Nothing reads its output, beyond what fills the buffers on the way. */
function startUnread(...args) {
  const child = spawn(process.execPath, [BIN, ...args], { stdio: ['ignore', 'pipe', 'ignore'] })
  onTestFinished(() => void child.kill('SIGKILL'))
  const chunks = []
  // With this listener the stream does not start to flow, even once the child has gone.
  child.stdout.on('readable', () => {})
  const exited = once(child, 'exit').then(([code, signal]) => code ?? signal)
  return {
    hasOutput: () => vi.waitFor(() => expect(child.stdout.readableLength).not.toBe(0), SOON),
    stop: (signal) => child.kill(signal) && exited,
    async output() {
      for await (const chunk of child.stdout) chunks.push(chunk)
      return Buffer.concat(chunks).toString()
    },
  }
}

test.each(['SIGINT', 'SIGTERM', 'SIGHUP'])(
  'one %s ends dedupe by that signal, though its reader has stalled',
  async (signal) => {
    const run = startUnread('dedupe', fileWith(numberedLines(300_000)))
    await run.hasOutput()
    expect(await run.stop(signal)).toBe(signal)
  },
)

test('its state is saved then, so that the next run starts at the line that was cut', async () => {
  const input = numberedLines(100_000)
  const args = ['--state', temporaryFolder(), fileWith(input)]
  const run = startUnread('dedupe', ...args)
  await run.hasOutput()
  expect(await run.stop('SIGINT')).toBe('SIGINT')
  const [first, { stdout: second }] = [await run.output(), await dedupe(args)]
  expect(input.startsWith(first) && input.endsWith(second)).toBe(true)
  expect(first.length + second.length - input.length).toBeGreaterThanOrEqual(0)
  expect(first.length + second.length - input.length).toBeLessThan(1024 * 'line 12345\n'.length)
  expect(second.length).toBeLessThan(input.length)
})

test('a signal ends find by that signal', async () => {
  const silent = createServer((socket) => socket.on('error', () => {})).listen(0, '127.0.0.1')
  onTestFinished(() => void silent.close())
  await once(silent, 'listening')
  const address = `/ip4/127.0.0.1/tcp/${silent.address().port}/p2p/${PEER}`
  const run = startUnread('find', CID, '--peer', address)
  await once(silent, 'connection')
  expect(await run.stop('SIGINT')).toBe('SIGINT')
})

test('a listing that was cut short ends by the signal, and a share with status 0', async () => {
  const folder = temporaryFolder()
  for (let at = 0; at < 4000; at++) writeFileSync(join(folder, `${at}`.padEnd(200, 'x')), '')
  const listing = startUnread('share', folder, '--dry-run')
  await listing.hasOutput()
  expect(await listing.stop('SIGTERM')).toBe('SIGTERM')

  const share = startUnread('share', temporaryFolder(), '--state', temporaryFolder(), '--json')
  await share.hasOutput()
  expect(await share.stop('SIGTERM')).toBe(0)
})

/** A pipe that takes no more. */
function fullPipe() {
  const path = join(temporaryFolder(), 'pipe')
  execFileSync('mkfifo', [path])
  const fd = openSync(path, constants.O_RDWR | constants.O_NONBLOCK)
  onTestFinished(() => closeSync(fd))
  expect(() => {
    for (;;) writeSync(fd, Buffer.alloc(4096))
  }).toThrow('EAGAIN')
  return fd
}

test('one signal ends follow with status 0, though it cannot print its version', async () => {
  const share = new Cli(['share', temporaryFolder(), '--state', temporaryFolder()])
  onTestFinished(() => share.stop('SIGKILL'))
  const [address] = /\/ip4\/\S+/.exec(await share.waitForStdout(/softstate follow /))
  const mark = join(temporaryFolder(), 'handled')
  const args = [
    BIN,
    'follow',
    address,
    '--state',
    temporaryFolder(),
    '--',
    'sh',
    '-c',
    `echo $$ > ${mark}`,
  ]
  const follow = spawn(process.execPath, args, { stdio: ['ignore', fullPipe(), 'ignore'] })
  onTestFinished(() => void follow.kill('SIGKILL'))
  await vi.waitFor(() => expect(readFileSync(mark, 'utf8')).toMatch(/\n/), SOON)
  // Once the command has been reaped, all that is left is to print.
  await vi.waitFor(() => expect(() => process.kill(Number(readFileSync(mark)), 0)).toThrow(), SOON)
  follow.kill('SIGTERM')
  expect(await once(follow, 'exit')).toEqual([0, null])
})
