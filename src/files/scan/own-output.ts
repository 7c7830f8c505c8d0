import { lstat, readdir, readlink, realpath } from 'node:fs/promises'
import { isAbsolute } from 'node:path'

const OWNER_MAY_WRITE = 0o200

/**
 * The files that this process's output ends up in: by redirection or, on Linux, through a pipeline
 * such as `| tee log`. Were one of them shared, each "Changed" line would be the next change.
 */
export async function ownOutputFiles(): Promise<string[]> {
  const ends = new Set(
    await fulfilled([
      ...['/dev/stdout', '/dev/stderr'].map((path) => realpath(path)),
      ...[1, 2].map((descriptor) => readlink(`/proc/self/fd/${descriptor}`)),
    ]),
  )
  // The loop also visits what it adds, and so follows a pipeline to its end.
  for (const end of ends) {
    if (!end.startsWith('pipe:')) continue
    for (const reader of await readersOf(end)) {
      for (const output of await outputsOf(reader)) ends.add(output)
    }
  }
  return [...ends].filter((end) => isAbsolute(end))
}

/** The processes that have this pipe as their standard input. */
async function readersOf(pipe: string): Promise<string[]> {
  const ids = (await readdir('/proc')).filter((name) => /^\d+$/.test(name))
  const inputs = await Promise.all(ids.map((id) => readlink(`/proc/${id}/fd/0`).catch(() => '')))
  return ids.filter((_, index) => inputs[index] === pipe)
}

async function outputsOf(processId: string): Promise<string[]> {
  const descriptors = await readdir(`/proc/${processId}/fd`).catch(() => [])
  const outputs = descriptors.map(async (descriptor) => {
    const path = `/proc/${processId}/fd/${descriptor}`
    return (await lstat(path)).mode & OWNER_MAY_WRITE ? [await readlink(path)] : []
  })
  return (await fulfilled(outputs)).flat()
}

async function fulfilled<Value>(promises: Promise<Value>[]): Promise<Value[]> {
  const results = await Promise.allSettled(promises)
  return results.flatMap((result) => (result.status === 'fulfilled' ? [result.value] : []))
}
