import { mkdir, mkdtemp, rm } from 'node:fs/promises'
import { createRequire } from 'node:module'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'

const INTEROP = fileURLToPath(new URL('..', import.meta.url))
// Not imported, since the root's type check reaches this file without these packages.
export const requireHere = createRequire(import.meta.url)

export interface Payment {
  id: string
  account: string
  amount: number
}

export const paymentOf = (number: number): Payment => ({
  id: `payment-${number}`,
  account: `account-${number % 50}`,
  amount: 1 + ((number * 7919) % 1000),
})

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

export interface Audit {
  appliedTwice: number
  lost: number
  wrongBalances: number
}

/** Compares a ledger with the first `count` payments. */
export async function audit(database: string, count: number): Promise<Audit> {
  const entries = await ask(database, 'SELECT payment FROM entries')
  const applied = new Set(entries.map(({ payment }) => payment))
  const differences = new Map<unknown, number>()
  for (const { account, balance } of await ask(database, 'SELECT * FROM balances')) {
    differences.set(account, Number(balance))
  }
  let lost = 0
  for (let number = 0; number < count; number++) {
    const { id, account, amount } = paymentOf(number)
    if (!applied.has(id)) lost++
    differences.set(account, (differences.get(account) ?? 0) - amount)
  }
  const wrongBalances = [...differences.values()].filter((amount) => amount !== 0).length
  return { appliedTwice: entries.length - applied.size, lost, wrongBalances }
}
