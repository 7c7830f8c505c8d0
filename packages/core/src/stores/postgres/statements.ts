// Statements that share a round trip cannot have parameters. What goes into their text is numbers,
// hexadecimal digits and a name that the server quoted, and never a user's own characters.
import type { MessageId } from '../../dedup/config.js'
import type { Claim, KeptResult, StoreSettings, Verdict } from '../../inbox/seen-store.js'
import { EXPIRY_STEP, encodeId, keptResult } from '../sql/layout.js'
import { namespaceNumber } from '../sql/namespace-number.js'

/** About 3,000 years. Not much more would overflow a timestamp. */
const LONGEST_LIFE_MS = 1e14
const VERDICTS: Record<string, Verdict> = { c: 'claimed', d: 'duplicate', b: 'busy' }

/** In the place of a claim, for a transaction that is for no id. */
export const CLAIM_NOTHING = "SELECT 'c' AS answer"

export const CHECK_INTERVAL = 'client_connection_check_interval'
const CHECK_MS = 50
/** Otherwise a server in a long query holds the ids of a client that is gone until it ends. */
export const WATCHED_BEGIN = `BEGIN; SET LOCAL ${CHECK_INTERVAL} = ${CHECK_MS}`

export const IDLE_LIMIT = 'idle_in_transaction_session_timeout'
/** A consumer that is alive ends its transaction first, and gives the better error. */
const IDLE_MARGIN_MS = 2000
const LONGEST_IDLE_MS = 2 ** 31 - 1

export interface ClaimRow {
  answer: string
}

export interface Answer extends Pick<Claim, 'verdicts' | 'results'> {
  /** The transaction's id, where the claim tells it. */
  xid?: string
}

export function readAnswer({ answer }: ClaimRow): Answer {
  if (answer.startsWith('c,')) return { verdicts: ['claimed'], xid: answer.slice('c,'.length) }
  const [letters, ...rest] = answer.split(',')
  if (letters !== 'd') return { verdicts: Array.from(letters, (letter) => VERDICTS[letter]) }
  const [json, fingerprint, bytes = null] = rest.map((hex) =>
    hex === '-' ? null : Buffer.from(hex, 'hex'),
  )
  const result = keptResult(json?.toString() ?? null, fingerprint?.toString() ?? null, bytes)
  return { verdicts: ['duplicate'], results: [result] }
}

export function boundedLife(retentionMs: number): number {
  return retentionMs > LONGEST_LIFE_MS ? Infinity : retentionMs
}

interface Place {
  /** Quoted. */
  schema: string
  namespace: number
  begin: string
  /** The setting `role` of the pool's sessions. */
  role: string
  /** Their `IDLE_LIMIT`, or 0 for none. Asking for it in each claim would add a quarter to its cost. */
  idleMs: number
}

/** The SQL for one namespace. It names the schema, since a handler may change the search path. */
export class Statements {
  /**
   * A cursor `WITH HOLD` is run by `COMMIT`, so while this one is open no commit can succeed. And
   * closing it fails if the transaction has failed, or is no longer the one that opened it.
   */
  readonly openGuard: string
  readonly closeGuard = 'CLOSE softstate_guard'
  /**
   * Gives a row for each that was due. One that a raised retention keeps gets its new time. It is for
   * every namespace, so that one which is no longer used is emptied too.
   */
  readonly removeExpired: string
  readonly catalogVersion: string
  readonly #begin: string
  readonly #schema: string
  readonly #namespace: number
  readonly #lockSeed: number
  readonly #takeOwnRole: string
  readonly #longestIdleMs: number

  constructor({ schema, namespace, begin, role, idleMs }: Place) {
    this.#longestIdleMs = idleMs || LONGEST_IDLE_MS
    this.#begin = begin
    this.#schema = schema
    this.#namespace = namespace
    // Advisory locks belong to the whole database, and another schema may have the same namespace.
    this.#lockSeed = namespaceNumber(`${schema}.${namespace}`)
    this.#takeOwnRole = `SELECT set_config('softstate.role', current_setting('role'), true),
      set_config('role', convert_from(decode(${hexOf(role)}, 'hex'), 'UTF8'), true)`
    this.catalogVersion = `${schema}.softstate_catalog_version()`
    this.openGuard = `DECLARE softstate_guard NO SCROLL CURSOR WITH HOLD FOR
      SELECT ${schema}.softstate_refuse_commit()`
    // At a stricter level it would fail, and fail handlers, over rows that it only passes by.
    this.removeExpired = `SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
      WITH due AS (
        SELECT ctid AS place, ${schema}.softstate_expiry(namespace, seen_at, kept_until) AS expiry
        FROM ${schema}.softstate_ids WHERE kept_until <= now()
        ORDER BY kept_until LIMIT ${EXPIRY_STEP} FOR UPDATE SKIP LOCKED
      ), removed AS (
        DELETE FROM ${schema}.softstate_ids
        WHERE ctid = ANY (ARRAY(SELECT place FROM due WHERE expiry <= now()))
      ), kept AS (
        UPDATE ${schema}.softstate_ids
        SET kept_until = ${schema}.softstate_expiry(namespace, seen_at, kept_until)
        WHERE ctid = ANY (ARRAY(SELECT place FROM due WHERE expiry > now()))
      ) SELECT FROM due`
  }

  /** Begins a transaction with `claim`. */
  opening(claim: string, handlerMs: number | undefined): string {
    return `${this.#begin}; ${this.withIdleLimit(claim, handlerMs)}`
  }

  /** As `opening` with a `claimMany` of one id. It waits for no lock, and may fail in its place. */
  briefOpening(id: MessageId, settings: StoreSettings, handlerMs: number | undefined): string {
    const checkMs = this.#begin === WATCHED_BEGIN ? CHECK_MS : undefined
    const limits = `${textOf(checkMs)}, ${textOf(this.#idleLimitMs(handlerMs))}`
    return `BEGIN; SELECT ${this.#schema}.softstate_claim_one(${this.#namespace}, '${hexId(id)}', ${lifeOf(settings)}, ${this.#lockSeed}, ${limits}) AS answer`
  }

  claimMany(ids: MessageId[], settings: StoreSettings, ordered: boolean, waitMs: number): string {
    return `SELECT ${this.#schema}.softstate_claim_many(
      ${this.#namespace}, '{${ids.map(hexId)}}', ${lifeOf(settings)}, ${!!ordered}, ${waitMs}) AS answer`
  }

  /**
   * Makes a claim also have the server end its transaction if the consumer falls silent past the
   * handler's deadline, as when its machine vanishes. A stricter limit of the session's stays.
   */
  withIdleLimit(claim: string, handlerMs: number | undefined): string {
    const ms = this.#idleLimitMs(handlerMs)
    return ms === undefined ? claim : `${claim}, set_config('${IDLE_LIMIT}', '${ms}', true)`
  }

  /** The handler may have taken a role with no right to these tables. Its commit still has it. */
  keep(id: MessageId, { json, fingerprint, bytes }: KeptResult): string[] {
    return [
      this.#takeOwnRole,
      `SELECT ${this.#schema}.softstate_keep(${this.#namespace},
      '${hexId(id)}', ${hexOf(json)}, ${hexOf(fingerprint)}, ${hexOf(bytes)}, current_setting('softstate.role'))`,
    ]
  }

  has(id: MessageId): string {
    return `SELECT ${this.#fromLive(id)}`
  }

  forget(id: MessageId): string {
    return `DELETE ${this.#fromLive(id)}`
  }

  #idleLimitMs(handlerMs = Infinity): number | undefined {
    const ms = Math.ceil(handlerMs) + IDLE_MARGIN_MS
    return ms > this.#longestIdleMs ? undefined : ms
  }

  #fromLive(id: MessageId): string {
    return `FROM ${this.#schema}.softstate_ids
      WHERE namespace = ${this.#namespace} AND id = decode('${hexId(id)}', 'hex')
      AND ${this.#schema}.softstate_expiry(namespace, seen_at, kept_until) > now()`
  }
}

/** The arguments `life_ms` and `renews`. */
function lifeOf({ retentionMs, expiry }: StoreSettings): string {
  return `${boundedLife(retentionMs) === Infinity ? 'NULL' : retentionMs}, ${expiry === 'last-seen'}`
}

function textOf(ms: number | undefined): string {
  return ms === undefined ? 'NULL' : `'${ms}'`
}

function hexId(id: MessageId): string {
  return encodeId(id).toString('hex')
}

function hexOf(text: string | Uint8Array | undefined): string {
  return text === undefined ? 'NULL' : `'${Buffer.from(text).toString('hex')}'`
}
