export { startHub } from './start-hub.js'
export type { Hub, HubEvent, HubLimits, HubOptions, HubStatus } from './types.js'
