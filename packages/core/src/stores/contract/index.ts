import { requireFunction, withDefaults } from '../../common/options.js'
import { durableCases } from './durable-cases.js'
import { featureCases } from './feature-cases.js'
import { handlingCases } from './handling-cases.js'
import { type StoreTraits, type StoreUnderTest, Trial } from './trial.js'

export type { StoreTraits, StoreUnderTest }

export interface ContractCase {
  name: string
  /** Rejects if the store breaks the contract. */
  run(): Promise<void>
}

const DEFAULT_TRAITS: Required<StoreTraits> = {
  isDurable: true,
  isSynchronous: false,
  waitsForCopies: false,
  hasTransactions: false,
  keepsResults: false,
  forgets: false,
}

/**
 * What every store must do, as cases for any test runner. They drive the store through a real
 * Inbox, and move time on instead of waiting for it. `setUp` is called for each case, and gives an empty backend.
 *
 * @example
 * for (const { name, run } of storeContract(() => ({ store: (namespace) => myStore(namespace) }))) {
 *   test(name, run)
 * }
 */
export function storeContract<Transaction>(
  setUp: () => StoreUnderTest<Transaction> | Promise<StoreUnderTest<Transaction>>,
  traits: StoreTraits = {},
): ContractCase[] {
  requireFunction('setUp', setUp)
  const all = withDefaults(DEFAULT_TRAITS, traits)
  const cases = { ...handlingCases(all), ...durableCases(all), ...featureCases(all) }
  return Object.entries(cases).map(([name, check]) => ({
    name,
    run: async () => new Trial(await setUp()).run(check),
  }))
}
