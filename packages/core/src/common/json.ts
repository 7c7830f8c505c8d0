type Json = string | number | boolean | null | readonly Json[] | { readonly [key: string]: Json }
type Method = (...args: never[]) => unknown
type Refused = bigint | symbol | Method | ReadonlyMap<unknown, unknown> | ReadonlySet<unknown>

/** What a value is once it has been through JSON: a `Date` is a string, and methods are gone. */
export type JsonForm<Value> = unknown extends Value
  ? Value
  : Value extends { toJSON(...args: never[]): infer Converted }
    ? JsonForm<Converted>
    : Value extends Refused
      ? never
      : Value extends Json
        ? Value
        : Value extends readonly unknown[]
          ? ArrayForm<Value>
          : Value extends object
            ? { [Key in keyof Value as KeptKey<Key, Value[Key]>]: JsonForm<Value[Key]> }
            : Value

type KeptKey<Key, Member> = Key extends symbol ? never : Member extends Method ? never : Key
type ElementForm<Element> = Element extends undefined ? null : JsonForm<Element>
/** A plain array is not mapped, since a recursive type would then never end. */
type ArrayForm<List extends readonly unknown[]> = List[number][] extends List
  ? ElementForm<List[number]>[]
  : { [Index in keyof List]: ElementForm<List[Index]> }

/** JSON leaves out their contents, whatever members they have besides. */
const CONTAINERS = ['[object Map]', '[object Set]', '[object Error]', '[object Promise]']
/** A getter that makes a new instance, as `inverse` does, would be followed without end. */
const DEEPEST_GETTER = 100

interface StrictOptions {
  /** Also refuses a `Buffer` or a typed array, which would come back as an object of numbers. */
  refusesBytes?: boolean
  /** May give what to write in place of a value, which it gets before and after its `toJSON`. */
  replace?(original: unknown, value: unknown): object | undefined
}

/**
 * As `JSON.stringify`, but it refuses what that would turn into `{}` or `null`. `toJSON` is
 * honoured, a class's getters are kept, and members that are `undefined` or methods are dropped.
 *
 * @throws {TypeError} With the place, starting from `name`: "result.items[2].tags is a Set, ...".
 */
export function strictJson(
  root: unknown,
  name: string,
  { refusesBytes, replace }: StrictOptions = {},
): string | undefined {
  const holders: object[] = []
  const keys: string[] = []
  let copies: Map<object, object> | undefined
  return JSON.stringify(root, function (this: Record<string, unknown>, key, value: unknown) {
    // JSON.stringify walks depth first, so the objects entered since this one are finished.
    const entered = holders.lastIndexOf(this)
    const depth = entered === -1 ? holders.length : entered
    holders[depth] = this
    keys[depth] = key
    if (holders.length > depth + 1) holders.length = keys.length = depth + 1
    if (typeof value === 'function' && depth > 0 && !Array.isArray(this)) return undefined
    const replacement = replace?.(this[key], value)
    if (replacement) return replacement
    let loss = value === null && this[key] instanceof Date ? 'an invalid Date' : lossOf(value)
    if (refusesBytes && ArrayBuffer.isView(this[key])) loss = `a ${this[key].constructor.name}`
    if (loss === undefined) {
      if (isQueryResult(value)) return withoutInternals(value)
      if (!isInstance(value)) return value
      // One copy for each, or JSON.stringify would not see a cycle.
      copies ??= new Map()
      if (!copies.has(value)) copies.set(value, withGetters(value))
      const copy = copies.get(value)
      if (copy === value || depth < DEEPEST_GETTER) return copy
      throw new TypeError(
        `${name} has getters ${DEEPEST_GETTER} levels deep. Give their class a toJSON`,
      )
    }
    const steps = keys.map((step, at) => (at === 0 ? name : stepInto(holders[at], step)))
    throw new TypeError(`${steps.join('')} is ${loss}, which JSON cannot hold`)
  })
}

/** Names a value that JSON would empty. Its members are not looked at. */
function lossOf(value: unknown): string | undefined {
  switch (typeof value) {
    case 'number':
      return Number.isFinite(value) ? undefined : `${value}`
    case 'bigint':
      return 'a BigInt'
    case 'function':
    case 'symbol':
      return `a ${typeof value}`
    case 'object':
      if (value instanceof Number) return lossOf(value.valueOf())
      if (value === null || !hidesContents(value)) return undefined
      return `an instance of ${value.constructor?.name || 'a class'}`
    default:
      return undefined
  }
}

function hidesContents(value: object): boolean {
  if (Array.isArray(value) || !inheritsMembers(value)) return false
  if (CONTAINERS.includes(Object.prototype.toString.call(value))) return true
  // These are whole without a member: no bytes, a boxed primitive, and `pg`'s interval of zero.
  const mayBeEmpty =
    (ArrayBuffer.isView(value) && 'length' in value) ||
    value instanceof String ||
    value instanceof Boolean ||
    'toPostgres' in value
  return !mayBeEmpty && Object.keys(value).length === 0
}

/** Whether its class has getters or methods, behind which it could keep its contents. */
function inheritsMembers(value: object): boolean {
  const prototype = Object.getPrototypeOf(value)
  // The last of the chain is `Object.prototype`, of this realm or another.
  if (prototype === null || Object.getPrototypeOf(prototype) === null) return false
  const hasMembers = Reflect.ownKeys(prototype).some((key) => key !== 'constructor')
  return hasMembers || inheritsMembers(prototype)
}

/** Whether it is of a class with getters or methods, and JSON would write it field by field. */
function isInstance(value: unknown): value is object {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return false
  return inheritsMembers(value) && !ArrayBuffer.isView(value)
}

/** A type cannot tell a getter from a field, so `JsonForm` promises both. */
function withGetters(instance: object): object {
  const got = new Map<string, unknown>()
  let prototype = Object.getPrototypeOf(instance)
  for (; Object.getPrototypeOf(prototype) !== null; prototype = Object.getPrototypeOf(prototype)) {
    for (const [name, { get }] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
      try {
        if (get && !got.has(name)) got.set(name, Reflect.get(instance, name))
      } catch {
        // It has no value to lose, as for a relation that was not loaded.
      }
    }
  }
  return got.size === 0 ? instance : { ...instance, ...Object.fromEntries(got) }
}

/** A result of `pg` carries the driver's parsers, in members that start with an underscore. */
function isQueryResult(value: unknown): value is object {
  return typeof value === 'object' && value !== null && '_parsers' in value && 'rows' in value
}

function withoutInternals(result: object): object {
  return Object.fromEntries(Object.entries(result).filter(([key]) => !key.startsWith('_')))
}

function stepInto(holder: object, key: string): string {
  if (Array.isArray(holder)) return `[${key}]`
  return /^[a-z_$][\w$]*$/i.test(key) ? `.${key}` : `[${JSON.stringify(key)}]`
}
