/**
 * The number for a new namespace, or the next to try if another has it. It comes from the name, so
 * that emptying the tables under an open Inbox cannot give that one's number to another. It is
 * negative, since format 1 counted up from 1.
 */
export function namespaceNumber(name: string, attempt = 0): number {
  // FNV-1a.
  const mix = (hash: number, byte: number): number => Math.imul(hash ^ byte, 0x01000193)
  return Buffer.from(`${attempt}/${name}`).reduce(mix, 0x811c9dc5) | (1 << 31)
}
