const DURATION_UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['min', 60_000],
] as const

export function count(value: number): string {
  // Given options, `toLocaleString` would build a new formatter at each call.
  return (value < 1 ? value : Math.round(value * 10) / 10).toLocaleString('en-US')
}

/** `1 peer`, `2 peers`, `3 hashes`. */
export function counted(value: number, one: string, many = `${one}s`): string {
  return `${count(value)} ${value === 1 ? one : many}`
}

/** In the largest unit of which there are at least two. */
export function duration(ms: number): string {
  const [unit, unitMs] = DURATION_UNITS.find(([, size]) => ms >= 2 * size) ?? ['s', 1000]
  return `${Math.round(Math.max(ms, 0) / unitMs)} ${unit}`
}

export function dueIn(ms: number): string {
  return ms < 1000 ? 'now' : `in ${duration(ms)}`
}

export function size(bytes: number): string {
  const units = ['B', 'kB', 'MB', 'GB', 'TB']
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), units.length - 1)
  return `${count(bytes / 1000 ** power)} ${units[power]}`
}
