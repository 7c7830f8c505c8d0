import { expect, test } from 'vitest'
import { parseCount, parseDuration } from '../../src/cli/arguments.js'
import { runCli } from '../support/cli.js'

test.each([
  ['1M', '1min', '1mo'],
  ['3 M', '3 min', '3 mo'],
  ['1y6m', '1y6min', '1y6mo'],
  ['1m15d', '1min15d', '1mo15d'],
])('the duration %s is refused, with both spellings', (text, minutes, months) => {
  expect(() => parseDuration(text)).toThrow(`${minutes} for minutes, or ${months} for months`)
  expect(parseDuration(months)).toBeGreaterThan(parseDuration(minutes))
})

test.each([
  ['40m', 2400],
  ['1MIN', 60],
  ['1H30M', 5400],
  ['1M30S', 90],
  ['1d5m', 86_700],
])('the duration %s has one reading', (text, seconds) => {
  expect(parseDuration(text)).toBe(seconds * 1000)
})

test.each(['100.000', '100,000', '1M', ''])('the count "%s" is refused', (text) => {
  expect(() => parseCount(text)).toThrow('whole number')
})

test.each([
  ['dedupe --redis redis://:secret@127.0.0.1:0 --redis=redis://127.0.0.1:0', '--redis'],
  ['dedupe --invalid skip --invalid pass', '--invalid'],
  ['share nowhere --state a --state b', '--state'],
  ['find nothing --timeout 30s --timeout 1s', '--timeout'],
  ['follow nobody --stale-after 1s --stale-after 2s', '--stale-after'],
  ['status --cid a --cid b', '--cid'],
])('%s is wrong usage', async (line, flag) => {
  expect(await runCli(line.split(' '))).toEqual({
    code: 2,
    stdout: [],
    stderr: [`error: ${flag} was given twice, with different values. Give one.`],
  })
})

test('a flag may be repeated with the same value', async () => {
  expect((await runCli(['dedupe', '--retention', '60s', '--retention', '1m'])).code).toBe(0)
})
