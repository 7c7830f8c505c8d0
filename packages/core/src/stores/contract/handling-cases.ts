import {
  type Cases,
  failsWith,
  LOOKALIKE_IDS,
  nothing,
  refuse,
  refused,
  type StoreTraits,
  same,
} from './trial.js'

export function handlingCases({
  isSynchronous,
  waitsForCopies,
  hasTransactions,
}: StoreTraits): Cases {
  if (isSynchronous) return EVERY_STORE
  return {
    ...EVERY_STORE,
    ...SLOW_HANDLERS,
    ...recordedMeanwhile(hasTransactions || waitsForCopies),
    ...(waitsForCopies ? COPIES_WAIT : COPIES_ARE_BUSY),
  }
}

const EVERY_STORE: Cases = {
  async 'a repeat is a duplicate, and is not handled'(trial) {
    const inbox = await trial.open()
    same(await inbox.receive('m1', nothing), 'handled')
    same(await inbox.receive('m1', refuse), 'duplicate')
  },

  async 'a message or a batch whose handler threw can be retried'(trial) {
    const inbox = await trial.open()
    await refused(inbox.receive('a', refuse))
    await refused(inbox.receiveBatch(['a', 'b', 'a'], refuse))
    same(await inbox.receiveBatch(['b', 'a'], nothing), ['handled', 'handled'])
  },

  async 'of many copies at once, one is handled'(trial) {
    const inbox = await trial.open()
    const handled: string[] = []
    const ids = Array.from({ length: 1000 }, (_, index) => `m${index % 100}`)
    await Promise.all(ids.map((id) => inbox.receive(id, () => handled.push(id))))
    same(handled.sort(), ids.slice(0, 100).sort())
  },

  async 'batches that overlap in different orders handle each id once'(trial) {
    const inbox = await trial.open()
    const handled: string[] = []
    const batches = ['abc', 'cba', 'bdc', 'da'].map((letters) => [...letters])
    await Promise.all(batches.map((ids) => inbox.receiveBatch(ids, (won) => handled.push(...won))))
    same(handled.sort(), [...'abcd'])
  },

  async 'ids that look alike stay apart'(trial) {
    const inbox = await trial.open()
    for (const id of LOOKALIKE_IDS) same(await inbox.receive(id, nothing), 'handled')
    for (const id of LOOKALIKE_IDS) same(await inbox.receive(id, refuse), 'duplicate')
  },

  async 'a batch has a verdict for each id, in order'(trial) {
    const inbox = await trial.open()
    await inbox.receive('old', nothing)
    const outcomes = await inbox.receiveBatch(['z', 'old', 'a', 'z'], nothing)
    same(outcomes, ['handled', 'duplicate', 'handled', 'duplicate'])
    same(await inbox.receiveBatch([], refuse), [])
  },

  async 'an id expires a retention after its first copy, or under last-seen its latest'(trial) {
    for (const [expiry, times] of [
      ['first-seen', 5],
      ['last-seen', 1],
    ] as const) {
      const inbox = await trial.open({ retentionMs: 120_000, expiry }, expiry)
      for (let copy = 0; copy <= 12; copy++) {
        await inbox.receive('m1', nothing)
        await trial.elapse(50_000)
      }
      same(inbox.stats().handled, times)
    }
  },

  async 'has answers for live, handled ids only'(trial) {
    const inbox = await trial.open({ retentionMs: 120_000 })
    await inbox.receive('m1', nothing)
    await refused(inbox.receive('m2', refuse))
    same([await inbox.has('m1'), await inbox.has('m2')], [true, false])
    await trial.elapse(121_000)
    same(await inbox.has('m1'), false)
  },

  async 'a recorded id is a duplicate'(trial) {
    const inbox = await trial.open()
    await Promise.all([0, 1].map(() => inbox.markSent('mine', { durable: true })))
    same(await inbox.receive('mine', refuse), 'duplicate')
  },

  async 'reconfigure keeps the ids, and applies to new ones'(trial) {
    const inbox = await trial.open({ retentionMs: 60_000 })
    await inbox.receive('before', nothing)
    await inbox.reconfigure({ retentionMs: Infinity, maxTrackedMessages: 10 })
    same([inbox.settings.retentionMs, inbox.settings.maxTrackedMessages], [Infinity, 10])
    same(await inbox.receive('before', refuse), 'duplicate')
    await inbox.receive('after', nothing)
    await trial.elapse(600_000)
    same(await inbox.receive('after', refuse), 'duplicate')
  },
}

const SLOW_HANDLERS: Cases = {
  async 'past the deadline, a hung handler’s signal fires and its id is free'(trial) {
    const inbox = await trial.open()
    same((await trial.hang(inbox, 'm1')).signal.aborted, true)
    same(await inbox.receive('m1', nothing), 'handled')
  },

  async 'a copy that waits gives up at its deadline, and leaves nothing behind'(trial) {
    const inbox = await trial.open()
    const first = await trial.hold(inbox, 'm1')
    const patient = { waitMs: Infinity }
    await failsWith('TimeoutError', inbox.receive('m1', refuse, { ...patient, timeoutMs: 20 }))
    const copy = inbox.receive('m1', nothing, patient)
    await refused(first.end(new Error('refused')))
    same(await copy, 'handled')
  },
}

const COPIES_ARE_BUSY: Cases = {
  async 'a copy is busy while the first may yet fail'(trial) {
    const inbox = await trial.open()
    const first = await trial.hold(inbox, 'm1')
    same(await inbox.receive('m1', refuse), 'busy')
    same(await inbox.has('m1'), false)
    await refused(first.end(new Error('refused')))
    same(await inbox.receive('m1', nothing), 'handled')
  },

  async 'an ordered batch stops at a busy id'(trial) {
    const inbox = await trial.open()
    await inbox.receive('old', nothing)
    const first = await trial.hold(inbox, 'b')
    const ordered = await inbox.receiveBatch(['a', 'b', 'c', 'old'], nothing, { ordered: true })
    same(ordered, ['handled', 'busy', 'busy', 'duplicate'])
    same(await inbox.receiveBatch(['b', 'c', 'b'], nothing), ['busy', 'handled', 'busy'])
    same(await first.end(), 'handled')
  },
}

/** A store that holds the id in a transaction can record it only when that has ended. */
function recordedMeanwhile(mayWait: boolean | undefined): Cases {
  return {
    async 'an id recorded during a handler that then fails stays handled'(trial) {
      const inbox = await trial.open()
      const first = await trial.hold(inbox, 'm1')
      const recorded = inbox.markSent('m1', { durable: true })
      if (!mayWait) await recorded
      await Promise.all([refused(first.end(new Error('refused'))), recorded])
      same(await inbox.receive('m1', refuse), 'duplicate')
    },
  }
}

const COPIES_WAIT: Cases = {
  async 'a copy waits, and is handled only if the first fails'(trial) {
    const inbox = await trial.open()
    // One id at a time, since the store may have a single connection.
    const failing = await trial.hold(inbox, 'a')
    const [retried] = await Promise.all([
      inbox.receive('a', nothing),
      refused(failing.end(new Error('refused'))),
    ])
    same(retried, 'handled')
    const finishing = await trial.hold(inbox, 'b')
    const [repeated] = await Promise.all([inbox.receive('b', refuse), finishing.end()])
    same(repeated, 'duplicate')
  },
}
