// The loops of `dedupe` that touch every byte, in AssemblyScript. The build compiles them to
// dist/dedupe/kernel.wasm, and src/dedupe/kernel.ts describes what is exported.
export { fingerprint, KEY_BYTES, key } from './fingerprint'
export { addStep, endOf, isPlain, scan, startOf } from './json-paths'
export { findNewline, reserve } from './text'

export function allocate(bytes: i32): usize {
  return heap.alloc(bytes)
}
