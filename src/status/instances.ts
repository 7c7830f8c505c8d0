import { once } from 'node:events'
import { mkdir, readdir, rm } from 'node:fs/promises'
import { get } from 'node:http'
import { join } from 'node:path'
import { json } from 'node:stream/consumers'
import { describeError } from '../runtime/errors.js'
import { InvalidOptionsError } from '../runtime/invalid-options.js'
import { userStateFolder } from '../runtime/locations.js'
import { readRecordFile, replaceFile } from '../runtime/record-file.js'
import { isPort, isText, shaped, VersionedJson } from '../runtime/versioned-json.js'
import { duration } from '../runtime/words.js'
import type { Report } from './types.js'

const ANSWER_TIMEOUT_MS = 10_000

/** Where a running command serves its status. Only a hint: the process may be gone. */
interface Instance {
  pid: number
  port: number
  stateDir: string
  /** Begins the path of each private route, where the system cannot tell who asks. */
  key?: string | undefined
}

const isPid = (value: unknown): value is number => Number.isInteger(value) && Number(value) > 0

const FORMAT = new VersionedJson<Instance>({
  version: 1,
  versionField: 'format',
  parse: shaped({
    pid: isPid,
    port: isPort,
    stateDir: isText,
    key: (value) => value === undefined || isText(value),
  }),
})

export function statusUrl({ port, key }: Pick<Instance, 'port' | 'key'>): string {
  return `http://127.0.0.1:${port}/${key === undefined ? '' : `${key}/`}`
}

/**
 * Notes the instance in its state folder, which keeps the port for the next run, and in the
 * user's list of running instances. Returns the function that takes it off that list.
 */
export async function registerInstance(
  instance: Instance,
  warn: (line: string) => void,
): Promise<() => Promise<void>> {
  const entry = join(runningDir(), `${instance.pid}.json`)
  const write = (path: string): Promise<void> =>
    replaceFile(path, FORMAT.encode(instance), instance.key === undefined ? undefined : 0o600)
  try {
    await write(join(instance.stateDir, 'status.json'))
    await mkdir(runningDir(), { recursive: true, mode: 0o700 })
    // Listing clears out what killed processes left behind.
    await listInstances()
    await write(entry)
  } catch (error) {
    warn(`\`softstate status\` may not find this process: ${describeError(error)}`)
  }
  return () => remove(entry)
}

/** The last instance that ran on this state folder. */
export function readInstance(stateDir: string): Promise<Instance | undefined> {
  return readEntry(join(stateDir, 'status.json'))
}

/** This user's instances whose process still exists. */
async function listInstances(): Promise<Instance[]> {
  const names = await readdir(runningDir()).catch(() => [])
  const instances: Instance[] = []
  for (const name of names.filter((each) => each.endsWith('.json'))) {
    const path = join(runningDir(), name)
    const instance = await readEntry(path)
    if (instance === undefined) continue
    if (isRunning(instance)) instances.push(instance)
    else await remove(path)
  }
  return instances
}

function isRunning({ pid }: Instance): boolean {
  try {
    return process.kill(pid, 0)
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'EPERM'
  }
}

function runningDir(): string {
  return join(userStateFolder(), 'running')
}

function readEntry(path: string): Promise<Instance | undefined> {
  return readRecordFile(path, FORMAT).catch(() => undefined)
}

/** An entry that cannot be removed does no harm: its process is gone, so it is never listed. */
function remove(path: string): Promise<void> {
  return rm(path).catch(() => {})
}

/** Of the instance on this state folder, or else of all this user's, oldest first. */
export async function fetchReports(
  stateDir: string | undefined,
  warn: (line: string) => void,
): Promise<Report[]> {
  const instances = stateDir === undefined ? await listInstances() : [await readInstance(stateDir)]
  const running = instances.filter((each) => each !== undefined).filter(isRunning)
  const reports = await Promise.all(running.map((each) => reportOf(each, warn)))
  return reports.filter((each) => each !== undefined).sort((a, b) => b.uptimeMs - a.uptimeMs)
}

async function reportOf(
  { pid, port, stateDir, key }: Instance,
  warn: (line: string) => void,
): Promise<Report | undefined> {
  try {
    const report = await getJson<Report>(`${statusUrl({ port, key })}status.json`)
    // After a kill, the port may have passed to another instance.
    return report.process.pid === pid ? report : undefined
  } catch (error) {
    // With nothing on the port, the instance is gone and its process id has passed to another.
    if ((error as NodeJS.ErrnoException).code === 'ECONNREFUSED') return undefined
    warn(`process ${pid} (${stateDir}) does not answer: ${describeError(error)}`)
    return undefined
  }
}

/** Not `fetch`, which refuses ports that `--status-port` takes, such as 6000 and 10080. */
export async function getJson<Body>(url: string): Promise<Body> {
  const signal = AbortSignal.timeout(ANSWER_TIMEOUT_MS)
  try {
    const [response] = await once(get(url, { signal, agent: false }), 'response')
    const body = await json(response)
    if (response.statusCode === 200) return body as Body
    const Refusal = response.statusCode === 400 ? InvalidOptionsError : Error
    throw new Refusal((body as { error: string }).error)
  } catch (error) {
    throw signal.aborted ? new Error(`timed out after ${duration(ANSWER_TIMEOUT_MS)}`) : error
  }
}
