import type { HandlerContext } from '../../inbox/inbox-types.js'
import {
  type Cases,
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

function resultCases({ isDurable }: StoreTraits): Cases {
  return {
    async 'a result and its fingerprint come back with each repeat, until the id expires'(trial) {
      const first = await trial.open({ retentionMs: 120_000, expiry: 'last-seen' })
      await first.receiveWithResult('m1', () => ({ text: '語\0' }), 'print')
      await first.receiveWithResult('m2', nothing)
      const inbox = isDurable ? await trial.open() : first
      const repeat = async (id: string): Promise<unknown[]> => {
        const { outcome, result } = await inbox.receiveWithResult(id, () => 2)
        return [outcome, result?.json, result?.fingerprint]
      }
      for (let copy = 0; copy < 2; copy++) {
        same(await repeat('m1'), ['duplicate', '{"text":"語\\u0000"}', 'print'])
        same(await repeat('m2'), ['duplicate', undefined, undefined])
        await trial.elapse(100_000)
      }
      await trial.elapse(100_000)
      same(await repeat('m1'), ['handled', '2', undefined])
      same(await repeat('m1'), ['duplicate', '2', undefined])
    },
  }
}

function forgetCases({ isDurable }: StoreTraits): Cases {
  return {
    async 'a forgotten id is handled again'(trial) {
      const first = await trial.open()
      await first.receiveBatch(['a', 'b'], nothing)
      same([await trial.store.forget?.('a'), await trial.store.forget?.('c')], [true, false])
      const inbox = isDurable ? await trial.open() : first
      same(await inbox.receiveBatch(['a', 'b'], nothing), ['handled', 'duplicate'])
    },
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
