import { lstat, readdir, readlink, realpath } from 'node:fs/promises'
import { isAbsolute } from 'node:path'

const OWNER_MAY_WRITE = 0o200
const orNothing = (path: Promise<string>): Promise<string> => path.catch(() => '')

/**
 * The files that this process's output ends up in: by redirection or, on Linux, through a pipeline
 * such as `| tee log`. The output has local paths and left-out names, and with `tee -a` it is there
 * before the first version, so only the system can tell in time which file that is.
 */
export async function ownOutputFiles(): Promise<string[]> {
  const redirected = ['/dev/stdout', '/dev/stderr'].map((path) => orNothing(realpath(path)))
  const own = [1, 2].map((descriptor) => orNothing(readlink(`/proc/self/fd/${descriptor}`)))
  const ends = new Set(await Promise.all([...redirected, ...own]))
  // The loop also visits what it adds, and so follows a pipeline to its end.
  for (const end of ends) {
    const ids = end.startsWith('pipe:') ? await readdir('/proc') : []
    const inputs = await Promise.all(ids.map((id) => orNothing(readlink(`/proc/${id}/fd/0`))))
    for (const reader of ids.filter((_, index) => inputs[index] === end)) {
      for (const descriptor of await readdir(`/proc/${reader}/fd`).catch(() => [])) {
        const path = `/proc/${reader}/fd/${descriptor}`
        const { mode } = await lstat(path).catch(() => ({ mode: 0 }))
        if (mode & OWNER_MAY_WRITE) ends.add(await orNothing(readlink(path)))
      }
    }
  }
  return [...ends].filter((end) => isAbsolute(end))
}
