import type { ContentHash } from '../../ports.js'
import type { AuditStatus } from '../../reports.js'
import type { Connectivity } from '../connectivity.js'
import type { Context } from '../context.js'
import type { Lifecycle } from '../lifecycle.js'
import type { Probe } from '../protocol.js'
import type { Snapshots } from '../snapshots.js'
import { Agenda, FIRST_DRAWS } from './agenda.js'
import {
  type Finding,
  findingOf,
  type Inquiry,
  isMostlyShort,
  isShort,
  regionsAround,
} from './findings.js'
import { Repairs } from './repairs.js'
import { Sample } from './sample.js'
import { Sampler } from './sampler.js'

/** Hashes drawn to tell a local loss from a general one. */
const SURVEY_DRAWS = 8
const CONCURRENT_PROBES = 4
/** There a lookup costs next to nothing, and one server's restart can lose everything. */
const SMALL_NETWORK_GAP_MS = 30_000
/** How often it looks whether the sends that it waits for have ended. */
const POLL_MS = 100
const SILENCES_TO_REPORT = 3

type Phase =
  | { readonly name: 'resting'; readonly untilMs: number }
  /** What it waits for is not even being sent, so it sets no timer to look, and uses any tick. */
  | { readonly name: 'blocked' }
  | Asking

/** One round of an audit's probes: those not yet sent, those unanswered, and what the rest found. */
interface Asking {
  readonly name: 'asking'
  readonly inquiry: Inquiry<void>
  readonly startedAtMs: number
  readonly waiting: Probe[]
  open: number
  readonly findings: Finding[]
}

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
  readonly #agenda = new Agenda()
  #phase: Phase = { name: 'resting', untilMs: -Infinity }
  /** When servers last answered, and how many audits since then they have not. */
  #heard: { atMs: number | undefined; silences: number } = { atMs: undefined, silences: 0 }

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
    const [phase, agenda] = [this.#phase, this.#agenda]
    if (phase.name === 'asking' || isOffline || hashes.scheduler.announcedCount === 0)
      return Infinity
    if (phase.name === 'blocked') return agenda.routineAtMs
    const isWaiting = this.#heard.atMs === undefined || this.#repairs.underWay || !agenda.isEmpty
    return isWaiting ? phase.untilMs : Math.max(phase.untilMs, agenda.routineAtMs)
  }

  get hasLoss(): boolean {
    const isMissing = ({ state }: Finding): boolean => state === 'missing'
    return this.#repairs.underWay?.isOfLoss === true || this.#sample.findings.some(isMissing)
  }

  get status(): AuditStatus {
    const { counts, short } = this.#sample
    const { underWay, backoff } = this.#repairs
    const { restUntilMs } = backoff[this.#sample.extent]
    const isHeldBack = short.length > 0 && !underWay && restUntilMs > this.#context.nowMs
    return {
      verdict: this.#verdict(counts.sampled),
      ...counts,
      atMs: this.#heard.atMs,
      repairing: underWay?.scope,
      repairAtMs: isHeldBack && !this.#agenda.owed.isRecheck ? restUntilMs : undefined,
      repairs: this.#context.tally.repairs,
    }
  }

  #verdict(sampled: number): AuditStatus['verdict'] {
    if (this.hasLoss) return 'missing'
    if (this.#heard.silences >= SILENCES_TO_REPORT) return 'unanswered'
    return sampled === 0 || this.#agenda.isAwaited ? 'pending' : 'found'
  }

  request(hash: ContentHash | undefined): void {
    this.#agenda.request(hash)
  }

  tick(): void {
    const { nowMs, settings } = this.#context
    const agenda = this.#agenda
    if (this.#phase.name === 'blocked') this.#phase = { name: 'resting', untilMs: nowMs }
    if (nowMs < this.deadlineMs) return
    if (agenda.routineAtMs === Infinity) agenda.routineAtMs = nowMs + settings.auditIntervalMs
    const repaired = this.#repairs.end(this.#sample.short)
    if (repaired) agenda.repaired(repaired)
    const probes = this.#choose()
    if (probes.length > 0) {
      this.#advance({ inquiry: this.#run(probes), startedAtMs: nowMs, findings: [] })
    } else if (agenda.requests.size > 0 && this.#isNothingBeingSent) {
      this.#phase = { name: 'blocked' }
    } else {
      this.#phase = { name: 'resting', untilMs: nowMs + POLL_MS }
    }
  }

  get #isNothingBeingSent(): boolean {
    const { hashes } = this.#tables
    return hashes.flights.size === 0 && hashes.hasServed(this.#context.nowMs)
  }

  answered(probe: Probe, answers: readonly boolean[]): void {
    const phase = this.#phase as Asking
    phase.open--
    if (answers.length > 0) phase.findings.push(findingOf(probe, answers))
    this.#launch(phase)
  }

  #choose(): Probe[] {
    const { hashes, snapshots, connectivity } = this.#tables
    const { nowMs, settings } = this.#context
    const agenda = this.#agenda
    for (const [key, hash] of agenda.requests) {
      if (snapshots.isComplete && hashes.scheduler.dueAt(hash) === undefined)
        agenda.requests.delete(key)
    }
    const isRoutine = nowMs >= agenda.routineAtMs
    const isFirst = this.#heard.atMs === undefined
    const { short, extent } = this.#sample
    const again = agenda.owed.isRecheck
      ? short
      : short.slice(0, Number(isRoutine && extent !== 'all'))
    const named = new Map(agenda.requests)
    for (const { probe } of again) named.set(probe.key, probe.hash)
    const probes = [...named.values()].flatMap((hash) => this.#sampler.probeOf(hash) ?? [])
    // The first sample waits for the end of the first pass, unless that takes long.
    const mayBegin =
      isRoutine || probes.length > 0 || (snapshots.isComplete && hashes.hasServed(nowMs))
    const draws = isFirst && mayBegin ? FIRST_DRAWS : Math.max(agenda.owed.draws, Number(isRoutine))
    const chosen = this.#sampler.spread(draws, probes)
    if (isRoutine || (isFirst && chosen.length > 0)) {
      const longestMs = connectivity.isNetworkSmall ? SMALL_NETWORK_GAP_MS : Infinity
      agenda.scheduleRoutine(nowMs, Math.min(longestMs, settings.auditIntervalMs))
    }
    agenda.chose(chosen.length)
    return chosen
  }

  /** One audit, from its first question to the repair that it calls for. */
  *#run(probes: Probe[]): Inquiry<void> {
    const repairs = this.#repairs
    const before = new Map(this.#sample.findings.map((finding) => [finding.probe.key, finding]))
    const findings = yield probes
    if (findings.length === 0) return this.#unanswered()
    this.#noteAnswers(findings)
    const { extent } = this.#sample
    const short = findings.filter(isShort)
    const earlier = findings.flatMap(({ probe }) => before.get(probe.key) ?? [])
    const wasShort = new Set(earlier.filter(isShort).map(({ probe }) => probe.key))
    if (short.length === 0) {
      // A hash that has mended suggests that others have, so the next question comes at once.
      if (extent !== 'all') this.#agenda.owed.isRecheck ||= wasShort.size > 0
      else if (earlier.length - wasShort.size < findings.length) this.#agenda.owed.draws ||= 1
      return
    }

    const isNews = short.some(({ probe }) => !wasShort.has(probe.key))
    repairs.backoff[extent].needed(this.#context.nowMs)
    const mayWiden = repairs.allows(extent) || (isNews && repairs.allows('all'))
    if (mayWiden) yield* this.#widen(findings, wasShort)
    else if (isNews && extent !== 'all') repairs.begin(short, [])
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
    this.#sample.extent = isMostlyShort(voters) ? 'all' : 'region'
    if (this.#sample.extent === 'all') {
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
    const sample = this.#sample
    sample.add(findings, sample.extent === 'all' ? 'any' : 'sound')
    if (sample.extent === 'all' && !isMostlyShort(sample.findings)) {
      sample.extent = 'region'
      this.#agenda.owed.isRecheck = true
    }
    this.#heard = { atMs: this.#context.nowMs, silences: 0 }
    this.#agenda.answered(findings)
    this.#context.report({ type: 'audited', ...sample.counts })
  }

  /** Silence proves no loss, so it leads to another try and to no repair. */
  #unanswered(): void {
    this.#heard.silences++
    this.#agenda.owed.draws ||= 1
  }

  /** Gives the inquiry its findings, and asks what it wants next. */
  #advance({ inquiry, startedAtMs, findings }: Omit<Asking, 'name' | 'waiting' | 'open'>): void {
    const step = inquiry.next(findings)
    if (step.done) {
      const { silences } = this.#heard
      const untilMs = silences > 0 ? this.#context.retryAtMs(silences) : startedAtMs + POLL_MS
      this.#phase = { name: 'resting', untilMs }
    } else {
      const waiting = [...step.value]
      this.#phase = { name: 'asking', inquiry, startedAtMs, waiting, open: 0, findings: [] }
      this.#launch(this.#phase)
    }
  }

  #launch(phase: Asking): void {
    const probes = phase.waiting.splice(0, CONCURRENT_PROBES - phase.open)
    phase.open += probes.length
    this.#context.actions.push(...probes)
    if (phase.open === 0) this.#advance(phase)
  }
}
