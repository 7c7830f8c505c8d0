// As much of ASN.1's DER as a libp2p certificate needs. Node can read one, but not its extensions,
// and cannot write one.

export const TAGS = {
  boolean: 0x01,
  integer: 0x02,
  bits: 0x03,
  bytes: 0x04,
  id: 0x06,
  text: 0x0c,
  shortTime: 0x17,
  longTime: 0x18,
  sequence: 0x30,
  set: 0x31,
  version: 0xa0,
  extensions: 0xa3,
}

export interface Element {
  tag: number
  content: Buffer
  /** With its tag and length. */
  whole: Buffer
}

/** @param parts Less than 64 KiB in all. */
export function encodeElement(tag: number, ...parts: Uint8Array[]): Buffer {
  const content = Buffer.concat(parts)
  const { length } = content
  const head =
    length < 0x80 ? [length] : length < 0x100 ? [0x81, length] : [0x82, length >> 8, length & 0xff]
  return Buffer.concat([Buffer.of(tag, ...head), content])
}

/**
 * The elements that follow each other in `bytes`.
 *
 * @throws If one is cut short, or is over 64 KiB.
 */
export function decodeElements(bytes: Buffer): Element[] {
  const elements: Element[] = []
  for (let at = 0; at < bytes.length; ) {
    const first = bytes[at + 1]
    const lengthBytes = first === 0x81 ? 1 : first === 0x82 ? 2 : 0
    const start = at + 2 + lengthBytes
    if (start > bytes.length || (first >= 0x80 && lengthBytes === 0)) throw malformed()
    const end = start + (lengthBytes === 0 ? first : bytes.readUIntBE(at + 2, lengthBytes))
    if (end > bytes.length) throw malformed()
    const content = bytes.subarray(start, end)
    elements.push({ tag: bytes[at], content, whole: bytes.subarray(at, end) })
    at = end
  }
  return elements
}

/** @throws If the element is missing, or has another tag. */
export function contentOf(element: Element | undefined, tag: number): Buffer {
  if (element?.tag !== tag) throw malformed()
  return element.content
}

export function childrenOf(element: Element | undefined, tag = TAGS.sequence): Element[] {
  return decodeElements(contentOf(element, tag))
}

function malformed(): Error {
  return new Error("The peer's certificate is malformed")
}
