import { mkdir, readdir, readFile, rm } from 'node:fs/promises'
import { join } from 'node:path'
import writeFileAtomic from 'write-file-atomic'
import { printWarning } from '../cli/output.js'
import { describeError } from '../common/errors.js'
import { userStateFolder } from '../folder/state/state-folder.js'

const FORMAT = 1

/** Where a `share` or `follow` serves its status. Only a hint: the process may be gone. */
export interface Instance {
  pid: number
  port: number
  stateDir: string
}

export function statusUrl(port: number): string {
  return `http://127.0.0.1:${port}/`
}

/**
 * Notes the instance in its state folder, which keeps the port for the next run, and in the
 * user's list of running instances. Returns the function that takes it off that list.
 */
export async function registerInstance(instance: Instance): Promise<() => Promise<void>> {
  const text = `${JSON.stringify({ format: FORMAT, ...instance })}\n`
  const entry = join(runningDir(), `${instance.pid}.json`)
  try {
    await writeFileAtomic(join(instance.stateDir, 'status.json'), text)
    await mkdir(runningDir(), { recursive: true, mode: 0o700 })
    // Listing clears out what killed processes left behind.
    await listInstances()
    await writeFileAtomic(entry, text)
  } catch (error) {
    printWarning(`\`softstate status\` may not find this process: ${describeError(error)}`)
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

async function readEntry(path: string): Promise<Instance | undefined> {
  try {
    const { format, pid, port, stateDir } = JSON.parse(await readFile(path, 'utf8'))
    const hasIds = [pid, port].every((id) => Number.isInteger(id) && id > 0) && port <= 65_535
    const isValid = format === FORMAT && hasIds && typeof stateDir === 'string'
    return isValid ? { pid, port, stateDir } : undefined
  } catch {
    return undefined
  }
}

/** An entry that cannot be removed does no harm: its process is gone, so it is never listed. */
function remove(path: string): Promise<void> {
  return rm(path).catch(() => {})
}
