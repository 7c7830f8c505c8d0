/** The prefix tells a secret from a hash or an id, for people and for `withoutSecrets`. */
export const SECRET_PREFIX = 'ssg1'
export const SECRET_BYTES = 20
/** Between an address and its secret. No shell needs it quoted, and no multiaddr holds it. */
export const SECRET_SEPARATOR = '+'

export const ADVICE_ON_REFUSAL =
  'Give the whole address as that node prints it now, with the secret if it has one.'

const WHOLE_SECRET = /^ssg1[a-z2-7]{32}$/
/**
 * A secret wherever it stands, and whatever stands in a secret's place, such as a mistyped one.
 * The look back follows the `+`, or it would be tried at every character.
 */
const ANY_SECRET = /\+?ssg1\w{16,}|\+(?<=\/p2p\/\w{32,128}\+)\w+/g

export function isSecret(text: unknown): text is string {
  return typeof text === 'string' && WHOLE_SECRET.test(text)
}

/** For text that may be logged or served. An address that had a secret becomes the plain one. */
export function withoutSecrets(text: string): string {
  return text.replace(ANY_SECRET, (found) => (found.startsWith(SECRET_SEPARATOR) ? '' : '<secret>'))
}

/** An address as a member gives it to another. */
export function withSecret(address: { toString(): string }, secret: string | undefined): string {
  return secret === undefined ? `${address}` : `${address}${SECRET_SEPARATOR}${secret}`
}
