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

/** A `Redis` or a `Cluster` of `ioredis`. */
interface IoClient {
  readonly status: string
  readonly options: { keyPrefix?: string }
  call(command: string, args: string[]): Promise<unknown>
  nodes?(role: 'master'): Pick<IoClient, 'call'>[]
}

export type RedisConnection = SingleClient | ClusterClient | IoClient

/** What the store needs of a client, whichever library it is from. */
export interface Link {
  isConnected(): boolean
  /** Sends the command `args`, which touches only `key`. */
  send(key: string, args: string[]): Promise<unknown>
  /** For each master, a function that sends it a command. */
  masters(): ((args: string[]) => Promise<unknown>)[]
}

export function linkTo(client: RedisConnection, timeoutMs: number): Link {
  if (typeof Object(client).sendCommand === 'function') {
    if ('masters' in client) return clusterLink(client, timeoutMs)
    if ('isReady' in client) return singleLink(client)
    if (typeof client.call === 'function') return ioLink(client)
  }
  throw new TypeError(
    'client must come from createClient() or createCluster() of @redis/client, or from ioredis',
  )
}

function singleLink(client: SingleClient): Link {
  // It is only used while ready, which saves a timer for each command. The options are set once,
  // since merging them into every command costs more than the rest of sending it.
  const plain = client.withCommandOptions({ typeMapping: {}, timeout: 0 })
  return {
    isConnected: () => client.isReady,
    send: (_, args) => plain.sendCommand(args),
    masters: () => [(args) => plain.sendCommand(args)],
  }
}

function clusterLink(client: ClusterClient, timeoutMs: number): Link {
  // A cluster queues commands for a node that is down, and its timeout takes them out again.
  const options = { typeMapping: {}, timeout: timeoutMs }
  return {
    isConnected: () => client.isOpen,
    send: (key, args) => client.sendCommand(key, false, args, options),
    masters: () =>
      client.masters.map((node) => async (args) => {
        const server = (await client.nodeClient(node as never)) as SingleClient
        return server.withCommandOptions({ typeMapping: {} }).sendCommand(args)
      }),
  }
}

function ioLink(client: IoClient): Link {
  // It would be put before each key, and consumers on other clients would then see other ids.
  if (client.options.keyPrefix) {
    throw new TypeError('An ioredis client must have no keyPrefix: put that in the namespace')
  }
  // A cluster finds a command's key by its name in lower case.
  const call = (server: Pick<IoClient, 'call'>, [command, ...args]: string[]): Promise<unknown> =>
    server.call(command.toLowerCase(), args)
  // Its users do not wait for the first connection, so until then commands may queue.
  let wasReady = false
  return {
    isConnected() {
      wasReady ||= client.status === 'ready'
      return client.status === 'ready' || !wasReady
    },
    send: (_, args) => call(client, args),
    masters: () => (client.nodes?.('master') ?? [client]).map((node) => (args) => call(node, args)),
  }
}
