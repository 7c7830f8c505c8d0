import { setMaxListeners } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { describeError } from '../../runtime/errors.js'
import { counted } from '../../runtime/words.js'
import { clientOf } from '../dht/client.js'
import type { DhtNode } from '../node/node.js'
import { recordsFromOwner } from './owner.js'
import { type NameRecord, newestOf, type SignedRecord, toNameRecord } from './record.js'
import { NameServers } from './servers.js'
import { type Named, nameOf } from './target.js'

/** With both an address and a DHT to ask, how long one waits for the other. */
const GRACE_MS = 2_000

export class NameNotFoundError extends Error {
  override name = 'NameNotFoundError'
}

/**
 * The newest valid record of a name, from the servers closest to it. With an address, the owner is
 * asked too, and no DHT is needed. Without one, this waits for the node to meet a server.
 *
 * @throws {NameNotFoundError} If nobody has a valid record. After an abort, the signal's reason.
 */
export async function resolveName(
  node: DhtNode,
  target: Named,
  options: { signal: AbortSignal },
): Promise<NameRecord> {
  const ended = new AbortController()
  const signal = AbortSignal.any([options.signal, ended.signal])
  setMaxListeners(0, signal)
  try {
    const record = await (target.address === undefined
      ? fromServers(node, target, signal)
      : fromOwnerOrServers(node, target, signal))
    return toNameRecord(target.name, record)
  } catch (error) {
    options.signal.throwIfAborted()
    throw error
  } finally {
    ended.abort()
  }
}

/** @throws {NameNotFoundError} */
export async function fromServers(
  node: DhtNode,
  { name }: Named,
  signal: AbortSignal,
): Promise<SignedRecord> {
  const answers = await new NameServers(node.services.dht, name).ask(signal)
  const newest = newestOf(answers.map(({ record }) => record))
  if (newest !== undefined) return newest
  throw new NameNotFoundError(
    answers.length === 0
      ? `No DHT server answered for /ipns/${nameOf(name)}. Check the connection to the network.`
      : `No record of /ipns/${nameOf(name)} was found at ${counted(answers.length, 'DHT server')}. ` +
          'Check that it is shared, and on this network.',
  )
}

async function fromOwnerOrServers(
  node: DhtNode,
  target: Named,
  signal: AbortSignal,
): Promise<SignedRecord> {
  const client = clientOf(node.services.dht)
  const records = recordsFromOwner(node, target, signal)
  const told = records.next().then(async ({ value }) => {
    await records.return()
    return value as SignedRecord
  })
  const stored = fromServers(node, target, signal)
  const grace = (): Promise<void> => sleep(GRACE_MS, undefined, { signal })
  // The owner knows of an edit before the servers do.
  const storedIfOwnerIsSlow = stored.then(
    (record) => grace().then(() => record),
    () => told,
  )
  return Promise.race([told, storedIfOwnerIsSlow]).catch(async (cause) => {
    await Promise.race([client.untilServerKnown(signal), grace()])
    const record = client.knowsServer ? await stored.catch(() => undefined) : undefined
    if (record !== undefined) return record
    throw new NameNotFoundError(whyOwnerIsSilent(target, cause), { cause })
  })
}

export function whyOwnerIsSilent({ address }: Named, error: unknown): string {
  return (error as Error).name === 'UnsupportedProtocolError'
    ? `${address} answers, but publishes no name. Give the address or name that share printed.`
    : `Cannot reach ${address} (${describeError(error)}). Check that the share is running there.`
}
