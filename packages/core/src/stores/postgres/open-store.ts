import type { MessageId } from '../../dedup/config.js'
import type {
  CallerTransaction,
  Claim,
  OpenStore,
  StoreContext,
  StoreSettings,
} from '../../inbox/seen-store.js'
import { StoreFailedError } from '../../inbox/store-errors.js'
import type { Connections, PostgresClient, Reply } from './connections.js'
import { Expiry } from './expiry.js'
import { joinedClaim } from './joined-claim.js'
import { OwnClaim } from './own-claim.js'
import { type Namespace, setUp } from './set-up.js'
import { type ClaimRow, readAnswer, type Statements } from './statements.js'

/**
 * An id is claimed by inserting its row in the handler's transaction, so the database's own locks
 * are the only reservation. That adds two round trips to the handler's, and nothing to the session.
 */
export class OpenPostgresStore<Client extends PostgresClient> implements OpenStore<Client> {
  readonly keepsResults = true
  settings: StoreSettings
  readonly #connections: Connections<Client>
  readonly #statements: Statements
  readonly #begin: string
  readonly #expiry: Expiry

  private constructor(
    connections: Connections<Client>,
    { statements, stored, begin }: Namespace,
    defaults: StoreSettings,
  ) {
    this.settings = { ...defaults, ...stored }
    this.#connections = connections
    this.#statements = statements
    this.#begin = begin
    this.#expiry = new Expiry(connections, statements.removeExpired)
  }

  static async open<Client extends PostgresClient>(
    connections: Connections<Client>,
    name: string,
    { defaults, given }: StoreContext,
  ): Promise<OpenPostgresStore<Client>> {
    const namespace = await connections.use((connection) => setUp(connection, name))
    const store = new OpenPostgresStore(connections, namespace, defaults)
    // Later steps fail unheard, so a role that may not delete learns it here.
    await connections.use((connection) => store.#expiry.step(connection))
    await store.reconfigure(given)
    return store
  }

  async claim(ids: MessageId[], { ordered }: { ordered: boolean }): Promise<Claim<Client>> {
    const statement = this.#statements.claim(ids, this.settings, ordered)
    const connection = await this.#connections.borrow()
    const { rows } = await connection
      .run<ClaimRow>(`${this.#begin}; ${statement}`)
      .catch((error) => {
        connection.destroy()
        throw error
      })
    this.#expiry.noteIds(ids.length)
    const claim = new OwnClaim(connection, this.#statements, ids[0], readAnswer(rows[0]))
    if (!claim.verdicts.includes('claimed')) {
      await (this.settings.expiry === 'last-seen' ? claim.commit() : claim.release())
    }
    return claim
  }

  join(transaction: CallerTransaction, ids: MessageId[]): Promise<Claim<undefined>> {
    this.#expiry.noteIds(ids.length)
    return joinedClaim(transaction, this.#statements.claim(ids, this.settings))
  }

  /** The row of an id that is being handled cannot be written, so this waits for that handler. */
  async record(id: MessageId): Promise<void> {
    const { timeoutMs } = this.#connections
    const startMs = performance.now()
    do {
      const { rows } = await this.#run<ClaimRow>(this.#statements.claim([id], this.settings))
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
    await this.#connections.use(async (connection) => {
      // At a stricter level, consumers that start together would fail each other.
      await connection.run('BEGIN ISOLATION LEVEL READ COMMITTED')
      await connection.run(this.#statements.saveSettings, [JSON.stringify(changes)])
      await connection.run('COMMIT')
    })
    this.settings = { ...this.settings, ...changes }
  }

  close(): Promise<void> {
    return this.#expiry.stop()
  }

  #run<Row>(text: string): Promise<Reply<Row>> {
    return this.#connections.use((connection) => connection.run<Row>(text))
  }
}
