import { checkHash } from '../../schedule/schedule.js'
import type { Connectivity } from '../machine/connectivity.js'
import type { Context } from '../machine/context.js'
import { keyOf } from '../machine/flight.js'
import type { Lifecycle } from '../machine/lifecycle.js'
import type { Probe } from '../machine/protocol.js'
import type { Snapshots } from '../machine/snapshots.js'
import type { ContentHash } from '../ports.js'
import type { AuditStatus } from '../reports.js'
import {
  type Finding,
  findingOf,
  type Inquiry,
  isMostlyShort,
  isShort,
  regionsAround,
} from './inquiry.js'
import { Repairs } from './repairs.js'
import { Sample } from './sample.js'
import { Sampler } from './sampler.js'

/** Hashes drawn for the first audit, and after a wide repair. A routine audit draws one. */
const FIRST_DRAWS = 4
/** Hashes drawn to tell a local loss from a general one. */
const SURVEY_DRAWS = 8
const CONCURRENT_PROBES = 4
const MOST_REQUESTS = 8
/** The gap between audits doubles from this, since a fault shows soonest after a change. */
const FIRST_GAP_MS = 5_000
/** There a lookup costs next to nothing, and one server's restart can lose everything. */
const SMALL_NETWORK_GAP_MS = 30_000
/** How often it looks whether the sends that it waits for have ended. */
const POLL_MS = 100
const SILENCES_TO_REPORT = 3

interface Tables {
  readonly hashes: Lifecycle
  readonly connectivity: Connectivity
  readonly snapshots: Snapshots
}

/** Asks the network, as a stranger would, for a few announced hashes, and has losses repaired. */
export class Audits {
  readonly #context: Context
  readonly #tables: Tables
  readonly #sampler: Sampler
  readonly #sample: Sample
  readonly #repairs: Repairs
  /** Hashes that the caller wants checked, once they are sent. */
  readonly #requests = new Map<string, ContentHash>()
  #isSampleRequested = false
  #audit: Inquiry<void> | undefined
  #batch = { waiting: [] as Probe[], open: 0, findings: [] as Finding[] }
  /** What the next audit owes: new draws, and a second look at every short hash. */
  #owed = { draws: 0, isRecheck: false }
  #routineAtMs = Infinity
  #pollAtMs = -Infinity
  #gapMs = FIRST_GAP_MS
  #answeredAtMs: number | undefined
  #silences = 0
  /**
   * Most of the sample is short. Only new draws or a full repair can clear that: sending the sampled
   * hashes again would mend the sample and nothing else.
   */
  #isWidespread = false

  constructor(context: Context, tables: Tables) {
    const { hashes } = tables
    this.#context = context
    this.#tables = tables
    this.#sampler = new Sampler(context, hashes)
    this.#sample = new Sample((hash) => hashes.scheduler.isAnnounced(hash))
    this.#repairs = new Repairs(context, hashes)
  }

  get deadlineMs(): number {
    const { hashes, connectivity } = this.#tables
    const isOffline = connectivity.isOutage || !connectivity.hasPeers
    if (this.#audit || isOffline || hashes.scheduler.announcedCount === 0) return Infinity
    const isWaiting =
      this.#answeredAtMs === undefined ||
      this.#repairs.underWay !== undefined ||
      this.#requests.size > 0 ||
      this.#owed.draws > 0 ||
      this.#owed.isRecheck
    return isWaiting ? this.#pollAtMs : Math.max(this.#pollAtMs, this.#routineAtMs)
  }

  get hasLoss(): boolean {
    const isMissing = ({ state }: Finding): boolean => state === 'missing'
    return this.#repairs.underWay?.isOfLoss === true || this.#sample.findings.some(isMissing)
  }

  get status(): AuditStatus {
    const { counts, short } = this.#sample
    const { underWay, backoff } = this.#repairs
    const { restUntilMs } = backoff[this.#isWidespread ? 'all' : 'region']
    const isHeldBack = short.length > 0 && !underWay && restUntilMs > this.#context.nowMs
    return {
      verdict: this.#verdict(counts.sampled),
      ...counts,
      atMs: this.#answeredAtMs,
      repairing: underWay?.scope,
      repairAtMs: isHeldBack && !this.#owed.isRecheck ? restUntilMs : undefined,
      repairs: this.#context.tally.repairs,
    }
  }

  #verdict(sampled: number): AuditStatus['verdict'] {
    if (this.hasLoss) return 'missing'
    if (this.#silences >= SILENCES_TO_REPORT) return 'unanswered'
    return sampled === 0 || this.#isSampleRequested || this.#requests.size > 0 ? 'pending' : 'found'
  }

  request(hash: ContentHash | undefined): void {
    if (hash === undefined) {
      this.#isSampleRequested = true
      this.#owed = { draws: FIRST_DRAWS, isRecheck: true }
      return
    }
    checkHash(hash)
    this.#requests.set(keyOf(hash), new Uint8Array(hash))
    const [oldest] = this.#requests.keys()
    if (this.#requests.size > MOST_REQUESTS) this.#requests.delete(oldest)
  }

  tick(): void {
    const { nowMs, settings } = this.#context
    if (nowMs < this.deadlineMs) return
    this.#pollAtMs = nowMs + POLL_MS
    if (this.#routineAtMs === Infinity) this.#routineAtMs = nowMs + settings.auditIntervalMs
    const repaired = this.#repairs.end(this.#sample.short)
    if (repaired) this.#owed.isRecheck = true
    if (repaired && repaired !== 'hash') {
      this.#owed.draws = FIRST_DRAWS
      this.#gapMs = FIRST_GAP_MS
    }
    const probes = this.#choose()
    if (probes.length === 0) return
    this.#audit = this.#run(probes)
    this.#advance([])
  }

  answered(probe: Probe, answers: readonly boolean[]): void {
    this.#batch.open--
    if (answers.length > 0) this.#batch.findings.push(findingOf(probe, answers))
    this.#launch()
  }

  #choose(): Probe[] {
    const { hashes, snapshots } = this.#tables
    const { nowMs } = this.#context
    for (const [key, hash] of this.#requests) {
      if (snapshots.isComplete && hashes.scheduler.dueAt(hash) === undefined)
        this.#requests.delete(key)
    }
    const isRoutine = nowMs >= this.#routineAtMs
    const isFirst = this.#answeredAtMs === undefined
    const { short } = this.#sample
    const again = short.slice(
      0,
      this.#owed.isRecheck ? Infinity : Number(isRoutine && !this.#isWidespread),
    )
    const named = new Map(this.#requests)
    for (const { probe } of again) named.set(probe.key, probe.hash)
    const probes = [...named.values()].flatMap((hash) => this.#sampler.probeOf(hash) ?? [])
    // The first sample waits for the end of the first pass, unless that takes long.
    const mayBegin =
      isRoutine || probes.length > 0 || (snapshots.isComplete && hashes.hasServed(nowMs))
    const draws = isFirst && mayBegin ? FIRST_DRAWS : Math.max(this.#owed.draws, Number(isRoutine))
    const chosen = this.#sampler.spread(draws, probes)
    if (isRoutine || (isFirst && chosen.length > 0)) this.#scheduleRoutine()
    if (chosen.length > 0 || this.#owed.draws === 0) this.#owed = { draws: 0, isRecheck: false }
    return chosen
  }

  #scheduleRoutine(): void {
    const { nowMs, settings } = this.#context
    const longestMs = this.#tables.connectivity.isNetworkSmall ? SMALL_NETWORK_GAP_MS : Infinity
    const gapMs = Math.min(this.#gapMs, longestMs, settings.auditIntervalMs)
    this.#routineAtMs = nowMs + gapMs
    this.#gapMs = 2 * gapMs
  }

  /** One audit, from its first question to the repair that it calls for. */
  *#run(probes: Probe[]): Inquiry<void> {
    const repairs = this.#repairs
    const before = new Map(this.#sample.findings.map((finding) => [finding.probe.key, finding]))
    const findings = yield probes
    if (findings.length === 0) return this.#unanswered()
    this.#noteAnswers(findings)
    const short = findings.filter(isShort)
    const earlier = findings.flatMap(({ probe }) => before.get(probe.key) ?? [])
    const wasShort = new Set(earlier.filter(isShort).map(({ probe }) => probe.key))
    if (short.length === 0) {
      // A hash that has mended suggests that others have, so the next question comes at once.
      if (!this.#isWidespread) this.#owed.isRecheck ||= wasShort.size > 0
      else if (earlier.length - wasShort.size < findings.length) this.#owed.draws ||= 1
      return
    }

    const isNews = short.some(({ probe }) => !wasShort.has(probe.key))
    repairs.backoff[this.#isWidespread ? 'all' : 'region'].needed(this.#context.nowMs)
    const mayWiden = this.#isWidespread
      ? repairs.allows('all')
      : repairs.allows('region') || (isNews && repairs.allows('all'))
    if (mayWiden) yield* this.#widen(findings, wasShort)
    else if (isNews && !this.#isWidespread) repairs.begin(short, [])
    else repairs.resend(short)
  }

  /** Finds out how far a loss goes, and has that much repaired. */
  *#widen(first: Finding[], wasShort: Set<string>): Inquiry<void> {
    const context = this.#context
    const repairs = this.#repairs
    const probes = first.map(({ probe }) => probe)
    this.#sample.startOver(first)
    const survey = yield this.#sampler.spread(SURVEY_DRAWS, [], probes)
    if (survey.length > 0) this.#noteAnswers(survey)
    const findings = [...first, ...survey]
    const short = findings.filter(isShort)
    // Hashes that were short before were not drawn at random, so they vote only if no others can.
    const voters = findings.filter(({ probe }) => survey.length === 0 || !wasShort.has(probe.key))
    this.#isWidespread = isMostlyShort(voters)
    if (this.#isWidespread) {
      repairs.backoff.all.needed(context.nowMs)
      return repairs.allows('all') ? repairs.begin(short, 'all') : repairs.resend(short)
    }
    if (!repairs.allows('region')) return repairs.begin(short, [])
    // Only under a sweep do a hash's neighbours in time share its servers.
    const regions = context.timing.positionAt ? yield* regionsAround(short, this.#sampler) : []
    // The search has its cost, even when it finds nothing.
    if (regions.length === 0) repairs.backoff.region.ended(context.nowMs, context.nowMs)
    repairs.begin(short, regions)
  }

  #noteAnswers(findings: Finding[]): void {
    this.#sample.add(findings, this.#isWidespread ? 'any' : 'sound')
    if (this.#isWidespread && !isMostlyShort(this.#sample.findings)) {
      this.#isWidespread = false
      this.#owed.isRecheck = true
    }
    this.#silences = 0
    this.#answeredAtMs = this.#context.nowMs
    if (this.#owed.draws === 0) this.#isSampleRequested = false
    for (const { probe } of findings) this.#requests.delete(probe.key)
    this.#context.report({ type: 'audited', ...this.#sample.counts })
  }

  /** Silence proves no loss, so it leads to another try and to no repair. */
  #unanswered(): void {
    this.#pollAtMs = this.#context.retryAtMs(++this.#silences)
    this.#owed.draws = Math.max(this.#owed.draws, 1)
  }

  #advance(findings: Finding[]): void {
    const step = this.#audit?.next(findings)
    if (step?.done === false) {
      this.#batch = { waiting: [...step.value], open: 0, findings: [] }
      this.#launch()
    } else {
      this.#audit = undefined
    }
  }

  #launch(): void {
    const batch = this.#batch
    const probes = batch.waiting.splice(0, CONCURRENT_PROBES - batch.open)
    batch.open += probes.length
    this.#context.actions.push(...probes)
    if (batch.open === 0) this.#advance(batch.findings)
  }
}
