import type { Logger } from '@libp2p/interface'
import type { NodeComponents } from './components.js'
import type { Contacts } from './contacts.js'

/** What the parts of one run of the service share. */
export interface Context {
  components: NodeComponents
  contacts: Contacts
  log: Logger
  /** Aborts when the node stops. Every timer, listener and dial ends with it. */
  signal: AbortSignal
}
