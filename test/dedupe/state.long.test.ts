import { once } from 'node:events'
import { cpSync, openSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { Inbox } from '@softstate/core'
import { Key } from 'interface-datastore'
import { describe, expect, test, vi } from 'vitest'
import { datastoreStore } from '../../src/stores/datastore/index.js'
import { openStateDatastore } from '../../src/stores/state-datastore.js'
import { temporaryFolder } from '../support/temporary-folder.js'
import { clean, dedupe, fileWith, numberedLines, startDedupe } from './support.js'

const newState = () => ['--state', temporaryFolder()]
const failure = (reason) => ({ code: 1, stdout: '', stderr: expect.stringMatching(reason) })

function copyOf(fixture) {
  const state = newState()
  cpSync(new URL(`../fixtures/${fixture}`, import.meta.url), state[1], { recursive: true })
  return state
}

async function storedSettings([, folder]) {
  const datastore = await openStateDatastore(folder)
  const inbox = await Inbox.open({ store: datastoreStore(datastore, { namespace: 'dedupe' }) })
  await inbox.close().finally(() => datastore.close())
  return inbox.settings
}

test('a state folder of format 1 opens, and its default of 10 million is no cap', async () => {
  const state = copyOf('dedupe-state-v1')
  const input = `{"id":"a"}\n{"id":12345678901234567890}\n{"id":"${'x'.repeat(70)}"}\n{"id":"new"}\n`
  expect(await dedupe([...state, '--key', 'id'], input)).toEqual(clean('{"id":"new"}\n'))
  expect(await dedupe([...state, '--key', 'id'], input)).toEqual(clean(''))
  expect((await storedSettings(state)).maxTrackedMessages).toBe(null)
})

test('one that was filled under a retention, which format 1 did not record, keeps its ids', async () => {
  const state = copyOf('dedupe-state-v1-lines')
  expect(await dedupe(state, `a\nb\n${'x'.repeat(70)}\nc\n`)).toEqual(clean('c\n'))
})

test('one that was filled under --max 3 keeps that cap, until it is cleared', async () => {
  const state = copyOf('dedupe-state-v1-capped')
  expect(await dedupe(state, 'a\nb\nc\n')).toEqual(clean(''))
  expect((await dedupe(state, 'd\n')).stderr).toContain('more than 3 ids')
  expect(await dedupe([...state, '--max', 'none'])).toEqual(clean(''))
  expect(await dedupe(state, 'e\nf\nb\nc\nd\n')).toEqual(clean('e\nf\n'))
})

test('a state folder of format 2 opens, with its keys in any order', async () => {
  const state = copyOf('dedupe-state-v2')
  const input = '{"a":1,"b":"x"}\n{"a":2,"b":"x"}\n'
  expect(await dedupe([...state, '--key', 'b', '--key', 'a'], input)).toEqual(
    clean('{"a":2,"b":"x"}\n'),
  )
  expect((await dedupe([...state, '--key', 'b'])).stderr).toContain('made with --key a --key b')
})

test('--max and --retention are remembered, each until it is changed or cleared', async () => {
  const state = newState()
  for (const [flags, maxTrackedMessages, retentionMs] of [
    ['--max 5 --retention 1h', 5, 3_600_000],
    ['--max 6', 6, 3_600_000],
    ['--retention none', 6, Infinity],
    ['--max none', null, Infinity],
  ]) {
    await dedupe([...state, ...flags.split(' ')], 'a\n')
    expect(await dedupe(state, 'a\n')).toEqual(clean(''))
    expect(await storedSettings(state)).toMatchObject({ maxTrackedMessages, retentionMs })
  }
})

test.each(['', 'b\n'])('a folder that is deleted during a run is an error %j', async (more) => {
  const state = newState()
  const { child, output, ended } = startDedupe(state)
  child.stdin.write('a\n')
  await vi.waitFor(() => expect(output.stdout).toBe('a\n'), { timeout: 30_000 })
  rmSync(state[1], { recursive: true })
  child.stdin.end(more)
  expect(await ended).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/^error: .*deleted.*\n$/),
  })
})

test.runIf(process.platform === 'linux').each([
  ['a\npar', 'a\npar\npartial\n'],
  ['a\n', 'a\npartial\n'],
])('a record appended to %j gets a line of its own', async (before, after) => {
  const file = fileWith(before)
  await dedupe(newState(), 'partial\n', { stdout: openSync(file, 'a') })
  expect(readFileSync(file, 'utf8')).toBe(after)
})

test('what passed before a bad line stays recorded, and the key with it', async () => {
  const state = newState()
  expect((await dedupe([...state, '--key', 'typo'], '{"id":1}\n')).code).toBe(1)
  expect((await dedupe([...state, '--key', 'id'], '{"id":1}\noops\n{"id":2}\n')).code).toBe(1)
  for (const other of [['--key', 'name'], []]) {
    const refusal = await dedupe([...state, ...other, '--retention', '1ms'], '{"name":1}\n')
    expect(refusal).toEqual({ ...failure('was made with --key id'), code: 2 })
  }
  expect(await dedupe([...state, '--key', 'id'], '{"id":1}\n{"id":2}\n')).toEqual(
    clean('{"id":2}\n'),
  )
})

test('records that a closed pipe did not take are not recorded', async () => {
  const state = newState()
  const { child, ended } = startDedupe(state)
  await once(child.stdout.destroy(), 'close')
  child.stdin.end('a\nb\n')
  expect(await ended).toEqual(clean(''))
  expect(await dedupe(state, 'a\nb\n')).toEqual(clean('a\nb\n'))
})

test('after SIGKILL a second run passes the rest, and repeats at most one batch', async () => {
  const args = [...newState(), fileWith(numberedLines(100_000))]
  const { child, output, ended } = startDedupe(args)
  child.stdout.on('data', () => output.stdout.length > 200_000 && child.kill('SIGKILL'))
  const runs = [await ended, await dedupe(args)]
  const lines = runs.flatMap(({ stdout }) => stdout.split('\n').slice(0, -1))
  expect(runs.map(({ code }) => code)).toEqual(['SIGKILL', 0])
  expect(new Set(lines).size).toBe(100_000)
  expect(lines.length).toBeLessThanOrEqual(101_024)
})

test('a folder that another process holds is refused, and that process goes on', async () => {
  const state = newState()
  const holder = startDedupe(state)
  holder.child.stdin.write('a\n')
  await vi.waitFor(() => expect(holder.output.stdout).toBe('a\n'), { timeout: 30_000 })
  expect(await dedupe(state, 'b\n')).toEqual(failure(/^error: .* is in use by another process\n$/))
  holder.child.stdin.end('c\n')
  await holder.ended
  expect(await dedupe(state, 'a\nb\nc\n')).toEqual(clean('b\n'))
})

test('a damaged folder is refused, and works again once the file is put back', async () => {
  const state = newState()
  await dedupe(state, 'a\n')
  const folder = join(state[1], 'datastore')
  const table = join(
    folder,
    readdirSync(folder).find((name) => name.endsWith('.ldb')),
  )
  const whole = readFileSync(table)
  writeFileSync(table, whole.with(40, whole[40] ^ 1))
  expect(await dedupe(state, 'a\n')).toEqual(failure(/^error: .* is damaged .*\n$/))
  writeFileSync(table, whole)
  expect(await dedupe(state, 'a\nb\n')).toEqual(clean('b\n'))
})

test.each([
  ['{"version":3}', 'newer softstate'],
  ['{"version":2,"keys":[1]}', 'is damaged'],
  ['{"version":1}', 'is damaged'],
  ['{', 'is damaged'],
])('the settings %s are refused', async (settings, reason) => {
  const state = newState()
  const datastore = await openStateDatastore(state[1])
  await datastore.put(new Key('/softstate/dedupe/settings'), Buffer.from(settings))
  await datastore.close()
  expect(await dedupe(state, 'a\n')).toEqual(failure(reason))
})

test('a lower --max that drops stored ids warns', async () => {
  const state = newState()
  await dedupe(state, numberedLines(20))
  expect(await dedupe([...state, '--max', '20'])).toEqual(clean(''))
  expect((await dedupe([...state, '--max', '10'])).stderr).toContain('the oldest are forgotten')
})

describe.runIf(process.platform === 'linux')('a full disk', () => {
  const input = numberedLines(20_000)

  test('under the store gives one clear line, and a later run passes the rest', async () => {
    const args = [...newState(), fileWith(input)]
    const full = await dedupe(args, '', { wrapper: ['prlimit', '--fsize=100000'] })
    expect(full).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/^error: .*File too large\n$/),
    })
    const { stdout } = await dedupe(args)
    expect(input.startsWith(full.stdout) && input.endsWith(stdout)).toBe(true)
    expect(full.stdout.length + stdout.length - input.length).toBe(1024 * 'line 1234\n'.length)
  })

  test('under the output records nothing that was not written whole', async () => {
    const args = [...newState(), fileWith(input)]
    const file = fileWith(' '.repeat(1_000_000))
    const options = { wrapper: ['prlimit', '--fsize=1000100'], stdout: openSync(file, 'a') }
    expect(await dedupe(args, '', options)).toEqual(
      failure(/^error: Cannot write the output: EFBIG/),
    )
    expect(await dedupe(args)).toEqual(clean(input))
  })
})
