import { once } from 'node:events'
import { peerIdFromString } from '@libp2p/peer-id'
import type { Announcement } from '../folder/feed/announcement.js'
import { createListener } from '../folder/follow/listener.js'
import { openMemory } from '../folder/follow/memory.js'
import { type SkipReason, VersionQueue } from '../folder/follow/version-queue.js'
import { followStateFolder } from '../folder/state/state-folder.js'
import { parsePeerAddress, peerIdOf } from '../libp2p/node/addresses.js'
import { serveFollowStatus } from '../status/follow-status.js'
import { stopOrClosedOutput, writeOutput } from './closed-output.js'
import { printNote, printWarning, UsageError } from './output.js'
import { runCommand } from './run-command.js'

interface FollowOptions {
  peer?: string[]
  state?: string
  staleAfter: number
  statusPort?: number
}

/** Leaves a version unhandled. `stopOrClosedOutput` has the cause, and reports it if need be. */
class LineLostError extends Error {}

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
    if (!(error instanceof LineLostError)) failure ??= error
    ending.abort()
  }
  stopOrClosedOutput('endless').addEventListener('abort', () => ending.abort())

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
  if (failure !== undefined) throw failure
}

async function handle(root: string, command: string[], signal: AbortSignal): Promise<void> {
  if (command.length > 0) await runCommand([...command, root], signal)
  // Waited for, since a version counts as handled only once its line is out.
  await writeOutput(`${root}\n`).catch(() => Promise.reject(new LineLostError()))
}

function onRunFailed({ root }: Announcement, error: Error, isLatest: boolean): void {
  const next = isLatest ? 'the next repeat tries again' : 'going on with a newer version'
  printWarning(`${error.message} for ${root}; ${next}`)
}

function onSkipped({ root }: Announcement, reason: SkipReason): void {
  const cause =
    reason === 'full' ? 'too many newer versions wait' : 'a newer version waited past --stale-after'
  printWarning(`skipped ${root}: ${cause}`)
}
