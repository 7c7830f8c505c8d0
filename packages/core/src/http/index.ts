export type { Transact } from '../inbox/caller-claim.js'
export {
  type IdempotentHandler,
  type IdempotentOptions,
  idempotent,
  type PlainResponse,
  type RequestContext,
} from './idempotent.js'
export type { RouteOptions, Scope } from './route.js'
