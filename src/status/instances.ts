import { mkdir, readdir, rm } from 'node:fs/promises'
import { join } from 'node:path'
import { describeError } from '../runtime/errors.js'
import { userStateFolder } from '../runtime/locations.js'
import { readRecordFile, writeRecordFile } from '../runtime/record-file.js'
import { VersionedJson } from '../runtime/versioned-json.js'

/** Where a running command serves its status. Only a hint: the process may be gone. */
export interface Instance {
  pid: number
  port: number
  stateDir: string
}

const FORMAT = new VersionedJson<Instance>({
  version: 1,
  versionField: 'format',
  parse(fields) {
    const { pid, port, stateDir } = fields as unknown as Instance
    const hasIds = [pid, port].every((id) => Number.isInteger(id) && id > 0) && port <= 65_535
    return hasIds && typeof stateDir === 'string' ? { pid, port, stateDir } : undefined
  },
})

export function statusUrl(port: number): string {
  return `http://127.0.0.1:${port}/`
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
  try {
    await writeRecordFile(join(instance.stateDir, 'status.json'), FORMAT, instance)
    await mkdir(runningDir(), { recursive: true, mode: 0o700 })
    // Listing clears out what killed processes left behind.
    await listInstances()
    await writeRecordFile(entry, FORMAT, instance)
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
export async function listInstances(): Promise<Instance[]> {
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

export function isRunning({ pid }: Instance): boolean {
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
