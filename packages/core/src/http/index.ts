export type { Transact } from '../inbox/caller-claim.js'
export { idempotentExpress } from './express.js'
export { idempotentFastify } from './fastify.js'
export {
  type IdempotentHandler,
  type IdempotentOptions,
  idempotent,
  type PlainResponse,
  type RequestContext,
} from './idempotent.js'
export type { AdapterOptions } from './node-route.js'
export type { RouteOptions, Scope } from './route.js'
