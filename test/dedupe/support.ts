import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { onTestFinished } from 'vitest'
import { Batch } from '../../src/dedupe/batch.js'
import { JsonKey } from '../../src/dedupe/json-key.js'
import { BIN } from '../support/cli.js'
import { temporaryFolder } from '../support/temporary-folder.js'

/** `softstate dedupe` with its input left open. Output is read as Latin-1, to keep every byte. */
export function startDedupe(args, { wrapper = [], stdin = 'pipe', stdout = 'pipe' } = {}) {
  const [program, ...rest] = [...wrapper, process.execPath, BIN, 'dedupe', ...args]
  const child = spawn(program, rest, { stdio: [stdin, stdout, 'pipe'] })
  onTestFinished(() => void child.kill('SIGKILL'))
  const output = { stdout: '', stderr: '' }
  for (const name of ['stdout', 'stderr']) {
    child[name]?.setEncoding('latin1').on('data', (text) => (output[name] += text))
  }
  // It may rightly stop before it has read everything.
  child.stdin?.on('error', () => {})
  const ended = once(child, 'close').then(([code, signal]) => ({ code: code ?? signal, ...output }))
  return { child, output, ended }
}

export function dedupe(args, input = '', options = {}) {
  const { child, ended } = startDedupe(args, options)
  child.stdin?.end(input)
  return ended
}

export const clean = (stdout) => ({ code: 0, stdout, stderr: '' })
export const asBytes = (text) => Buffer.from(text).toString('latin1')
export const linesOf = (items) => items.map((item) => `${item}\n`).join('')
export const numberedLines = (count) =>
  linesOf(Array.from({ length: count }, (_, at) => `line ${at}`))

export function fileWith(content, name = 'input.txt') {
  const file = join(temporaryFolder(), name)
  writeFileSync(file, content)
  return file
}

const batch = new Batch('stored')

/** The bytes that are stored for a line of JSON, as Latin-1, or `{ problem }`. */
export function idOf(line, ...keys) {
  const key = new JsonKey(batch, keys.length > 0 ? keys : ['id'])
  const problem = key.addRecord(0, batch.load([Buffer.from(`${line}\n`)]) - 1)
  return problem === undefined ? asBytes(batch.id(0)) : { problem }
}
