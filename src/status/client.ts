import { once } from 'node:events'
import { get } from 'node:http'
import { json } from 'node:stream/consumers'
import { describeError } from '../runtime/errors.js'
import { duration } from '../runtime/words.js'
import { type Instance, isRunning, listInstances, readInstance, statusUrl } from './instances.js'
import type { CidReport, Report } from './report.js'
import type { View } from './view.js'

const ANSWER_TIMEOUT_MS = 10_000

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

export function fetchView({ url }: Report): Promise<View> {
  return getJson(`${url}view.json`)
}

export function fetchCidReport({ url }: Report, target: string): Promise<CidReport> {
  return getJson(`${url}cid/${encodeURIComponent(target)}`)
}

async function reportOf(
  { pid, port, stateDir }: Instance,
  warn: (line: string) => void,
): Promise<Report | undefined> {
  try {
    const report = await getJson<Report>(`${statusUrl(port)}status.json`)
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
async function getJson<Body>(url: string): Promise<Body> {
  const signal = AbortSignal.timeout(ANSWER_TIMEOUT_MS)
  try {
    const [response] = await once(get(url, { signal, agent: false }), 'response')
    const body = await json(response)
    if (response.statusCode !== 200) throw new Error((body as { error: string }).error)
    return body as Body
  } catch (error) {
    throw signal.aborted ? new Error(`timed out after ${duration(ANSWER_TIMEOUT_MS)}`) : error
  }
}
