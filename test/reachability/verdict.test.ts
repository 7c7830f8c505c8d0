import fc from 'fast-check'
import { expect, test } from 'vitest'
import { verdictOn } from '../../src/net/nat/status.js'

const BEHIND_NAT = {
  peers: 'internet',
  listeners: 'lan',
  declared: undefined,
  mayRelay: true,
  port: 'closed',
  mapping: { stability: 'stable', isOwnHost: false },
  relays: 2,
  isPreparing: false,
  isFull: false,
  punches: { succeeded: 0, failed: 0 },
}
const ownHost = { listeners: 'internet', mapping: { stability: 'stable', isOwnHost: true } }
const untested = { listeners: 'internet', port: 'unanswered' }

test.each([
  ['punched', 'behind NAT, with relays', {}],
  ['punched', 'while AutoNAT has yet to say no', { port: 'checking' }],
  ['punched', 'when only some readers fail', { punches: { succeeded: 1, failed: 9 } }],
  ['punched', 'on a public host behind a firewall', ownHost],
  ['public', 'when AutoNAT got through', { port: 'open', relays: 0 }],
  ['public', 'at a declared name that it reached itself', { ...untested, declared: 'own-dial' }],
  ['public', 'at a declared name where a peer came in', { ...untested, declared: 'visitor' }],
  [
    'loopback',
    'among peers on this machine',
    { ...untested, peers: 'loopback', listeners: 'loopback' },
  ],
  ['lan', 'among peers on the LAN', { peers: 'lan', port: 'open' }],
])('is %s %s', (kind, _, findings) => {
  expect(verdictOn({ ...BEHIND_NAT, ...findings })).toEqual({ kind, reachable: true })
})

test.each([
  ['unknown', 'no-peers', { peers: undefined }],
  ['unknown', 'outside-unknown', { mapping: undefined, relays: 0 }],
  ['unknown', 'checking', { isPreparing: true }],
  ['unknown', 'checking', { relays: 0, port: 'checking' }],
  ['unknown', 'unconfirmed', { ...ownHost, port: 'unanswered', relays: 0 }],
  ['unknown', 'punch-untested', { mapping: { stability: 'untested', isOwnHost: false } }],
  ['unreachable', 'no-relay', { relays: 0 }],
  ['unreachable', 'no-relay', { relays: 0, port: 'unanswered' }],
  ['unreachable', 'not-listening', { peers: 'lan', listeners: 'loopback' }],
  ['unreachable', 'not-listening', { listeners: 'loopback', mayRelay: false, relays: 0 }],
  ['unreachable', 'not-listening', { declared: 'visitor' }],
  ['unreachable', 'announced-address-closed', { ...ownHost, declared: 'own-dial' }],
  ['unknown', 'announced-address-unproven', { ...untested, declared: 'none' }],
  ['unknown', 'unconfirmed', { ...ownHost, ...untested, declared: 'own-dial' }],
  ['unreachable', 'port-closed', { peers: 'lan' }],
  ['unreachable', 'connections-full', { isFull: true }],
  ['relay-only', 'ports-randomised', { mapping: { stability: 'random', isOwnHost: false } }],
  ['relay-only', 'punches-fail', { punches: { succeeded: 0, failed: 5 } }],
])('is %s for the cause %s', (kind, cause, findings) => {
  expect(verdictOn({ ...BEHIND_NAT, ...findings })).toEqual({
    kind,
    reachable: false,
    problem: { cause, message: expect.any(String), cure: expect.any(String) },
  })
})

test('on the internet, only an open port or a relay with a stable mapping counts as reachable', () => {
  const findings = fc.record({
    listeners: fc.constantFrom('loopback', 'lan', 'internet', undefined),
    mayRelay: fc.boolean(),
    port: fc.constantFrom('checking', 'closed', 'unanswered'),
    mapping: fc.option(
      fc.record({
        stability: fc.constantFrom('stable', 'random', 'untested'),
        isOwnHost: fc.boolean(),
      }),
      {
        nil: undefined,
      },
    ),
    relays: fc.nat(2),
    isPreparing: fc.boolean(),
  })
  const holds = (each) =>
    !verdictOn({ ...BEHIND_NAT, ...each }).reachable ||
    (each.relays > 0 && each.mapping.stability === 'stable')
  fc.assert(fc.property(findings, holds), { seed: 1, numRuns: 1_000 })
})
