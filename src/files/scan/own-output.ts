import { lstatSync } from 'node:fs'
import { realpath } from 'node:fs/promises'
import { isAbsolute } from 'node:path'
import { descriptorsOf, ifShown, processIds, targetOf } from '../io/processes.js'

const OWNER_MAY_WRITE = 0o200

/**
 * The files that this process's output ends up in: by redirection or, on Linux, through a pipeline
 * such as `| tee log`. The output has local paths and left-out names, and with `tee -a` it is there
 * before the first version, so only the system can tell in time which file that is.
 */
export async function ownOutputFiles(): Promise<string[]> {
  const redirected = ['/dev/stdout', '/dev/stderr'].map((path) => realpath(path).catch(() => ''))
  const own = ['1', '2'].map((number) => targetOf('self', number) ?? '')
  const ends = new Set([...(await Promise.all(redirected)), ...own])
  // The loop also visits what it adds, and so follows a pipeline to its end.
  for (const end of ends) {
    if (!end.startsWith('pipe:')) continue
    for (const reader of processIds().filter((id) => targetOf(id, '0') === end)) {
      for (const { link, target } of descriptorsOf(reader)) {
        if (ifShown(() => lstatSync(link).mode & OWNER_MAY_WRITE)) ends.add(target)
      }
    }
  }
  return [...ends].filter((end) => isAbsolute(end))
}
