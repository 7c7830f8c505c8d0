/** `setTimeout` fires at once for a longer delay. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1

/** Lays `options` over `defaults`. An undefined option is an omitted one; an unknown one throws. */
export function withDefaults<Settings extends object>(
  defaults: Settings,
  options: Partial<Settings>,
): Settings {
  requireObject('options', options)
  const given = Object.entries(options).filter(([, value]) => value !== undefined)
  for (const [name] of given) {
    if (!Object.hasOwn(defaults, name)) throw new TypeError(`Unknown setting: ${name}`)
  }
  return { ...defaults, ...Object.fromEntries(given) }
}

/** For what is left of the options once the known ones are taken out. */
export function refuseUnknown(rest: object): void {
  withDefaults({}, rest)
}

export function requireObject(name: string, value: unknown): void {
  if (typeof value !== 'object' || value === null) throw new TypeError(`${name} must be an object`)
}

export function requireFunction(name: string, value: unknown): void {
  if (typeof value !== 'function') throw new TypeError(`${name} must be a function`)
}

/** For a port, a store or a client. */
export function requireMethods(name: string, value: unknown, methods: readonly string[]): void {
  const lacks = (method: string): boolean => typeof Object(value)[method] !== 'function'
  if (!methods.some(lacks)) return
  const list = methods.length === 1 ? `a ${methods[0]} method` : `${methods.join(' and ')} methods`
  throw new TypeError(`${name} must have ${list}`)
}

export function requireNumber(
  name: string,
  value: unknown,
  range: string,
  isInRange: (value: number) => boolean,
): void {
  if (typeof value !== 'number') throw new TypeError(`${name} must be a number`)
  if (!isInRange(value)) throw new RangeError(`${name} must be ${range}; got ${value}`)
}

export function requireChoice(name: string, value: unknown, choices: readonly string[]): void {
  const rule = `${name} must be '${choices.join("' or '")}'`
  if (typeof value !== 'string') throw new TypeError(rule)
  if (!choices.includes(value)) throw new RangeError(`${rule}; got '${value}'`)
}

export function requireInRange(name: string, value: unknown, least: number, most = Infinity): void {
  const range = most === Infinity ? `at least ${least}` : `from ${least} to ${most}`
  const isInRange = (number: number): boolean =>
    Number.isFinite(number) && number >= least && number <= most
  requireNumber(name, value, `a finite number, ${range}`, isInRange)
}

export function requireCount(name: string, value: unknown, most = Infinity): void {
  requireInRange(name, value, 1, most)
  requireNumber(name, value, 'a whole number', Number.isInteger)
}

/** For milliseconds that go to a timer. */
export function requireDelay(name: string, value: unknown, least = 1): void {
  requireInRange(name, value, least, LONGEST_TIMER_MS)
}

/** For a caller's transaction on PostgreSQL. */
export function requireQuery(transaction: unknown): void {
  if (typeof Object(transaction).query === 'function') return
  throw new TypeError(
    "transaction must have a query method. Give an ORM's as { query }, such as Kysely's as " +
      '{ query: (sql) => trx.executeQuery(CompiledQuery.raw(sql)) }',
  )
}
