// Statements that share a round trip cannot have parameters. What goes into their text is numbers,
// hexadecimal digits and a name that the server quoted, and never a user's own characters.
import type { MessageId } from '../../dedup/config.js'
import type { Claim, KeptResult, StoreSettings, Verdict } from '../../inbox/seen-store.js'
import { EXPIRY_STEP, encodeId, keptResult } from '../sql/layout.js'

/** About 3,000 years. Not much more would overflow a timestamp. */
const LONGEST_LIFE_MS = 1e14
const VERDICTS: Record<string, Verdict> = { c: 'claimed', d: 'duplicate', b: 'busy' }

export interface ClaimRow {
  answer: string
}

export type Answer = Pick<Claim, 'verdicts' | 'results'>

export function readAnswer({ answer }: ClaimRow): Answer {
  const [letters, ...kept] = answer.split(',')
  const verdicts = letters.split('').map((letter) => VERDICTS[letter])
  if (kept.length === 0) return { verdicts }
  const [json, fingerprint] = kept.map((hex) =>
    hex === '-' ? null : Buffer.from(hex, 'hex').toString(),
  )
  return { verdicts, results: [keptResult(json, fingerprint)] }
}

/** The SQL for one namespace. It names the schema, since a handler may change the search path. */
export class Statements {
  /**
   * A cursor `WITH HOLD` is run by `COMMIT`, so while this one is open no commit can succeed. And
   * closing it fails if the transaction has failed, or is no longer the one that opened it.
   */
  readonly openGuard: string
  readonly closeGuard = 'CLOSE softstate_guard'
  /** For every namespace, so that one which is no longer used is emptied too. */
  readonly removeExpired: string
  readonly #schema: string
  readonly #namespace: number

  constructor(quotedSchema: string, namespace: number) {
    this.#schema = quotedSchema
    this.#namespace = namespace
    this.openGuard = `DECLARE softstate_guard NO SCROLL CURSOR WITH HOLD FOR
      SELECT ${quotedSchema}.softstate_refuse_commit()`
    // At a stricter level it would fail, and fail handlers, over rows that it only passes by.
    this.removeExpired = `SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
      DELETE FROM ${quotedSchema}.softstate_ids WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM ${quotedSchema}.softstate_ids WHERE expires_at <= now()
      ORDER BY expires_at LIMIT ${EXPIRY_STEP} FOR UPDATE SKIP LOCKED))`
  }

  claim(ids: MessageId[], { retentionMs, expiry }: StoreSettings, ordered = false): string {
    const hexIds = ids.map((id) => encodeId(id).toString('hex'))
    const lifeMs = retentionMs > LONGEST_LIFE_MS ? 'NULL' : retentionMs
    return `CALL ${this.#schema}.softstate_claim(
      ${this.#namespace}, '{${hexIds}}', ${lifeMs}, ${expiry === 'last-seen'}, ${!!ordered}, NULL)`
  }

  keep(id: MessageId, kept: KeptResult): string {
    const [result, fingerprint] = [kept.json, kept.fingerprint].map((text) =>
      text === undefined ? 'NULL' : literal(Buffer.from(text)),
    )
    return `UPDATE ${this.#schema}.softstate_ids
      SET result = ${result}, fingerprint = ${fingerprint} WHERE ${this.#is(id)}`
  }

  has(id: MessageId): string {
    return `SELECT ${this.#fromLive(id)}`
  }

  forget(id: MessageId): string {
    return `DELETE ${this.#fromLive(id)}`
  }

  /** Takes the changes as its parameter. It merges, so consumers undo none of each other's. */
  get saveSettings(): string {
    return `UPDATE ${this.#schema}.softstate_namespaces SET settings = settings || $1::jsonb
      WHERE number = ${this.#namespace}`
  }

  #fromLive(id: MessageId): string {
    return `FROM ${this.#schema}.softstate_ids WHERE ${this.#is(id)} AND expires_at > now()`
  }

  #is(id: MessageId): string {
    return `namespace = ${this.#namespace} AND id = ${literal(encodeId(id))}`
  }
}

function literal(bytes: Buffer): string {
  return `decode('${bytes.toString('hex')}', 'hex')`
}
