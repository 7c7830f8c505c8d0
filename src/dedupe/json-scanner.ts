import type { Kernel, StepAddress } from './kernel.js'

const NONE = 0
/** `\u0041` for one unit of a name. */
const MAX_BYTES_A_UNIT = 6

/**
 * Checks a line of JSON and finds the values at some paths, in one pass that builds nothing. It
 * accepts what `JSON.parse` accepts, and like it takes the last of two fields with one name. The
 * pass itself is in assembly/json-paths.ts.
 */
export class JsonScanner {
  /** For each path, where its value starts, or -1. */
  readonly starts: Int32Array
  readonly ends: Int32Array
  readonly #kernel: Kernel
  readonly #root: StepAddress
  /** The last step of each path. */
  readonly #lastSteps: StepAddress[]
  /** The steps that follow each, by name. The paths share their common start. */
  readonly #next = new Map<StepAddress, Map<string, StepAddress>>()
  readonly #maxNameBytes: number

  /** The paths differ, and none is empty. A kernel serves one scanner at a time. */
  constructor(kernel: Kernel, paths: readonly string[][]) {
    this.starts = new Int32Array(paths.length)
    this.ends = new Int32Array(paths.length)
    this.#kernel = kernel
    this.#root = this.#stepAfter(NONE, '')
    this.#lastSteps = paths.map((names) =>
      names.reduce((step, name) => this.#stepAfter(step, name), this.#root),
    )
    this.#maxNameBytes = MAX_BYTES_A_UNIT * Math.max(...paths.flat().map((name) => name.length)) + 2
    kernel.stepWithEscapedName = (parent, start, end) => {
      if (end - start > this.#maxNameBytes) return NONE
      const name = JSON.parse(kernel.text.toString('utf8', start, end))
      return this.#next.get(parent)?.get(name) ?? NONE
    }
  }

  /**
   * Returns -1 if the line in the kernel's text is JSON, and otherwise the position of its first
   * wrong byte. Its newline is at `end`. Bytes above ASCII pass in strings, UTF-8 or not.
   */
  scan(start: number, end: number): number {
    const { calls } = this.#kernel
    const wrongAt = calls.scan(this.#root, start, end)
    for (let path = 0; path < this.#lastSteps.length; path++) {
      this.starts[path] = calls.startOf(this.#lastSteps[path])
      this.ends[path] = calls.endOf(this.#lastSteps[path])
    }
    return wrongAt
  }

  /** Whether a path has a string with no backslash, or a short integer, as most do. */
  isPlain(path: number): boolean {
    return this.#kernel.calls.isPlain(this.#lastSteps[path]) === 1
  }

  #stepAfter(parent: StepAddress, name: string): StepAddress {
    const steps = this.#next.get(parent) ?? new Map<string, StepAddress>()
    const step = steps.get(name) ?? this.#addStep(parent, name)
    this.#next.set(parent, steps.set(name, step))
    return step
  }

  #addStep(parent: StepAddress, name: string): StepAddress {
    const written = Buffer.from(JSON.stringify(name))
    // No line holds a billion elements, and a longer number would wrap round.
    const index = /^(0|[1-9]\d{0,8})$/.test(name) ? Number(name) : -1
    return this.#kernel.calls.addStep(parent, this.#kernel.copyIn(written), written.length, index)
  }
}
