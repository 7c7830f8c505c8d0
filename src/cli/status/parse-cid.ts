import { CID } from 'multiformats/cid'

export function parseCid(text: string): CID | undefined {
  try {
    // Decoding base58 takes quadratic time, and no real CID is this long.
    return text.length > 256 ? undefined : CID.parse(text)
  } catch {
    return undefined
  }
}
