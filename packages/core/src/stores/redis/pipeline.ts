import { StoreFailedError } from '../../inbox/store-errors.js'

interface CommandOptions {
  timeout?: number
  typeMapping?: Record<never, never>
}

/** From `createClient` of `@redis/client` or `redis`. */
interface SingleClient {
  readonly isReady: boolean
  withCommandOptions(options: CommandOptions): Pick<SingleClient, 'sendCommand'>
  sendCommand(args: string[]): Promise<unknown>
}

/** From `createCluster`. */
interface ClusterClient {
  readonly isOpen: boolean
  readonly masters: readonly unknown[]
  nodeClient(node: never): unknown
  sendCommand(
    key: string,
    isReadonly: boolean,
    args: string[],
    options?: CommandOptions,
  ): Promise<unknown>
}

export type RedisConnection = SingleClient | ClusterClient

/** Sends the command `args`, which touches only `key`. */
type Send = (key: string, args: string[]) => Promise<unknown>

/** So that the deadline measures the server, and not the size of a batch. */
const COMMANDS_PER_ROUND = 2048

/** Pipelines one command for each key, and fails promptly if the server is down or stalled. */
export class Pipeline {
  readonly #client: RedisConnection
  readonly #timeoutMs: number
  readonly #send: Send

  constructor(client: RedisConnection, timeoutMs: number) {
    this.#client = client
    this.#timeoutMs = timeoutMs
    if ('masters' in client) {
      // A cluster queues commands for a node that is down, and its timeout takes them out again.
      const options = { typeMapping: {}, timeout: timeoutMs }
      this.#send = (key, args) => client.sendCommand(key, false, args, options)
    } else {
      // It is only used while ready, which saves a timer for each command. The options are set
      // once, since merging them into every command costs more than the rest of sending it.
      const plain = client.withCommandOptions({ typeMapping: {}, timeout: 0 })
      this.#send = (_, args) => plain.sendCommand(args)
    }
  }

  async each(keys: string[], command: (key: string) => string[]): Promise<unknown[]> {
    const replies: unknown[] = []
    try {
      for (let first = 0; first < keys.length; first += COMMANDS_PER_ROUND) {
        if (!this.#isConnected) throw new Error('the client is not connected')
        const round = keys.slice(first, first + COMMANDS_PER_ROUND)
        const sent = round.map((key) => this.#send(key, command(key)))
        replies.push(...(await this.#beforeDeadline(Promise.all(sent))))
      }
    } catch (error) {
      throw new StoreFailedError('Redis failed', error)
    }
    return replies
  }

  /** Each master's reply to a question, or undefined where it does not say. */
  askEveryServer(args: string[]): Promise<unknown[]> {
    const client = this.#client
    const servers =
      'masters' in client
        ? client.masters.map((node) => client.nodeClient(node as never))
        : [client]
    const ask = async (server: unknown): Promise<unknown> =>
      ((await server) as SingleClient).withCommandOptions({ typeMapping: {} }).sendCommand(args)
    return Promise.all(
      servers.map((server) => this.#beforeDeadline(ask(server)).catch(() => undefined)),
    )
  }

  get #isConnected(): boolean {
    return 'masters' in this.#client ? this.#client.isOpen : this.#client.isReady
  }

  #beforeDeadline<Replies>(replies: Promise<Replies>): Promise<Replies> {
    return new Promise((resolve, reject) => {
      const giveUp = (): void => reject(new Error(`no reply within ${this.#timeoutMs} ms`))
      // If this process was the one that stalled, the replies are waiting: let them be read first.
      const timer = setTimeout(() => setImmediate(giveUp), this.#timeoutMs)
      replies.then(resolve, reject).finally(() => clearTimeout(timer))
    })
  }
}
