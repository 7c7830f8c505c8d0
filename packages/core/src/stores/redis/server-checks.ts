import { StoreUnsafeError } from '../../inbox/store-errors.js'
import { probeKey } from './layout.js'
import type { Pipeline } from './pipeline.js'

/** Every command that a lease's scripts use. */
const PROBE =
  "redis.call('GET', KEYS[1]) redis.call('PEXPIRE', KEYS[1], 1) redis.call('DEL', KEYS[1])"
const REFUSAL = /NOPERM|unknown (redis )?command|ACL failure|can't (run|access)/i

/** Without scripts, a lease is neither renewed nor released, and nothing would say so. */
export async function requireScripts(pipeline: Pipeline, encodedNamespace: string): Promise<void> {
  const key = probeKey(encodedNamespace)
  await pipeline.evaluate(PROBE, [key]).catch((error: Error) => {
    if (!REFUSAL.test(error.message)) throw error
    throw new StoreUnsafeError(
      `Leases need the right to run scripts: allow this Redis user EVAL (+@scripting), GET, SET, DEL and PEXPIRE on softstate:${encodedNamespace}:*. ${error.message}`,
      { cause: error.cause },
    )
  })
}

/** Asked before a raise is stored, so that a refused one changes nothing. */
export async function requireScan(pipeline: Pipeline): Promise<void> {
  await pipeline
    .scan('softstate')
    .next()
    .catch((error: Error) => {
      if (!REFUSAL.test(error.message)) throw error
      throw new StoreUnsafeError(
        `Raising the retention needs the right to find the stored ids: allow this Redis user SCAN (+scan). ${error.message}`,
        { cause: error.cause },
      )
    })
}

/** Hosted servers often hide `CONFIG`, and some users may not ask `INFO`. Either will do. */
export async function requireNoEviction(pipeline: Pipeline): Promise<void> {
  const reports = (await pipeline.askEveryServer(['INFO', 'memory'])).map(String)
  if (!reports.every((report) => report.includes('maxmemory_policy'))) {
    const configs = await pipeline.askEveryServer(['CONFIG', 'GET', 'maxmemory*'])
    // A list or a map, by the protocol's version. As JSON, both have each value after its name.
    reports.push(...configs.map((config) => JSON.stringify(config ?? null)))
  }
  for (const report of reports) {
    const limit = /\bmaxmemory[":,]+(\d+)/.exec(report)?.[1] ?? '0'
    const policy = /\bmaxmemory[-_]policy[":,]+([\w-]+)/.exec(report)?.[1] ?? 'noeviction'
    if (limit === '0' || policy === 'noeviction') continue
    throw new StoreUnsafeError(
      `Redis has maxmemory ${limit} and maxmemory-policy ${policy}, so it would forget live ids when it is full. Set the policy to noeviction, or accept that with acceptEviction`,
    )
  }
}
