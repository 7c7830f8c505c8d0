const [QUOTE, NEWLINE] = Buffer.from('"\n')

/** Where a byte outside quotes leaves the scan. */
const [IN_FIELD, AT_FIELD_START, UNCHANGED, IN_QUOTES] = [0, 1, 2, 3]
const AFTER_BYTE = new Uint8Array(256).fill(IN_FIELD)
// Every usual separator counts, so none has to be guessed.
for (const byte of Buffer.from(',;\t|\r\n')) AFTER_BYTE[byte] = AT_FIELD_START
// A space or a byte-order mark may stand before a quote.
for (const byte of Buffer.from(' \ufeff')) AFTER_BYTE[byte] = UNCHANGED

/**
 * Finds the newlines that end CSV rows, in text that may come in pieces. A quote opens a field only
 * at its start, so `5" disk` is plain text.
 */
export class CsvRows {
  #state = AT_FIELD_START

  /** The first newline outside quotes from `from` up to `to`, or -1. Each byte must be given once. */
  nextEnd(bytes: Buffer, from: number, to: number): number {
    let state = this.#state
    let end = -1
    for (let at = from; at < to && end === -1; at++) {
      const byte = bytes[at]
      // A doubled quote closes the field and opens it again.
      if (byte === QUOTE && state !== IN_FIELD) {
        state = state === IN_QUOTES ? AT_FIELD_START : IN_QUOTES
      } else if (state !== IN_QUOTES) {
        if (AFTER_BYTE[byte] !== UNCHANGED) state = AFTER_BYTE[byte]
        if (byte === NEWLINE) end = at
      }
    }
    this.#state = state
    return end
  }

  /** The first and the last end of a row in the next piece. Both are -1 if it has none. */
  endsIn(piece: Buffer): [first: number, last: number] {
    const first = this.nextEnd(piece, 0, piece.length)
    let last = first
    for (let end = first; end !== -1; end = this.nextEnd(piece, end + 1, piece.length)) last = end
    return [first, last]
  }
}
