import { CID } from 'multiformats/cid'

/** Takes a bare CID, `/ipfs/<cid>` or `ipfs://<cid>`. */
export function parseCid(text: string): CID | undefined {
  // Decoding base58 takes quadratic time, and no real CID is this long.
  if (text.length > 256) return undefined
  try {
    return CID.parse(text.trim().replace(/^(\/ipfs\/|ipfs:\/\/)|\/$/g, ''))
  } catch {
    return undefined
  }
}
