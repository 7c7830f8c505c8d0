import type { MessageId } from '../../dedup/config.js'
import type {
  CallerTransaction,
  Claim,
  JoinedClaim,
  OpenStore,
  StoreContext,
  StoreSettings,
} from '../../inbox/seen-store.js'
import { StoreFailedError } from '../../inbox/store-errors.js'
import { type PostgresClient, type Reply, sqlState } from './connection.js'
import type { Connections } from './connections.js'
import { Expiry } from './expiry.js'
import { joinedClaim } from './joined-claim.js'
import type { Placement } from './migrations.js'
import { Namespace } from './namespace.js'
import { OwnClaim } from './own-claim.js'
import { Setters, type SettingRules } from './setters.js'
import { CLAIM_NOTHING, type ClaimRow, readAnswer, type Statements } from './statements.js'

/** How long a copy waits for the outcome of the first before it is busy. */
const COPY_WAIT_MS = 100
/** A single copy spends that time in these pauses, without a connection. */
const COPY_PAUSES_MS = [5, 20, 75]

/** A lock's timeout, which may also read as a cancel, or a row that is newer than the snapshot. */
const MET_ANOTHER_CLAIM = ['55P03', '57014', '40001']

type ClaimOptions = Parameters<OpenStore['claim']>[1]

/**
 * An id is claimed by inserting its row in the handler's transaction, so the database's own locks
 * are the only reservation. That adds two round trips to the handler's, or one while calls queue,
 * and nothing to the session.
 */
export class OpenPostgresStore<Client extends PostgresClient> implements OpenStore<Client> {
  readonly keepsResults = true
  readonly keepsBytes = true
  readonly sharesTransactions = true
  settings: StoreSettings
  readonly #connections: Connections<Client>
  readonly #statements: Statements
  readonly #namespace: Namespace
  readonly #expiry: Expiry
  readonly #setters: Setters

  private constructor(
    connections: Connections<Client>,
    namespace: Namespace,
    settings: StoreSettings,
  ) {
    this.settings = settings
    this.#connections = connections
    this.#setters = new Setters(connections, namespace.statements.catalogVersion)
    this.#namespace = namespace
    this.#statements = namespace.statements
    this.#expiry = new Expiry(connections, namespace.statements.removeExpired)
  }

  static open<Client extends PostgresClient>(
    connections: Connections<Client>,
    name: string,
    placement: Placement,
    context: StoreContext,
  ): Promise<OpenPostgresStore<Client>> {
    return connections.use(async (connection) => {
      const { namespace, settings } = await Namespace.open(connection, name, placement, context)
      const store = new OpenPostgresStore(connections, namespace, settings)
      // Later steps can only warn, so a role that may not delete learns it here.
      await store.#expiry.step(connection)
      return store
    })
  }

  async claim(ids: MessageId[], options: ClaimOptions): Promise<Claim<Client>> {
    const { ordered, signal, wasBusy, handlerMs } = options
    this.#expiry.noteIds(ids.length)
    const rules = options.isGroup ? await this.#setters.read() : undefined
    if (ids.length === 1) {
      const opening = this.#statements.briefOpening(ids[0], this.settings, handlerMs)
      try {
        for (let tries = 0; ; tries++) {
          const claim = await this.#begin(ids[0], opening, signal, true, rules)
          const pauseMs = COPY_PAUSES_MS[tries]
          if (claim.verdicts[0] !== 'busy' || wasBusy || pauseMs === undefined) return claim
          await new Promise((resolve) => setTimeout(resolve, pauseMs))
        }
      } catch (error) {
        if (!MET_ANOTHER_CLAIM.includes(sqlState(error) ?? '')) throw error
      }
    }
    const waitMs = wasBusy ? 1 : COPY_WAIT_MS
    const statement = this.#statements.claimMany(ids, this.settings, ordered, waitMs)
    return this.#begin(ids[0], this.#statements.opening(statement, handlerMs), signal, false, rules)
  }

  begin(signal: AbortSignal | undefined, handlerMs?: number): Promise<Claim<Client>> {
    const opening = this.#statements.opening(CLAIM_NOTHING, handlerMs)
    return this.#begin('', opening, signal, true, undefined)
  }

  join(transaction: CallerTransaction, ids: MessageId[], handlerMs?: number): Promise<JoinedClaim> {
    this.#expiry.noteIds(ids.length)
    const statements = this.#statements
    const claim =
      ids.length === 0
        ? CLAIM_NOTHING
        : statements.claimMany(ids, this.settings, false, COPY_WAIT_MS)
    return joinedClaim(transaction, statements.withIdleLimit(claim, handlerMs), (result) =>
      statements.keep(ids[0], result),
    )
  }

  /** The row of an id that is being handled cannot be written, so this waits for that handler. */
  async record(id: MessageId): Promise<void> {
    const { timeoutMs } = this.#connections
    const statement = this.#statements.claimMany([id], this.settings, false, COPY_WAIT_MS)
    const startMs = performance.now()
    do {
      const { rows } = await this.#run<ClaimRow>(statement)
      this.#expiry.noteIds(1)
      if (readAnswer(rows[0]).verdicts[0] !== 'busy') return
    } while (performance.now() - startMs < timeoutMs)
    throw new StoreFailedError('The id was not stored', `a handler held it for ${timeoutMs} ms`)
  }

  async has(id: MessageId): Promise<boolean> {
    return (await this.#run(this.#statements.has(id))).rowCount > 0
  }

  async forget(id: MessageId): Promise<boolean> {
    return (await this.#run(this.#statements.forget(id))).rowCount > 0
  }

  async reconfigure(changes: Partial<StoreSettings>): Promise<void> {
    if (Object.keys(changes).length === 0) return
    await this.#connections.use((connection) =>
      this.#namespace.change(connection, changes, this.settings),
    )
    this.settings = { ...this.settings, ...changes }
  }

  whyStalled(isInHandler: boolean): string | undefined {
    return this.#connections.whyStalled(isInHandler)
  }

  close(): Promise<void> {
    return this.#expiry.stop()
  }

  async #begin(
    firstId: MessageId,
    opening: string,
    signal: AbortSignal | undefined,
    isBrief: boolean,
    rules: SettingRules | undefined,
  ): Promise<Claim<Client>> {
    const connections = this.#connections
    const { connection, opened } = await connections.borrow(signal, isBrief ? opening : undefined)
    const { rows } =
      opened ??
      (await connection.run(opening).catch(async (error) => {
        await connection.abandon(error)
        throw error
      }))
    const answer = readAnswer(rows[0] as ClaimRow)
    const claim = new OwnClaim(connections, connection, this.#statements, firstId, answer, rules)
    if (!answer.verdicts.includes('claimed')) {
      const hasRenewed =
        this.settings.expiry === 'last-seen' && answer.verdicts.includes('duplicate')
      await (hasRenewed ? claim.commit() : claim.release())
    }
    return claim
  }

  #run<Row>(text: string): Promise<Reply<Row>> {
    return this.#connections.use((connection) => connection.run<Row>(text))
  }
}
