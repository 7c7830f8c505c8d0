import { strictJson } from '../common/json.js'
import type { InboxOutcome } from './inbox-types.js'
import type { Claim, KeptResult } from './seen-store.js'
import { IdBusyError, IdConflictError, ResultNotKeptError } from './store-errors.js'

/** Without a limit, a handler that calls `once` with its own id would wait for itself for ever. */
export const DEFAULT_WAIT_MS = 45_000
const MAX_RESULT_BYTES = 65_536
export const MAX_KEPT_BYTES = 2 ** 20
const MAX_FINGERPRINT_LENGTH = 1024
/** No JSON text is empty, so this can stand for a handler that returned nothing. */
const NOTHING = ''

/** A handler's result, with bytes that are kept beside its JSON. */
export interface OnceValue {
  result: unknown
  bytes?: Uint8Array
}

/** One call of `once`: what it keeps of the handler's value, and what it answers. */
export class OnceCall {
  readonly #fingerprint: string | undefined
  readonly #waitMs: number
  #kept: KeptResult | undefined
  #refusal: Error | undefined

  constructor(fingerprint: string | undefined, waitMs: number) {
    this.#waitMs = waitMs
    if (fingerprint === undefined) return
    if (typeof fingerprint !== 'string') throw new TypeError('fingerprint must be a string')
    if (fingerprint.length > MAX_FINGERPRINT_LENGTH) {
      throw new RangeError(
        `fingerprint must have at most ${MAX_FINGERPRINT_LENGTH} characters: give a hash of the request`,
      )
    }
    // Quoted, it has no NUL and no lone surrogate, so every database stores it as it is.
    this.#fingerprint = JSON.stringify(fingerprint)
  }

  /** Without a transaction to undo, the effect stands, so the id is stored even if its result is not. */
  keep({ result, bytes }: OnceValue, claim: Claim): KeptResult {
    this.#kept = { fingerprint: this.#fingerprint }
    try {
      if (bytes && bytes.length > MAX_KEPT_BYTES)
        throw new RangeError(`its body has over ${MAX_KEPT_BYTES} bytes (1 MiB)`)
      this.#kept.json = toJson(result)
      // Copied, since a store in memory holds them, and they may be part of a larger buffer.
      if (bytes?.length) this.#kept.bytes = new Uint8Array(bytes)
    } catch (cause) {
      const canUndo = claim.transaction !== undefined
      const outcome = canUndo ? 'Its transaction was rolled back' : 'The id counts as handled'
      this.#refusal = new ResultNotKeptError(
        `The handler's result cannot be kept: ${(cause as Error)?.message}. ${outcome}`,
        { cause },
      )
      if (canUndo) throw this.#refusal
    }
    return this.#kept
  }

  /** Parsed for the first caller too, so that all get the same. */
  answer(outcome: InboxOutcome, stored: KeptResult | undefined): OnceValue {
    if (outcome === 'busy') {
      throw new IdBusyError(
        `Another call was still handling this id after ${this.#waitMs} ms. A handler that calls once() with its own id waits for itself. For a slow handler, wait longer with waitMs or timeoutMs`,
      )
    }
    const kept = stored ?? this.#kept
    if (kept?.json === undefined && kept?.fingerprint === undefined) throw this.#notKept()
    if (kept.fingerprint !== this.#fingerprint) {
      throw new IdConflictError('This id was handled with another fingerprint')
    }
    if (kept.json === undefined) throw this.#notKept()
    return { result: kept.json === NOTHING ? undefined : JSON.parse(kept.json), bytes: kept.bytes }
  }

  #notKept(): Error {
    return (
      this.#refusal ??
      new ResultNotKeptError(
        'This id was handled, but has no result: it did not go through once(), or its result could not be kept',
      )
    )
  }
}

function toJson(value: unknown): string {
  const json = strictJson(value, 'result') ?? NOTHING
  const mayBeTooLong = 3 * json.length > MAX_RESULT_BYTES
  if (mayBeTooLong && new TextEncoder().encode(json).length > MAX_RESULT_BYTES) {
    throw new RangeError(`its JSON has over ${MAX_RESULT_BYTES} bytes`)
  }
  return json
}
