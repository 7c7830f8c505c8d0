import type { MessageId } from '../../dedup/config.js'
import { Inbox } from '../../inbox/inbox.js'
import type { HandlerContext } from '../../inbox/inbox-types.js'
import type { OpenStore, SeenStore } from '../../inbox/seen-store.js'
import type { InboxConfig } from '../../inbox/settings.js'

/** An empty backend, such as a new database, for one case. */
export interface StoreUnderTest<Transaction = unknown> {
  /** A store on it. Calls with the same namespace reach the same ids. */
  store(namespace: string): SeenStore<Transaction>
  /** Makes the stored ids older. Only for a store that does not go by the `now` that it is given. */
  elapse?(ms: number): unknown
  /** With `hasTransactions`: writes a row through the transaction, as a handler would. */
  writeRow?(transaction: Transaction, row: string): unknown
  /** With `hasTransactions`: the committed rows, in any order. */
  readRows?(): string[] | Promise<string[]>
  /** Called last, also after a failure. */
  tearDown?(): unknown
}

/** They choose the cases that apply. All but `isDurable` are false by default. */
export interface StoreTraits {
  /** Its ids and settings outlive the Inbox. */
  isDurable?: boolean
  isSynchronous?: boolean
  /** A copy of an id that is being handled waits for the outcome, instead of being `'busy'`. */
  waitsForCopies?: boolean
  hasTransactions?: boolean
  keepsResults?: boolean
  /** It has a `forget` method. */
  forgets?: boolean
}

export type Cases = Record<string, (trial: Trial) => Promise<void>>

/** One run of one case. */
export class Trial {
  readonly backend: StoreUnderTest
  /** The store of the Inbox that was opened last. */
  store!: OpenStore
  readonly #inboxes: Inbox[] = []
  readonly #endings: (() => void)[] = []
  #nowMs = Date.now()

  constructor(backend: StoreUnderTest) {
    this.backend = backend
  }

  async run(check: Cases[string]): Promise<void> {
    try {
      await check(this)
    } finally {
      // A handler that a failed case left running would keep its Inbox from closing.
      for (const end of this.#endings) end()
      await Promise.all(this.#inboxes.map((inbox) => inbox.close())).finally(() =>
        this.backend.tearDown?.(),
      )
    }
  }

  async open(config: InboxConfig = {}, namespace = 'app'): Promise<Inbox> {
    const open: SeenStore['open'] = async (context) => {
      this.store = await this.backend.store(namespace).open(context)
      return this.store
    }
    const inbox = await Inbox.open({ ...config, now: () => this.#nowMs, store: { open } })
    this.#inboxes.push(inbox)
    return inbox
  }

  async elapse(ms: number): Promise<void> {
    this.#nowMs += ms
    await this.backend.elapse?.(ms)
  }

  /** Resolves, with its context, once a handler that hung after `begin` is past its deadline. */
  async hang(
    inbox: Inbox,
    id: MessageId,
    begin: (context: HandlerContext) => unknown = nothing,
  ): Promise<HandlerContext> {
    // On a slow machine, a short deadline can pass before the handler has begun.
    for (let timeoutMs = 20; ; timeoutMs *= 2) {
      let hung: HandlerContext | undefined
      const handler = async (context: HandlerContext): Promise<void> => {
        await begin(context)
        hung = context
        await new Promise(nothing)
      }
      await failsWith('TimeoutError', inbox.receive(id, handler, { timeoutMs, waitMs: Infinity }))
      if (hung) return hung
    }
  }

  /** Resolves once a handler for `id` is running, which goes on until `end` is called. */
  hold(inbox: Inbox, id: MessageId): Promise<{ end(error?: Error): Promise<unknown> }> {
    return new Promise((started, failed) => {
      const handler = (): Promise<void> =>
        new Promise((resolve, reject) => {
          this.#endings.push(resolve)
          started({
            end(error) {
              error ? reject(error) : resolve()
              return outcome
            },
          })
        })
      const outcome = inbox.receive(id, handler)
      outcome.then((given) => failed(new Error(`A new id was '${given}'`)), failed)
    })
  }
}

/** Every kind of id that a careless encoding would merge. */
export const LOOKALIKE_IDS: MessageId[] = [
  ...['a', 'A', 'a ', 'a\0', '\ud800', '\ud801', '\ufffd', '\xe9', 'e\u0301', '\u01e9'],
  ...['../{a}:b/', 'YQ', '97', '語'.repeat(1024)],
  ...[[97], [97, 0], [0xff], [0xfe], Array(1024).fill(7)].map((bytes) => Uint8Array.from(bytes)),
]

export function nothing(): void {}

export function refuse(): never {
  throw new Error('refused')
}

export function same(actual: unknown, expected: unknown): void {
  const [got, wanted] = [actual, expected].map((value) =>
    JSON.stringify(value, (_, member) => (member === Infinity ? 'Infinity' : member)),
  )
  if (got !== wanted) throw new Error(`Expected ${wanted}, but got ${got}`)
}

export async function refused(call: Promise<unknown>): Promise<void> {
  same(await call.catch((error) => error.message), 'refused')
}

export async function failsWith(name: string, call: Promise<unknown>): Promise<void> {
  same(await call.catch((error) => error.name), name)
}
