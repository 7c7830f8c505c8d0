import type { Inbox } from '../../inbox/inbox.js'
import {
  type Cases,
  LOOKALIKE_IDS,
  nothing,
  refuse,
  refused,
  type StoreTraits,
  same,
} from './trial.js'

const DAY_MS = 86_400_000

export function durableCases({ isDurable }: StoreTraits): Cases {
  return isDurable ? DURABLE : {}
}

const DURABLE: Cases = {
  async 'what was handled is stored without a close, and what failed is not'(trial) {
    const inbox = await trial.open()
    await inbox.receiveBatch(LOOKALIKE_IDS, nothing)
    await refused(inbox.receive('failed', refuse))
    const next = await trial.open()
    for (const id of LOOKALIKE_IDS) same(await next.receive(id, refuse), 'duplicate')
    same(await next.receive('failed', nothing), 'handled')
  },

  async 'only a durable sent id is stored'(trial) {
    for (const expiry of ['first-seen', 'last-seen'] as const) {
      const inbox = await trial.open({ expiry }, expiry)
      await inbox.markSent('local')
      await inbox.receive('local', refuse)
      await inbox.markSent('promoted')
      await inbox.markSent('promoted', { durable: true })
      await inbox.markSent('durable', { durable: true })
      await inbox.reconfigure({ maxTrackedMessages: 50 })
      const next = await trial.open({}, expiry)
      const outcomes = await next.receiveBatch(['local', 'promoted', 'durable'], nothing)
      same(outcomes, ['handled', 'duplicate', 'duplicate'])
    }
  },

  async 'a restart keeps the age of an id, and its renewals'(trial) {
    for (const [expiry, outcome] of [
      ['first-seen', 'handled'],
      ['last-seen', 'duplicate'],
    ] as const) {
      const inbox = await trial.open({ retentionMs: 120_000, expiry }, expiry)
      await inbox.receive('m1', nothing)
      await inbox.markSent('m1')
      await trial.elapse(100_000)
      await inbox.receive('m1', refuse)
      const next = await trial.open({}, expiry)
      await trial.elapse(100_000)
      same(await next.receive('m1', nothing), outcome)
    }
  },

  async 'an omitted setting is the stored one'(trial) {
    await trial.open({ maxTrackedMessages: 500, retentionMs: 90 * DAY_MS, expiry: 'last-seen' })
    const inbox = await trial.open()
    same(rememberedBy(inbox), [500, 90 * DAY_MS, 'last-seen'])
    await inbox.receive('m1', nothing)
    await trial.elapse(60 * DAY_MS)
    same(await (await trial.open()).receive('m1', refuse), 'duplicate')
  },

  async 'a setting given later replaces the stored one, and null clears it'(trial) {
    await trial.open({ maxTrackedMessages: 500, retentionMs: DAY_MS, expiry: 'last-seen' })
    await trial.open({ maxTrackedMessages: 7 })
    const inbox = await trial.open()
    same(rememberedBy(inbox), [7, DAY_MS, 'last-seen'])
    await inbox.reconfigure({ retentionMs: null })
    same(rememberedBy(await trial.open()), [7, Infinity, 'last-seen'])
    await trial.open({ maxTrackedMessages: null, expiry: null })
    same(rememberedBy(await trial.open()), [null, Infinity, 'first-seen'])
  },

  async 'namespaces do not drop each other’s messages'(trial) {
    for (const expected of ['handled', 'duplicate']) {
      for (const namespace of ['a', 'a/b', 'a:s', 'a%2Fb', '..', 'ü']) {
        const inbox = await trial.open({}, namespace)
        same(await inbox.receiveBatch(['m', 's:m'], nothing), [expected, expected])
      }
    }
  },
}

function rememberedBy({ settings }: Inbox): unknown[] {
  return [settings.maxTrackedMessages, settings.retentionMs, settings.expiry]
}
