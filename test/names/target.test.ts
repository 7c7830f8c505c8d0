import { peerIdFromString } from '@libp2p/peer-id'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { nameOf, parseTarget } from '../../src/net/names/target.js'
import { cidOf } from '../support/cids.js'

const cid = `${cidOf('a')}`
const v0 = 'QmUNLLsPACCz1vLxQVkXqqLX5R1X345qqfHbsf67hvA3Nn'
const peer = '12D3KooWKnDdG3iXw9eTFijk3EWSunZcFi54Zka4wmtqtt6rPxc8'
const name = nameOf(peerIdFromString(peer))
const direct = `/ip4/127.0.0.1/tcp/1/p2p/${peer}`
const relayed = `/ip4/127.0.0.1/tcp/1/p2p/${v0}/p2p-circuit/p2p/${peer}`

test.each([
  [` ${cid}\r\n`, cid, []],
  [v0, v0, []],
  [`${cid}/a b//100%25/`, cid, ['a b', '100%25']],
  [`/ipfs/${v0}/./a?b`, v0, ['a?b']],
  [`ipfs://${v0}/a%20b`, v0, ['a b']],
  [`https://gateway.ipfs.example/ipfs/${cid}/a?filename=x#y`, cid, ['a']],
  [`http://${cid}.ipfs.localhost:8080/ipfs/a`, cid, ['ipfs', 'a']],
])('%j is a CID', (text, expected, path) => {
  const target = parseTarget(text)
  expect([target.kind, `${target.cid}`, target.path]).toEqual(['cid', expected, path])
})

test.each([
  [name, peer, []],
  [`${peer}/a`, peer, ['a']],
  [`/ipns/${v0}`, v0, []],
  [`ipns://${peer}/a`, peer, ['a']],
  [`https://${name}.ipns.example/`, peer, []],
  [direct, peer, [], direct],
  [`${direct}/p2p/a`, peer, ['p2p', 'a'], direct],
  [`${relayed}/a/b`, peer, ['a', 'b'], relayed],
])('%j is a name', (text, expected, path, address = undefined) => {
  const target = parseTarget(text)
  expect([`${target.name}`, target.path, target.address?.toString()]).toEqual([
    expected,
    path,
    address,
  ])
})

test.each([
  ['', 'is not a CID, a name or an address'],
  [cid.slice(0, -1), 'is not a CID'],
  [`/ipns/${cid}`, 'is not a CID, a name'],
  [`/ipfs/${name}`, `Give /ipns/${name}`],
  ['/ipns/docs.example', 'DNSLink'],
  ['https://example/a', 'is no gateway URL'],
  [`${cid}/../a`, '".."'],
  [`ipfs://${cid}/%2e%2e`, '".."'],
  [`ipfs://${cid}/a%2Fb`, 'no file can have'],
  [`ipfs://${cid}/100%`, '%25'],
  ['/ip4/127.0.0.1/tcp/1', "is not a peer's TCP address"],
  ['1'.repeat(10_000), 'too long'],
])('%#: refused, saying why', (text, words) => {
  expect(() => parseTarget(text)).toThrow(words)
})

test('any text is parsed to a path that stays inside its root, or refused as bad input', () => {
  const known = [cid, name, peer, v0, direct, 'ipfs:', 'https:', 'ipfs', 'ipns', '', '..', '%2f']
  const part = fc.oneof(fc.constantFrom(...known), fc.string())
  const property = fc.property(fc.array(part, { maxLength: 6 }), (parts) => {
    let outcome: unknown
    try {
      outcome = parseTarget(parts.join('/')).path.filter((each) => /^\.{0,2}$|\//.test(each))
    } catch (error) {
      outcome = error.name === 'InvalidOptionsError' ? [] : error
    }
    expect(outcome).toEqual([])
  })
  fc.assert(property, { seed: 1, numRuns: 3_000 })
})
