import { onTestFinished } from 'vitest'
import { startHub } from '../../src/apps/hub/index.js'
import { temporaryFolder } from '../support/temporary-folder.js'

export const SECRET = `ssg1${'a'.repeat(32)}`
export const OTHER_SECRET = `ssg1${'b'.repeat(32)}`

export const plainOf = (address) => address.split('+')[0]
export const secretOf = (address) => address.split('+')[1]

/** A hub on loopback. An address that is only announced is never dialled by these tests. */
export async function hubWith(options = {}) {
  const events = []
  const onEvent = (event) => events.push(event)
  const hub = await startHub({ stateDir: temporaryFolder(), onEvent, ...options })
  onTestFinished(() => hub.stop())
  return { ...hub, events, address: hub.status().addresses[0] }
}
