import { nameOf, parseTarget } from '../net/names/target.js'
import { InvalidOptionsError } from '../runtime/invalid-options.js'
import type { CidReport, StatusSource, Target } from './types.js'

/** What comes along when a CID or a path is copied out of a sentence. */
const OPENING = '"\'`“‘«(<['
const CLOSING = '"\'`”’»)>].,;:!?'

/**
 * Takes all that `get` takes, or a path in the folder. Of the ways to read the text, the first
 * that leads to something is answered.
 *
 * @throws {InvalidOptionsError} If none does, and the text is neither a target nor clearly a path.
 */
export function lookUp(typed: string, { inspect }: Pick<StatusSource, 'inspect'>): CidReport {
  const answer = (target: Target): CidReport =>
    inspect?.(target) ?? { held: false, summary: 'It holds no content.' }
  const [whole, bare] = [typed.trim(), withoutPunctuation(typed.trim())]
  const texts = bare === '' ? [whole] : [whole, bare]
  const parsed = texts.map(asTarget)
  const targets = parsed.filter((each): each is Target => !(each instanceof Error))
  const answers = [...targets, ...texts.map(asPath)].map(answer)
  const found = answers.find(({ held }) => held)
  if (found) return found
  // Why it is left out, as a target if it reads as one.
  const explained = answers.slice(0, targets.length || undefined).find(({ file }) => file)
  if (explained || targets.length > 0) return explained ?? answers[0]
  const refusal = parsed.at(-1) as Error
  if (/^(\w+:\/\/|\/ip[fn]s\/)/.test(bare)) throw refusal
  if (/[./]/.test(bare || whole)) return answers[0]
  // A bare word is as likely a mistyped CID as a file that is not there.
  throw new InvalidOptionsError(`${refusal.message} No file or folder has that name either.`)
}

function withoutPunctuation(text: string): string {
  let [start, end] = [0, text.length]
  while (start < end && OPENING.includes(text[start])) start++
  while (start < end && CLOSING.includes(text[end - 1])) end--
  return text.slice(start, end)
}

function asTarget(text: string): Target | Error {
  try {
    const target = parseTarget(text)
    const path = target.path.join('/')
    return target.kind === 'cid' ? { cid: target.cid, path } : { name: nameOf(target.name), path }
  } catch (error) {
    return error as Error
  }
}

function asPath(text: string): Target {
  const names = text.split('/').filter((name) => name !== '' && name !== '.')
  return { path: names.join('/') }
}
