import { createCipheriv } from 'node:crypto'
import { appendFile, mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { type Kubo, startKubo } from '../../interop/support/kubo.js'
import type { Cleanups } from '../../src/runtime/cleanups.js'
import { Cli } from '../../test/support/cli.js'

const PIECE_BYTES = 10_000_000
const IMPORT_TIMEOUT_MS = 300_000
const DIRECTORIES = 50
const FILES_PER_DIRECTORY = 100

/** The same bytes in each run, with no two blocks alike. */
export function noise(): (bytes: number) => Buffer {
  const cipher = createCipheriv('aes-128-ctr', Buffer.alloc(16), Buffer.alloc(16))
  return (bytes) => cipher.update(Buffer.alloc(bytes))
}

export async function temporaryFolder(): Promise<{ context: string; tearDown(): Promise<void> }> {
  const folder = await mkdtemp(join(tmpdir(), 'softstate-bench-'))
  return { context: folder, tearDown: () => rm(folder, { recursive: true }) }
}

export async function startOneKubo(cleanups: Cleanups, config = {}): Promise<Kubo> {
  const swarm = await startKubo(1, { config })
  cleanups.defer(swarm.stop)
  return swarm.nodes[0]
}

/** With a new state folder, so that every file is hashed. */
export async function startShare(
  cleanups: Cleanups,
  path: string,
  peer: { address: string },
  flags: string[] = [],
): Promise<Cli> {
  const home = await temporaryFolder()
  cleanups.defer(home.tearDown)
  const env = { XDG_STATE_HOME: home.context }
  const cli = new Cli(['share', path, '--json', '--peer', peer.address, ...flags], {
    env,
    timeoutMs: IMPORT_TIMEOUT_MS,
  })
  cleanups.defer(() => cli.stop())
  return cli
}

/** A folder with one file, named `large`. */
export async function largeFile(size: number): ReturnType<typeof temporaryFolder> {
  const folder = await temporaryFolder()
  const next = noise()
  for (let bytes = 0; bytes < size; bytes += PIECE_BYTES) {
    await appendFile(join(folder.context, 'large'), next(PIECE_BYTES))
  }
  return folder
}

/** 5,000 files of 100 bytes to 8 kB. */
export async function smallFiles(): ReturnType<typeof temporaryFolder> {
  const folder = await temporaryFolder()
  const next = noise()
  for (let directory = 0; directory < DIRECTORIES; directory++) {
    const path = join(folder.context, `directory-${directory}`)
    await mkdir(path)
    for (let file = 0; file < FILES_PER_DIRECTORY; file++) {
      await writeFile(join(path, `file-${file}.txt`), next(100 + 80 * file))
    }
  }
  return folder
}
