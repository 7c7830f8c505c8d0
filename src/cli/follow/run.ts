import { once } from 'node:events'
import { promisify } from 'node:util'
import { peerIdFromString } from '@libp2p/peer-id'
import type { Announcement } from '../feed/announcement.js'
import { parsePeerAddress, peerIdOf } from '../node/addresses.js'
import { printNote, printWarning, UsageError } from '../output.js'
import { followStateFolder } from '../state/state-folder.js'
import { serveFollowStatus } from '../status/follow-status.js'
import { stopSignal } from '../stop-signal.js'
import { createListener } from './listener.js'
import { openMemory } from './memory.js'
import { runCommand } from './run-command.js'
import { type SkipReason, VersionQueue } from './version-queue.js'

export interface FollowOptions {
  peer?: string[]
  state?: string
  staleAfter: number
  statusPort?: number
}

export async function runFollow(
  address: string,
  command: string[],
  options: FollowOptions,
): Promise<void> {
  if (command[0] === '') throw new UsageError('the command is empty')
  if (options.state === '') throw new UsageError('--state needs a folder')
  const addresses = [address, ...(options.peer ?? [])].map(parsePeerAddress)
  const following = peerIdOf(addresses[0])
  const stateDir = options.state ?? followStateFolder(following)

  const ending = new AbortController()
  let failure: unknown
  const fail = (error: unknown): void => {
    failure ??= error
    ending.abort()
  }
  stopSignal().addEventListener('abort', () => ending.abort())
  process.stdout.on('error', fail)
  // Losing the notes and warnings is no reason to stop.
  process.stderr.on('error', () => {})

  const cleanups: Array<() => Promise<void>> = []
  try {
    const memory = await openMemory(stateDir, following)
    cleanups.push(memory.close)
    const queue = new VersionQueue({
      ...memory,
      handle: ({ root }, signal) => handle(root, command, signal),
      staleAfterMs: options.staleAfter,
      onRunFailed,
      onSkipped,
      onFatal: fail,
    })
    const listener = await createListener({
      publisher: peerIdFromString(following),
      addresses,
      onAnnouncement: (announcement) => queue.offer(announcement),
    })
    cleanups.push(listener.stop)
    const status = await serveFollowStatus({ stateDir, port: options.statusPort }, () => ({
      command: 'follow',
      following,
      ...listener.status(),
      versions: queue.status(),
    }))
    cleanups.push(status.close)

    printNote(`Following ${following}`)
    printNote(`Status page: ${status.url}`)
    listener.connect()
    if (!ending.signal.aborted) await once(ending.signal, 'abort')
    await queue.stop()
  } catch (error) {
    fail(error)
  }
  for (const cleanup of cleanups.reverse()) await cleanup().catch(fail)
  // A reader that has had enough, such as `head`, is no failure.
  if (failure !== undefined && (failure as NodeJS.ErrnoException).code !== 'EPIPE') throw failure
}

async function handle(root: string, command: string[], signal: AbortSignal): Promise<void> {
  if (command.length > 0) await runCommand([...command, root], signal)
  // Waited for, since a version counts as handled only once its line is out.
  await promisify<string>(process.stdout.write.bind(process.stdout))(`${root}\n`)
}

function onRunFailed({ root }: Announcement, error: Error): void {
  printWarning(`${error.message} for ${root}; the next repeat tries again`)
}

function onSkipped({ root }: Announcement, reason: SkipReason): void {
  const cause =
    reason === 'full' ? 'too many newer versions wait' : 'a newer version waited past --stale-after'
  printWarning(`skipped ${root}: ${cause}`)
}
