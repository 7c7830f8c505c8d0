const MAX_NAMESPACE_LENGTH = 1024

/** The namespace as part of a key: free of separators, so that none is a prefix of another. */
export function encodeNamespace(namespace: unknown): string {
  if (typeof namespace !== 'string') throw new TypeError('namespace must be a string')
  if (namespace === '' || namespace.length > MAX_NAMESPACE_LENGTH || /\p{Cs}/u.test(namespace)) {
    throw new RangeError(`namespace must be text of 1 to ${MAX_NAMESPACE_LENGTH} characters`)
  }
  // A datastore in a file system would read `..` as a path, and `*` is a pattern to Redis.
  return encodeURIComponent(namespace).replaceAll('.', '%2E').replaceAll('*', '%2A')
}
