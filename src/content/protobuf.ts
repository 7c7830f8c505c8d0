import { type Reader, reader } from 'protons-runtime'

// For what generated code cannot do: read packed numbers, and write bytes without copying them.

export const varintTag = (field: number): number => field << 3
export const bytesTag = (field: number): number => (field << 3) | 2

export function readFields(
  bytes: Uint8Array,
  readers: Record<number, (input: Reader) => unknown>,
): void {
  const input = reader(bytes)
  while (input.pos < input.len) {
    const tag = input.uint32()
    if (tag in readers) readers[tag](input)
    else input.skipType(tag & 7)
  }
}
