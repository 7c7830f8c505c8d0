// Follows the paths of the keys through a line. Addresses are returned as in json-syntax.ts.
import {
  byteAt,
  CLOSE_ARRAY,
  CLOSE_OBJECT,
  COMMA,
  isShortInteger,
  lastEscapeAt,
  OPEN_ARRAY,
  OPEN_OBJECT,
  QUOTE,
  skipColon,
  skipSpace,
  skipString,
  skipValue,
  startLine,
} from './json-syntax'
import { text } from './text'

const ABSENT = -1

/** The host's, which has a JSON parser to decode the name. */
declare function stepWithEscapedName(parent: Step, start: i32, end: i32): Step | null

/** A field or array element on the way to a wanted value, and the value that the line has there. */
class Step {
  /** As `JSON.stringify` writes it, with its quotes. */
  name: usize = 0
  nameBytes: i32 = 0
  /** The array element that the name stands for, if any. */
  index: i32 = ABSENT
  firstChild: Step | null = null
  sibling: Step | null = null
  start: i32 = ABSENT
  end: i32 = ABSENT
  isEscaped: bool = false
}

export function addStep(parent: Step | null, name: usize, nameBytes: i32, index: i32): Step {
  const step: Step = { name, nameBytes, index }
  if (parent) {
    step.sibling = parent.firstChild
    parent.firstChild = step
  }
  return step
}

export function scan(root: Step, start: i32, end: i32): i32 {
  startLine()
  const valueEnd = follow(skipSpace(text + start), root)
  if (valueEnd < 0) return ~valueEnd - text
  const position = skipSpace(valueEnd) - text
  return position === end ? ABSENT : position
}

export function startOf(step: Step): i32 {
  return step.start
}

export function endOf(step: Step): i32 {
  return step.end
}

export function isPlain(step: Step): bool {
  const start = text + step.start
  return byteAt(start) === QUOTE ? !step.isEscaped : isShortInteger(start, text + step.end)
}

/** Reads a value that is on a path. It recurses no deeper than the longest path. */
function follow(start: i32, step: Step): i32 {
  // Of two fields with one name, the last counts.
  forgetChildren(step)
  const first = step.firstChild ? byteAt(start) : ABSENT
  let end: i32
  if (first === OPEN_OBJECT) end = followObject(start, step)
  else if (first === OPEN_ARRAY) end = followArray(start, step)
  else end = skipValue(start)
  step.start = start - text
  step.end = end - text
  step.isEscaped = lastEscapeAt > start
  return end
}

function forgetChildren(parent: Step): void {
  let step = parent.firstChild
  while (step) {
    step.start = ABSENT
    if (step.firstChild) forgetChildren(step)
    step = step.sibling
  }
}

function followObject(start: i32, parent: Step): i32 {
  let at = skipSpace(start + 1)
  if (byteAt(at) === CLOSE_OBJECT) return at + 1
  while (true) {
    const nameEnd = skipString(at)
    if (nameEnd < 0) return nameEnd
    const step =
      lastEscapeAt > at
        ? stepWithEscapedName(parent, at - text, nameEnd - text)
        : stepNamed(parent, at, nameEnd)
    at = skipColon(nameEnd)
    if (at < 0) return at
    at = step ? follow(at, step) : skipValue(at)
    if (at < 0) return at
    at = skipSpace(at)
    if (byteAt(at) !== COMMA) return byteAt(at) === CLOSE_OBJECT ? at + 1 : ~at
    at = skipSpace(at + 1)
  }
}

function followArray(start: i32, parent: Step): i32 {
  let at = skipSpace(start + 1)
  if (byteAt(at) === CLOSE_ARRAY) return at + 1
  let index = 0
  while (true) {
    const step = stepAt(parent, index++)
    at = step ? follow(at, step) : skipValue(at)
    if (at < 0) return at
    at = skipSpace(at)
    if (byteAt(at) !== COMMA) return byteAt(at) === CLOSE_ARRAY ? at + 1 : ~at
    at = skipSpace(at + 1)
  }
}

function stepNamed(parent: Step, start: i32, end: i32): Step | null {
  const bytes = end - start
  let step = parent.firstChild
  while (step) {
    if (step.nameBytes === bytes && memory.compare(start, step.name, bytes) === 0) return step
    step = step.sibling
  }
  return null
}

function stepAt(parent: Step, index: i32): Step | null {
  let step = parent.firstChild
  while (step && step.index !== index) step = step.sibling
  return step
}
