import { createHash } from 'node:crypto'
import { expect, test } from 'vitest'
import { Dispatcher } from '../../src/content/fetch/dispatcher.js'

const MB = 1_000_000
const STEP_MS = 50
const LARGE = { blocks: 200, bytes: 1_048_576 }
const SMALL = { blocks: 2_000, bytes: 4_000 }

interface Member {
  /** Bytes a second, for all its readers together. */
  rate?: number
  startMs?: number
  meetsAfterMs?: number
  /** From then on it does nothing, and its connections stay. */
  stallMs?: number
  killMs?: number
  /** It begins with every block, or with those that pass. */
  holds?(index: number): boolean
  knows?(other: number): boolean
}

/**
 * An origin and its mirrors in virtual time. Each answers its readers in turns, oldest want first,
 * and keeps the wants that it cannot meet yet. Returns when each mirror had all, and what was sent.
 */
function simulate({ blocks, bytes }: typeof LARGE, origin: Member, mirrors: Member[]) {
  let nowMs = 0
  const ids = Array.from({ length: blocks }, (_, index) =>
    createHash('sha256').update(`${index}`).digest('hex'),
  )
  const block = new Uint8Array(bytes)
  const nodes = [{ holds: () => true, ...origin }, ...mirrors].map((member, index) => ({
    rate: 10 * MB,
    startMs: 0,
    meetsAfterMs: 0,
    ...member,
    peer: `${index}`,
    held: new Set(ids.filter((_, at) => member.holds?.(at))),
    dispatcher: new Dispatcher(() => nowMs),
    /** By reader: each wanted block, and whether a denial is due. */
    wants: new Map<number, Map<string, boolean>>(),
    credit: 0,
    turn: 0,
    sent: 0,
    endMs: Infinity,
  }))
  type Node = (typeof nodes)[number]
  const isUp = (node: Node) =>
    nowMs >= node.startMs && nowMs < (node.stallMs ?? node.killMs ?? Infinity)

  function meet(node: Node, others: Node[]): void {
    for (const other of others) {
      if (other === node || other.startMs > nowMs || node.wants.has(+other.peer)) continue
      if (node.knows?.(+other.peer) === false || other.knows?.(+node.peer) === false) continue
      for (const [one, two] of [
        [node, other],
        [other, node],
      ]) {
        one.wants.set(+two.peer, new Map())
        one.dispatcher.addHolder(two.peer)
        if (two !== nodes[0]) one.dispatcher.makeFellow(two.peer)
      }
    }
  }

  function start(node: Node): void {
    node.dispatcher.beginMeeting(node.peer)
    meet(node, [nodes[0]])
    for (const id of node === nodes[0] ? [] : ids.filter((id) => !node.held.has(id))) {
      const link = { id, codec: 0x55, totalBytes: bytes }
      node.dispatcher.request({ link, bytes, path: '', onBlock: () => node.held.add(id) })
    }
  }

  function serve(node: Node): void {
    const readers = [...node.wants].filter(([reader]) => isUp(nodes[reader]))
    for (const [reader, wants] of readers) {
      for (const [id, deniesIt] of wants) {
        if (node.held.has(id)) nodes[reader].dispatcher.heard(node.peer)
        else if (deniesIt && wants.delete(id)) nodes[reader].dispatcher.lacks(node.peer, id)
      }
    }
    node.credit += (node.rate * STEP_MS) / 1000
    for (let unmet = 0; node.credit >= bytes; node.turn++) {
      if (unmet++ === readers.length) {
        node.credit = 0
        return
      }
      const [reader, wants] = readers[node.turn % readers.length]
      for (const id of wants.keys()) {
        if (!node.held.has(id)) continue
        wants.delete(id)
        nodes[reader].dispatcher.delivered(node.peer, id, block)
        node.credit -= bytes
        node.sent++
        unmet = 0
        break
      }
    }
  }

  const healthy = nodes.slice(1).filter((node) => (node.stallMs ?? node.killMs) === undefined)
  for (; nowMs < 40_000 && healthy.some(({ endMs }) => endMs === Infinity); nowMs += STEP_MS) {
    for (const node of nodes) {
      if (nowMs === node.startMs) start(node)
      if (nowMs === node.startMs + node.meetsAfterMs) {
        meet(
          node,
          nodes.filter((other) => nowMs >= other.startMs + other.meetsAfterMs),
        )
        node.dispatcher.endMeeting()
      }
      if (nowMs === node.killMs) for (const each of nodes) each.dispatcher.removeHolder(node.peer)
    }
    for (const node of nodes.filter(isUp)) {
      if (nowMs % 100 === 0) node.dispatcher.tick()
      for (const [peer, entries] of node.dispatcher.dispatch()) {
        const wants = nodes[+peer].wants.get(+node.peer) as Map<string, boolean>
        for (const { link, turn, isAwaited } of entries) {
          if (turn === undefined) wants.delete(link.id)
          else wants.set(link.id, !isAwaited)
        }
      }
      serve(node)
      if (node.held.size === blocks) node.endMs = Math.min(node.endMs, nowMs)
    }
  }
  const seconds = Math.max(...healthy.map(({ endMs, startMs }) => endMs - startMs)) / 1000
  return { copies: nodes[0].sent / blocks, seconds, nodes }
}

const times = (count: number, member: Member = {}): Member[] => Array(count).fill(member)
const FAST = { rate: 100 * MB }

// At 10 MB/s the origin needs 21 s for one copy of the large file.
test.each<[string, Member[], number, number]>([
  ['start together', times(8), 1.05, 25],
  ['start a second apart', times(8).map((_, at) => ({ startMs: at * 1_000 })), 1.3, 33],
  ['meet only after 10 s', times(8, { meetsAfterMs: 10_000 }), 1.3, 38],
  ['lose one', [{ killMs: 5_000 }, ...times(7)], 1.1, 28],
  ['have one that stalls', [{ stallMs: 5_000 }, ...times(7)], 1.1, 30],
  ['have one that never begins', [{ stallMs: 0 }, ...times(7)], 1.3, 33],
  ['have one that is slow', [{ rate: MB }, ...times(7)], 1.2, 32],
  ['have one that reaches only two others', [{ knows: (peer) => peer < 4 }, ...times(7)], 1.5, 35],
])('eight mirrors that %s take about one copy from the origin', (_, mirrors, copies, seconds) => {
  const result = simulate(LARGE, {}, mirrors)
  expect(result.copies).toBeLessThanOrEqual(copies)
  expect(result.seconds).toBeLessThanOrEqual(seconds)
})

test('small blocks are shared too', () => {
  const { copies, seconds } = simulate(SMALL, { rate: 4 * MB }, times(8, { rate: 4 * MB }))
  expect(copies).toBeLessThanOrEqual(1.1)
  expect(seconds).toBeLessThanOrEqual(3)
})

test('a mirror that comes late spares the origin', () => {
  const { copies, seconds } = simulate(LARGE, {}, [{}, ...times(3, { holds: () => true })])
  expect(copies).toBeLessThanOrEqual(0.1)
  expect(seconds).toBeLessThanOrEqual(10)
})

test.each<[string, Member[]]>([
  ['slow', times(7, { rate: MB, holds: () => true })],
  ['slow, and fetch too', times(3, { rate: MB })],
  ['stalled', times(7, { stallMs: 0 })],
])('fellows that are all %s cost little time beside a fast origin', (_, fellows) => {
  const mirrors = [{}, ...fellows]
  const strangers = mirrors.map((mirror) => ({ ...mirror, knows: (peer: number) => peer === 0 }))
  const apart = simulate(LARGE, FAST, strangers)
  expect(simulate(LARGE, FAST, mirrors).seconds).toBeLessThanOrEqual(apart.seconds + 2)
})

test.each<[string, Member]>([
  ['dies', { killMs: 100 }],
  ['stalls', { stallMs: 100 }],
  ['has lost them', { holds: () => false }],
])('mirrors that have all blocks between them end, if the origin %s', (_, origin) => {
  const mirrors = times(4).map((_, at) => ({ holds: (index: number) => index % 4 === at }))
  expect(simulate(LARGE, origin, mirrors).seconds).toBeLessThanOrEqual(30)
})

test('a block that the origin lacks is denied by all, and not waited for', () => {
  const { nodes } = simulate(LARGE, { ...FAST, holds: (index) => index > 0 }, times(4, FAST))
  for (const { held, dispatcher } of nodes.slice(1)) {
    expect(held.size).toBe(LARGE.blocks - 1)
    expect(dispatcher.denial('0')).toBe('by-owner')
  }
})

/** One of two mirrors, with twenty blocks left to its patcher. */
function patching(self: string, fellow: string, now = () => 0) {
  const ids = Array.from({ length: 20 }, (_, n) =>
    createHash('sha256').update(`${n}`).digest('hex'),
  )
  const dispatcher = new Dispatcher(now, () => true)
  dispatcher.beginMeeting(self)
  for (const peer of ['origin', fellow]) dispatcher.addHolder(peer)
  for (const id of ids) {
    const link = { id, codec: 0x55, totalBytes: MB }
    dispatcher.request({ link, bytes: MB, path: '', onBlock() {} })
  }
  dispatcher.makeFellow(fellow)
  const due = ids.filter((id) => dispatcher.isDueFromFellow(id))
  return { dispatcher, due, own: ids.filter((id) => !due.includes(id)) }
}

test('a block is due from a fellow for one of two mirrors', () => {
  expect(patching('a', 'b').due).toEqual(patching('b', 'a').own)
})

test('a fellow falls behind only once this mirror has patched its own share', () => {
  let nowMs = 0
  const { dispatcher, due, own } = patching('a', 'b', () => nowMs)
  const askedWithin = (ms: number) => {
    const asked = new Set<string>()
    for (const endMs = nowMs + ms; nowMs < endMs; nowMs += STEP_MS)
      for (const [peer] of dispatcher.dispatch()) asked.add(peer)
    return [...asked]
  }
  for (const id of due) dispatcher.takeBack(id, false)
  expect(askedWithin(5_000)).toEqual(['b'])
  for (const id of own) dispatcher.made(id, new Uint8Array())
  expect(askedWithin(2_000)).toContain('origin')
})
