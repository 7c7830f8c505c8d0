import { createClient } from '@redis/client'
import { expect, onTestFinished, test, vi } from 'vitest'
import { Inbox } from '../packages/core/src/index.js'
import { redisStore } from '../packages/core/src/stores/redis/index.js'
import { clean, dedupe, linesOf, numberedLines, startDedupe } from '../test/dedupe/support.js'
import { heldHandler } from '../test/inbox/contract.js'
import { startRedis, startRedisCluster } from './support/redis.js'

const SOON = { timeout: 30_000 }
const flagsFor = (url) => ['--redis', url, '--namespace', 'logs', '--retention', '1h']

async function redis(...settings) {
  const server = await startRedis(...settings)
  onTestFinished(server.stop)
  return server
}

test('four processes pass each line once between them, each in its own order', async () => {
  const { url } = await redis()
  const lines = Array.from({ length: 30_000 }, (_, at) => `line ${at}`)
  const inputs = [lines, lines, lines.toReversed(), lines.toSorted()]
  const runs = await Promise.all(inputs.map((input) => dedupe(flagsFor(url), linesOf(input))))
  const outputs = runs.map(({ stdout }) => stdout.split('\n').slice(0, -1))
  expect(runs.map(({ code }) => code)).toEqual([0, 0, 0, 0])
  expect(outputs.flat().sort()).toEqual(lines.toSorted())
  for (const [at, output] of outputs.entries()) {
    const passed = new Set(output)
    expect(output).toEqual(inputs[at].filter((line) => passed.has(line)))
  }
})

test.each([
  ['fail', 'a\nb\nc\n'],
  ['finish', 'a\nc\n'],
])('a busy id is waited for, until its holder can %s', async (ending, expected) => {
  const { url } = await redis()
  const client = await createClient({ url }).connect()
  const inbox = await Inbox.open({ store: redisStore(client, { namespace: 'logs' }) })
  const held = heldHandler()
  const outcome = inbox.receive(Buffer.from('b'), held.handler).catch(() => {})
  await held.started
  const { child, output, ended } = startDedupe(flagsFor(url))
  child.stdin.end('a\nb\nc\n')
  await vi.waitFor(() => expect(output.stderr).toContain('waiting for a record'), SOON)
  expect(output.stdout).toBe('a\n')
  held[ending]()
  await outcome
  client.destroy()
  expect(await ended).toMatchObject({ code: 0, stdout: expected })
})

test('the address of any node of a cluster will do', async () => {
  const servers = await startRedisCluster()
  for (const server of servers) onTestFinished(server.stop)
  expect(await dedupe(flagsFor(servers[0].url), numberedLines(500))).toEqual(
    clean(numberedLines(500)),
  )
  expect(await dedupe(flagsFor(servers[2].url), numberedLines(501))).toEqual(clean('line 500\n'))
})

test('a server that refuses, hangs or is gone gives one line, without the password', async () => {
  const server = await redis('--requirepass', 'right')
  const run = (password) => dedupe(flagsFor(server.url.replace('//', `//:${password}@`)), 'a\n')
  const failure = (cause) => ({
    code: 1,
    stdout: '',
    stderr: expect.stringMatching(
      `^error: Cannot use Redis at 127.0.0.1:${server.port}: .*${cause}.*\n$`,
    ),
  })
  expect(await run('right')).toEqual(clean('a\n'))
  expect(await run('wrong')).toEqual(failure('WRONGPASS'))
  server.signal('SIGSTOP')
  expect(await run('right')).toEqual(failure('does not answer'))
  await server.kill()
  expect(await run('right')).toEqual(failure('ECONNREFUSED'))
})

test('a server that goes down during a run stops it, and nothing passes unchecked', async () => {
  const server = await redis()
  const { child, output, ended } = startDedupe(flagsFor(server.url))
  child.stdin.write('a\n')
  await vi.waitFor(() => expect(output.stdout).toBe('a\n'), SOON)
  await server.kill()
  child.stdin.write('b\n')
  expect(await ended).toEqual({
    code: 1,
    stdout: 'a\n',
    stderr: expect.stringMatching(/^error: Redis failed: .*\n$/),
  })
})

test('a cluster is found by a user who may not run INFO', async () => {
  const servers = await startRedisCluster()
  for (const server of servers) {
    onTestFinished(server.stop)
    const client = await createClient({ url: server.url }).connect()
    await client.aclSetUser('app', ['on', '>word', '~*', '+@all', '-@dangerous'])
    client.destroy()
  }
  const flags = flagsFor(servers[0].url.replace('//', '//app:word@'))
  expect(await dedupe(flags, numberedLines(500).repeat(2))).toEqual(clean(numberedLines(500)))
})

test('a server that may evict ids is refused, unless that is accepted', async () => {
  const { url } = await redis('--maxmemory', '4mb', '--maxmemory-policy', 'allkeys-lru')
  expect(await dedupe(flagsFor(url), 'a\n')).toEqual({
    code: 1,
    stdout: '',
    stderr: expect.stringMatching(/^error: .*allkeys-lru.*--accept-eviction.*\n$/),
  })
  expect(await dedupe([...flagsFor(url), '--accept-eviction'], 'a\na\n')).toEqual(clean('a\n'))
})

test('a namespace refuses another key, whose values would pass for repeats', async () => {
  const { url } = await redis()
  const run = (key, input) => dedupe([...flagsFor(url), '--key', key], input)
  expect((await run('typo', '{"order":1}\n')).code).toBe(1)
  expect(await run('order', '{"order":1}\n')).toEqual(clean('{"order":1}\n'))
  expect(await run('user', '{"user":1}\n')).toEqual({
    code: 2,
    stdout: '',
    stderr: expect.stringContaining('logs was made with --key order'),
  })
})
