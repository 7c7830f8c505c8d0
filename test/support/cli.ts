import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'

export const BIN = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url))

const WAIT_TIMEOUT_MS = 45_000

export interface CliOptions {
  /** Added to this process's environment. */
  env?: NodeJS.ProcessEnv
  cwd?: string
  /** Put before the command, to run it in a network namespace. */
  within?: readonly string[]
  /** A script to run in place of the bin. */
  script?: string
  /** How long each `waitFor...` call may take. */
  timeoutMs?: number
}

export interface CliResult {
  /** Null when a signal ended it. */
  code: number | null
  stdout: string[]
  stderr: string[]
}

// biome-ignore lint/suspicious/noExplicitAny: tests check the fields that they read
export type CliEvent = Record<string, any>

/**
 * The built `softstate` bin as a child process. Each wait goes on from the line after the last
 * one that a wait of its kind matched, so waiting twice for the same thing needs it to occur twice.
 */
export class Cli {
  readonly stdout: string[] = []
  readonly stderr: string[] = []
  readonly pid: number
  readonly exited: Promise<CliResult>
  readonly #child
  readonly #timeoutMs: number
  readonly #nextLine = new Map<string, number>()
  readonly #changes = new EventTarget()
  #hasExited = false

  constructor(args: readonly string[], options: CliOptions = {}) {
    const env = { ...process.env, ...options.env }
    const [program, ...prefix] = [...(options.within ?? []), process.execPath]
    const child = spawn(program, [...prefix, options.script ?? BIN, ...args], {
      env,
      cwd: options.cwd,
    })
    const kill = (): void => void child.kill('SIGKILL')
    process.once('exit', kill)
    for (const name of ['stdout', 'stderr'] as const) {
      createInterface(child[name]).on('line', (line) => {
        this[name].push(line)
        this.#changes.dispatchEvent(new Event('change'))
      })
    }
    child.stdin.end()
    this.#child = child
    this.#timeoutMs = options.timeoutMs ?? WAIT_TIMEOUT_MS
    this.pid = child.pid as number
    this.exited = once(child, 'close').then(([code]) => {
      process.off('exit', kill)
      this.#hasExited = true
      this.#changes.dispatchEvent(new Event('change'))
      return { code, stdout: this.stdout, stderr: this.stderr }
    })
  }

  waitForStdout(pattern: RegExp | string): Promise<string> {
    return this.#waitFor(this.stdout, 'stdout', pattern, (line) => matches(line, pattern))
  }

  waitForStderr(pattern: RegExp | string): Promise<string> {
    return this.#waitFor(this.stderr, 'stderr', pattern, (line) => matches(line, pattern))
  }

  /** The next `--json` event of this name that has the given fields. */
  async waitForEvent(name: string, fields: CliEvent = {}): Promise<CliEvent> {
    const wanted = { event: name, ...fields }
    const line = await this.#waitFor(
      this.stdout,
      `event ${name}`,
      JSON.stringify(wanted),
      (text) => {
        const event = JSON.parse(text)
        return Object.entries(wanted).every(([field, value]) => event[field] === value)
      },
    )
    return JSON.parse(line)
  }

  /** Signals the process, unless it has ended, and waits for its end. */
  stop(signal: NodeJS.Signals = 'SIGINT'): Promise<CliResult> {
    this.#child.kill(signal)
    return this.exited
  }

  async #waitFor(
    lines: string[],
    kind: string,
    wanted: RegExp | string,
    isMatch: (line: string) => boolean,
  ): Promise<string> {
    const signal = AbortSignal.timeout(this.#timeoutMs)
    for (let index = this.#nextLine.get(kind) ?? 0; ; index++) {
      while (index >= lines.length) {
        if (this.#hasExited || signal.aborted) {
          const output = [...this.stdout.slice(-20), ...this.stderr.slice(-20)].join('\n')
          const reason = this.#hasExited ? 'ended' : 'timed out'
          throw new Error(`softstate ${reason} before it printed ${wanted}:\n${output}`)
        }
        await once(this.#changes, 'change', { signal }).catch(() => {})
      }
      if (isMatch(lines[index])) {
        this.#nextLine.set(kind, index + 1)
        return lines[index]
      }
    }
  }
}

function matches(line: string, pattern: RegExp | string): boolean {
  return typeof pattern === 'string' ? line.includes(pattern) : pattern.test(line)
}

/** Runs a command that ends by itself. */
export async function runCli(
  args: readonly string[],
  options: CliOptions = {},
): Promise<CliResult> {
  const cli = new Cli(args, options)
  const timer = setTimeout(() => cli.stop('SIGKILL'), options.timeoutMs ?? WAIT_TIMEOUT_MS)
  return cli.exited.finally(() => clearTimeout(timer))
}
