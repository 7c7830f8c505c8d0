import { randomBytes } from 'node:crypto'
import { readFileSync } from 'node:fs'

/** The same file from src/ and from dist/. */
const BINARY = new URL('../../dist/dedupe/kernel.wasm', import.meta.url)

/** The address of a field or array element on a key's path, or 0 for none. */
export type StepAddress = number

/** What assembly/ exports. Positions count from the start of the kernel's `text`. */
interface Calls {
  memory: WebAssembly.Memory
  /** Returns the address of that many bytes. */
  allocate(bytes: number): number
  /** Gives the text that length, and returns its address. */
  reserve(bytes: number): number
  /** The position of the next newline. There must be one. */
  findNewline(start: number): number
  /** Writes 20 bytes at `target`, for a range of at most 4,096. */
  fingerprint(start: number, end: number, target: number): void
  key: WebAssembly.Global
  KEY_BYTES: WebAssembly.Global
  addStep(parent: StepAddress, name: number, nameBytes: number, index: number): StepAddress
  scan(root: StepAddress, start: number, end: number): number
  startOf(step: StepAddress): number
  endOf(step: StepAddress): number
  isPlain(step: StepAddress): number
}

let compiled: WebAssembly.Module | undefined
/** One for the process, so that all its kernels give an id the same fingerprint. */
let secretKey: Buffer | undefined

/** The WebAssembly that reads every byte of the input. */
export class Kernel {
  readonly calls: Calls
  /** The bytes that the calls read. `reserve` and `copyIn` replace this view of them. */
  text = Buffer.alloc(0)
  /** Asked by `scan` about a field whose name has a backslash. */
  stepWithEscapedName = (_parent: StepAddress, _start: number, _end: number): StepAddress => 0

  constructor() {
    this.calls = instantiate({
      'json-paths': {
        stepWithEscapedName: (parent: StepAddress, start: number, end: number) =>
          this.stepWithEscapedName(parent, start, end),
      },
    })
    const { memory, key, KEY_BYTES } = this.calls
    secretKey ??= randomBytes(KEY_BYTES.value)
    new Uint8Array(memory.buffer).set(secretKey, key.value)
  }

  /** Makes the text at least this long. The pages that are never written cost no memory. */
  reserve(bytes: number): void {
    if (bytes <= this.text.length) return
    const address = this.calls.reserve(bytes)
    this.text = Buffer.from(this.calls.memory.buffer, address, bytes)
  }

  /** Keeps a copy of the bytes apart from the text, and returns its address. */
  copyIn(bytes: Uint8Array): number {
    const { byteOffset, length } = this.text
    const address = this.calls.allocate(bytes.length)
    const { buffer } = this.calls.memory
    new Uint8Array(buffer).set(bytes, address)
    this.text = Buffer.from(buffer, byteOffset, length)
    return address
  }
}

function instantiate(imports: WebAssembly.Imports): Calls {
  compiled ??= new WebAssembly.Module(readFileSync(BINARY))
  try {
    return new WebAssembly.Instance(compiled, imports).exports as unknown as Calls
  } catch (cause) {
    if (!(cause instanceof RangeError)) throw cause
    throw new Error(
      'There is too little address space for WebAssembly, as under ulimit -v. Set NODE_OPTIONS=--disable-wasm-trap-handler, with which it needs little.',
      { cause },
    )
  }
}
