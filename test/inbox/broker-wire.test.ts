import { expect, test } from 'vitest'
import { decode, encode } from '../../examples/broker.mjs'

test('the recipes carry JSON as JSON, and bytes as bytes', () => {
  for (const body of [{ base64: 'aGk=' }, null, Buffer.from([0, 255])]) {
    const given = Buffer.isBuffer(body) ? new Uint8Array(body) : body
    expect(decode(encode({ id: 'a', key: 'k', body: given }))).toEqual({ id: 'a', key: 'k', body })
  }
})

test('bytes that are no message are kept whole', () => {
  expect(decode(Buffer.alloc(100_000)).body).toHaveLength(100_000)
})
