import { readdirSync, readlinkSync } from 'node:fs'
import { isShortage } from './faults.js'

// Only Linux tells what others have open, and only of the processes that this one may look into.

interface Descriptor {
  number: string
  /** Its link in /proc. */
  link: string
  /** A path, or such as `pipe:[123]`. */
  target: string
}

export function hidesProcessesOf(user: bigint): boolean {
  const own = process.geteuid?.() ?? 0
  return own !== 0 && own !== Number(user)
}

export function processIds(): string[] {
  return ifShown(() => readdirSync('/proc'))?.filter((name) => /^\d+$/.test(name)) ?? []
}

export function* descriptorsOf(id: string): Generator<Descriptor> {
  for (const number of ifShown(() => readdirSync(`/proc/${id}/fd`)) ?? []) {
    const target = targetOf(id, number)
    if (target !== undefined) yield { number, link: `/proc/${id}/fd/${number}`, target }
  }
}

export function targetOf(id: string, number: string): string | undefined {
  return ifShown(() => readlinkSync(`/proc/${id}/fd/${number}`))
}

/** Undefined for what has ended meanwhile, or is another user's. */
export function ifShown<Value>(read: () => Value): Value | undefined {
  try {
    return read()
  } catch (error) {
    if (isShortage(error)) throw error
    return undefined
  }
}
