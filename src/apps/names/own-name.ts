import { join } from 'node:path'
import type { Connection, PrivateKey } from '@libp2p/interface'
import { CID } from 'multiformats/cid'
import { type KeeperStatus, NameKeeper } from '../../net/names/keeper.js'
import { NAME_PROTOCOL, serveOwnName } from '../../net/names/owner.js'
import { signNameRecord } from '../../net/names/record.js'
import { nameOf } from '../../net/names/target.js'
import type { DhtNode } from '../../net/node/node.js'
import { describeError } from '../../runtime/errors.js'
import type { Lifetime } from '../../runtime/lifetime.js'
import { Backoff, Loop } from '../../runtime/loop.js'
import { readRecordFile, writeRecordFile } from '../../runtime/record-file.js'
import { counted } from '../../runtime/words.js'
import { VERSION_FILE } from './version-file.js'

const LONGEST_SIGNING_INTERVAL_MS = 4 * 3_600_000
/** So that a record outlasts two renewals that fail. */
const SIGNINGS_PER_LIFETIME = 3
/** A record expires by the wall clock, which a timer does not follow through sleep or a correction. */
const CLOCK_CHECK_MS = 30_000

export type OwnNameEvent =
  /** A DHT server has taken the record that points the name at this root. */
  | { type: 'named'; name: string; root: string; servers: number }
  /** `feed`: a new version cannot be saved or signed. `name`: DHT servers do not take its record. */
  | { type: 'fault'; source: 'feed' | 'name'; reason: string }

export interface OwnNameStatus {
  /** `/ipns/<name>` leads to the newest root. */
  name: string
  /** `sequence` is the root's version, or a later number after a restart. */
  naming: KeeperStatus & {
    sequence: number | undefined
    /** The present root's record is not signed yet, or no server has been offered it. */
    pending: boolean
    /** Why it cannot be saved or signed, while it cannot. */
    problem: string | undefined
  }
  /** `followers` are the connected peers that are told of each record. */
  feed: { version: number | undefined; followers: number }
}

interface OwnNameInit {
  node: DhtNode
  privateKey: PrivateKey
  stateDir: string
  lifetimeMs: number
  life: Pick<Lifetime<OwnNameEvent>, 'signal' | 'emit' | 'defer'>
}

interface OwnName {
  /** Where an earlier run left the name. */
  lastRoot: CID | undefined
  publish(root: CID): void
  status(): OwnNameStatus
}

/**
 * Points a node's name at a root: numbers each version, signs it, and signs anew long before the expiry.
 *
 * @throws If the saved version is damaged or newer.
 */
export async function openOwnName(init: OwnNameInit): Promise<OwnName> {
  const { node, privateKey, lifetimeMs, life } = init
  const { signal, emit } = life
  const name = nameOf(node.peerId)
  const intervalMs = Math.min(lifetimeMs / SIGNINGS_PER_LIFETIME, LONGEST_SIGNING_INTERVAL_MS)
  const path = join(init.stateDir, 'root-version.json')
  let saved = await readRecordFile(path, VERSION_FILE)
  const savedSequence = (): number => saved?.renewed ?? saved?.version ?? 0
  /** The highest number that an earlier run is known to have used. */
  let spentSequence = savedSequence()
  let wanted: string | undefined
  let signed: { root: string; sequence: number; atMs: number } | undefined
  let problem: string | undefined
  let namedSequence: bigint | undefined

  const tellReaders = await serveOwnName(node)
  const fault = (reason: string): void => emit({ type: 'fault', source: 'name', reason })
  const keeper = new NameKeeper(node, {
    signal,
    // An earlier run may have drawn its number from a clock that was ahead.
    onNewer({ sequence }) {
      if (sequence < Number.MAX_SAFE_INTEGER / 2) {
        spentSequence = Math.max(spentSequence, Number(sequence))
        signing.wake()
      } else fault(`another program published it with sequence number ${sequence}`)
    },
    onChecked({ root, sequence }, { servers, asked }) {
      if (servers === 0 && asked) fault(`${counted(asked, 'DHT server')} refused its IPNS record`)
      if (servers === 0 || sequence === namedSequence) return
      namedSequence = sequence
      emit({ type: 'named', name, root: `${root}`, servers })
    },
  })

  /** A new number is on disk before it is signed, so that no kill gives one number two roots. */
  async function sequenceFor(root: string): Promise<number> {
    if (saved?.root === root && savedSequence() > spentSequence) return savedSequence()
    // The saved version outlasts a clock that steps back, and the clock a file that is lost or old.
    const drawn = Math.max(savedSequence() + 1, spentSequence + 1, Date.now())
    const next = saved?.root === root ? { ...saved, renewed: drawn } : { version: drawn, root }
    await writeRecordFile(path, VERSION_FILE, next)
    saved = next
    return drawn
  }

  async function signIfDue(): Promise<number> {
    const root = wanted
    if (root === undefined) return Infinity
    const [sequence, nowMs] = [await sequenceFor(root), Date.now()]
    if (signed?.sequence !== sequence || Math.abs(nowMs - signed.atMs) >= intervalMs) {
      const record = await signNameRecord(privateKey, { root, sequence, lifetimeMs })
      signed = { root, sequence, atMs: nowMs }
      tellReaders(record)
      keeper.keep(record)
    }
    problem = undefined
    return Math.min(signed.atMs + intervalMs - nowMs, CLOCK_CHECK_MS)
  }

  const onFailure = (error: unknown): void => {
    problem = describeError(error)
    emit({ type: 'fault', source: 'feed', reason: problem })
  }
  const signing = new Loop({ signal, retry: new Backoff(1_000, 60_000), onFailure }, signIfDue)
  life.defer(() => signing.done)

  return {
    lastRoot: saved && CID.parse(saved.root),
    publish(root) {
      wanted = `${root}`
      signing.wake()
    },
    status() {
      const kept = keeper.status()
      const pending = signed?.root !== wanted || kept.asked === undefined
      return {
        name,
        naming: { sequence: signed?.sequence, ...kept, pending, problem },
        feed: {
          version: saved?.version,
          followers: node.getConnections().filter(isFollower).length,
        },
      }
    },
  }
}

function isFollower({ streams }: Connection): boolean {
  return streams.some(({ protocol }) => protocol === NAME_PROTOCOL)
}
