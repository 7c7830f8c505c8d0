const [QUOTE, BACKSLASH, COMMA, SPACE, NEWLINE] = Buffer.from('"\\, \n')
const [OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('[]{}')
const WHITESPACE = setOf(' \t\r\n')
const BYTE_ORDER_MARK = setOf('\ufeff')
const PUNCTUATION = setOf('[]{},:"\n')

/**
 * Turns JSON of any layout into JSON Lines: one line for each value, or for each element of a value
 * that is an array. It drops only whitespace and such an array's own brackets and commas, so every
 * digit stays. The lines' syntax is left for their reader to check.
 */
export async function* splitJson(input: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const splitter = new Splitter()
  for await (const chunk of input) yield splitter.take(chunk)
  if (splitter.isMidValue) throw new Error('its JSON is cut short')
}

class Splitter {
  #state: 'between' | 'after a gap' | 'in a string' | 'after a backslash' = 'between'
  /** Within the record. */
  #depth = 0
  #isInArray = false
  #last = NEWLINE
  #output = Buffer.alloc(0)
  #length = 0

  get isMidValue(): boolean {
    return this.#depth > 0 || this.#isInArray || this.#state === 'in a string'
  }

  take(chunk: Buffer): Buffer {
    this.#output = Buffer.allocUnsafe(2 * chunk.length)
    this.#length = 0
    for (let at = 0; at < chunk.length; at++) {
      const isQuoted = this.#state === 'in a string' || this.#state === 'after a backslash'
      if (isQuoted) this.#takeQuoted(chunk[at])
      else this.#takeUnquoted(chunk[at])
    }
    return this.#output.subarray(0, this.#length)
  }

  #takeQuoted(byte: number): void {
    if (this.#state === 'after a backslash') this.#state = 'in a string'
    else if (byte === BACKSLASH) this.#state = 'after a backslash'
    else if (byte === QUOTE) this.#state = 'between'
    this.#write(byte)
  }

  #takeUnquoted(byte: number): void {
    const isOutside = this.#depth === 0
    const isAfterGap = this.#state === 'after a gap'
    this.#state = byte === QUOTE ? 'in a string' : 'between'
    if (WHITESPACE[byte] || (isOutside && BYTE_ORDER_MARK[byte])) {
      this.#state = 'after a gap'
      if (isOutside && !this.#isInArray) this.#endLine()
    } else if (isOutside && byte === (this.#isInArray ? CLOSE_ARRAY : OPEN_ARRAY)) {
      this.#isInArray = !this.#isInArray
      this.#endLine()
    } else if (isOutside && this.#isInArray && byte === COMMA) {
      this.#endLine()
    } else {
      // So that `1 2` does not become a number.
      if (isAfterGap && !PUNCTUATION[byte] && !PUNCTUATION[this.#last]) this.#write(SPACE)
      this.#write(byte)
      if (byte === OPEN_ARRAY || byte === OPEN_OBJECT) this.#depth++
      const isClosing = !isOutside && (byte === CLOSE_ARRAY || byte === CLOSE_OBJECT)
      if (isClosing && --this.#depth === 0) this.#endLine()
    }
  }

  #endLine(): void {
    if (this.#last !== NEWLINE) this.#write(NEWLINE)
  }

  #write(byte: number): void {
    this.#output[this.#length++] = byte
    this.#last = byte
  }
}

function setOf(text: string): Uint8Array {
  const set = new Uint8Array(256)
  for (const byte of Buffer.from(text)) set[byte] = 1
  return set
}
