import type { HandlerContext } from '../../inbox/inbox-types.js'
import {
  type Cases,
  failsWith,
  LOOKALIKE_IDS,
  nothing,
  refuse,
  refused,
  type StoreTraits,
  same,
  type Trial,
} from './trial.js'

/** For the parts of the port that a store may leave out. */
export function featureCases(traits: Required<StoreTraits>): Cases {
  const { isSynchronous, keepsResults, forgets } = traits
  return {
    async 'the traits given are those of the store'(trial) {
      await trial.open()
      const { store } = trial
      same(
        {
          isSynchronous: !!store.isSynchronous,
          keepsResults: !!store.keepsResults,
          forgets: !!store.forget,
        },
        { isSynchronous, keepsResults, forgets },
      )
    },
    ...(traits.hasTransactions && TRANSACTIONS),
    ...(traits.hasTransactions && !isSynchronous && HUNG_TRANSACTIONS),
    ...(isSynchronous && SYNCHRONOUS),
    ...(keepsResults && resultCases(traits)),
    ...(forgets && forgetCases(traits)),
  }
}

const TRANSACTIONS: Cases = {
  async 'a handler’s writes commit with its id, once'(trial) {
    const inbox = await trial.open()
    for (const copy of [1, 2]) {
      await inbox.receive('a', (context) => write(trial, context, `a${copy}`))
      await inbox.receiveBatch(['a', 'b'], (ids, _, context) =>
        write(trial, context, `${ids}${copy}`),
      )
    }
    same(await rows(trial), ['a1', 'b1'])
  },

  async 'a handler that throws leaves neither its writes nor its id'(trial) {
    const inbox = await trial.open()
    const writeAndThrow = (context: HandlerContext): unknown => {
      const written = write(trial, context, 'undone')
      return trial.store.isSynchronous ? refuse() : Promise.resolve(written).then(refuse)
    }
    await Promise.all([
      refused(inbox.receive('a', writeAndThrow)),
      inbox.receive('b', (context) => write(trial, context, 'kept')),
    ])
    same(await rows(trial), ['kept'])
    same(await inbox.receiveBatch(['a', 'b'], nothing), ['handled', 'duplicate'])
  },
}

const HUNG_TRANSACTIONS: Cases = {
  async 'past the deadline, nothing that a handler wrote or writes is committed'(trial) {
    const inbox = await trial.open()
    const context = await trial.hang(inbox, 'a', (context) => write(trial, context, 'early'))
    await inbox.receive('a', async (next) => {
      await Promise.allSettled([(async () => write(trial, context, 'late'))()])
      await write(trial, next, 'kept')
    })
    same(await rows(trial), ['kept'])
  },
}

const SYNCHRONOUS: Cases = {
  async 'claim, commit and release return no promise'(trial) {
    await trial.open()
    for (const ending of ['release', 'commit'] as const) {
      const claim = trial.store.claim(['m1'], { ordered: false })
      if (!('verdicts' in claim)) throw new Error('claim returned a promise')
      same(claim.verdicts, ['claimed'])
      same(typeof Object(claim[ending]()).then, 'undefined')
    }
  },
}

function resultCases({ isDurable, isSynchronous }: StoreTraits): Cases {
  return {
    async 'a result and its fingerprint come back with each repeat, until the id expires'(trial) {
      const first = await trial.open({ retentionMs: 120_000, expiry: 'last-seen' })
      const [result, options] = [{ text: '語\0\ud800' }, { fingerprint: '\0\ud800' }]
      same(await first.once('m1', () => result, options), result)
      await first.once('m2', nothing)
      await first.markSent('m1', { durable: true })
      let inbox = first
      for (let copy = 0; copy < 3; copy++) {
        if (isDurable) inbox = await trial.open()
        same(await inbox.once('m1', refuse, options), result)
        same(await inbox.once('m2', refuse), undefined)
        await trial.elapse(100_000)
      }
      await trial.elapse(100_000)
      same(await inbox.once('m1', () => 2), 2)
      same(await inbox.once('m1', refuse), 2)
      await inbox.receive('m2', nothing)
      await failsWith('ResultNotKeptError', inbox.once('m2', refuse))
    },

    async 'another fingerprint is a conflict, and changes nothing'(trial) {
      const inbox = await trial.open({ retentionMs: Infinity, expiry: 'last-seen' })
      await inbox.once('m1', () => 1, { fingerprint: '\ud800' })
      for (const fingerprint of ['\ud801', '', undefined]) {
        await failsWith('IdConflictError', inbox.once('m1', refuse, { fingerprint }))
      }
      same(await inbox.receive('m1', refuse), 'duplicate')
      same(await inbox.once('m1', refuse, { fingerprint: '\ud800' }), 1)
    },

    async 'each id has a result of its own, of up to 64 KiB'(trial) {
      const first = await trial.open()
      const resultAt = (at: number): string => `${at}`.padEnd(at === 0 ? 65_534 : 0, '.')
      for (const [at, id] of LOOKALIKE_IDS.entries()) await first.once(id, () => resultAt(at))
      await first.reconfigure({ maxTrackedMessages: 100 })
      const inbox = isDurable ? await trial.open() : first
      for (const [at, id] of LOOKALIKE_IDS.entries())
        same(await inbox.once(id, refuse), resultAt(at))
    },

    async 'repeats that arrive meanwhile get the result of the first handler to finish'(trial) {
      const inbox = await trial.open()
      let runs = 0
      const run = (): number => (++runs === 1 ? refuse() : runs)
      const handler: () => unknown = isSynchronous ? run : () => Promise.resolve().then(run)
      const copies = [1, 2, 3, 4].map(() => inbox.once('m1', handler).catch(() => 0))
      same((await Promise.all(copies)).sort(), [0, 2, 2, 2])
    },
  }
}

function forgetCases({ isDurable, keepsResults }: StoreTraits): Cases {
  return {
    async 'a forgotten id is handled again'(trial) {
      const first = await trial.open()
      await first.receiveBatch(['a', 'b'], nothing)
      same(
        [await first.forget('a'), await first.forget('a'), await first.forget('c')],
        [true, false, false],
      )
      const inbox = isDurable ? await trial.open() : first
      same(await inbox.receiveBatch(['a', 'b'], nothing), ['handled', 'duplicate'])
      same(await (isDurable ? await trial.open() : first).has('a'), true)
    },
    ...(keepsResults && {
      async 'a forgotten id loses its result'(trial: Trial) {
        const first = await trial.open()
        for (const id of ['a', 'b']) {
          await first.once(id, () => 1)
          await first.forget(id)
        }
        await first.once('a', () => 2)
        await first.receive('b', nothing)
        const inbox = isDurable ? await trial.open() : first
        same(await inbox.once('a', refuse), 2)
        await failsWith('ResultNotKeptError', inbox.once('b', refuse))
      },
    }),
  }
}

function write({ backend }: Trial, { transaction }: HandlerContext, row: string): unknown {
  if (!backend.writeRow) throw new TypeError('With hasTransactions, setUp must give writeRow')
  return backend.writeRow(transaction, row)
}

async function rows({ backend }: Trial): Promise<string[]> {
  if (!backend.readRows) throw new TypeError('With hasTransactions, setUp must give readRows')
  return [...(await backend.readRows())].sort()
}
