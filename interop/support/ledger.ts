import { randomUUID } from 'node:crypto'
import { writeFileSync } from 'node:fs'
import { mkdir, mkdtemp, rm } from 'node:fs/promises'
import { createRequire } from 'node:module'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { Cli } from '../../test/support/cli.js'

const INTEROP = fileURLToPath(new URL('..', import.meta.url))
// Not imported, since the root's type check reaches this file without these packages.
export const requireHere = createRequire(import.meta.url)

/** Reading certificates would be a third of each start. */
export const SERVICE = { env: { NODE_EXTRA_CA_CERTS: undefined }, timeoutMs: 90_000 }

/** A line for the order service. Every tenth order is refused, after its message was added. */
export function orderLine(number: number): string {
  const amount = number % 10 === 9 ? 0 : 1 + ((number * 7919) % 1000)
  // The accounts move on, since those that a killed sender held wait for its lease to end.
  return `order-${number} account-${Math.floor(number / 200)}-${number % 7} ${amount}`
}

/** One of examples/ as a single file, which finds its clients in interop/ and starts quickly. */
export async function bundleExample(
  name: string,
): Promise<{ script: string; remove(): Promise<void> }> {
  const cache = join(INTEROP, 'node_modules', '.cache')
  await mkdir(cache, { recursive: true })
  const folder = await mkdtemp(join(cache, 'example-'))
  const script = join(folder, `${name}.mjs`)
  await requireHere('esbuild').build({
    entryPoints: [join(INTEROP, '..', 'examples', `${name}.mjs`)],
    outfile: script,
    bundle: true,
    minify: true,
    platform: 'node',
    format: 'esm',
    nodePaths: [join(INTEROP, 'node_modules')],
    external: ['better-sqlite3', 'pg-native'],
    banner: {
      js: `const require = process.getBuiltinModule('module').createRequire(import.meta.url)`,
    },
  })
  return { script, remove: () => rm(folder, { recursive: true }) }
}

/** Runs one statement on a ledger's database, which is a PostgreSQL URL or a SQLite file. */
export async function ask(database: string, sql: string): Promise<Record<string, unknown>[]> {
  if (database.startsWith('postgres:')) {
    const client = new (requireHere('pg').Client)(database)
    await client.connect()
    return (await client.query(sql).finally(() => client.end())).rows
  }
  const file = requireHere('better-sqlite3')(database)
  try {
    const statement = file.prepare(sql)
    return statement.reader ? statement.all() : [statement.run()]
  } finally {
    file.close()
  }
}

/** Starts the order service of `script` with these lines on its input. */
export function startOrders(script: string, args: string[], lines: string[]): Cli {
  const input = `${script}.${randomUUID()}.txt`
  writeFileSync(input, lines.map((line) => `${line}\n`).join(''))
  return new Cli(args, { ...SERVICE, script, within: ['sh', '-c', 'exec "$@" < "$0"', input] })
}

export const WHOLE = { appliedTwice: 0, lost: 0, notCommitted: 0, outOfOrder: 0, wrongBalances: 0 }

export type Audit = typeof WHOLE & { orders: number }

/** Compares the billing service's rows with the order service's. */
export async function audit(ordersDatabase: string, ledger: string): Promise<Audit> {
  const charges = await ask(ledger, 'SELECT order_id FROM charges ORDER BY number')
  const balances = await ask(ledger, 'SELECT * FROM balances')
  const orders = new Map((await ask(ordersDatabase, 'TABLE orders')).map((row) => [row.id, row]))
  const charged = new Set(charges.map(({ order_id }) => order_id))
  const result = { ...WHOLE, orders: orders.size, appliedTwice: charges.length - charged.size }
  const latest = new Map<unknown, number>()
  for (const id of charged) {
    const order = orders.get(id)
    if (!order) result.notCommitted++
    else if (Number(order.number) < (latest.get(order.account) ?? 0)) result.outOfOrder++
    else latest.set(order.account, Number(order.number))
  }
  const differences = new Map(balances.map(({ account, balance }) => [account, Number(balance)]))
  for (const { id, account, amount } of orders.values()) {
    if (!charged.has(id)) result.lost++
    differences.set(account, (differences.get(account) ?? 0) - Number(amount))
  }
  result.wrongBalances = [...differences.values()].filter((amount) => amount !== 0).length
  return result
}
