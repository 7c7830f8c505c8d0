import type { ContentHash } from '../../ports.js'
import { type Finding, isShort } from './findings.js'
import type { WideScope } from './repairs.js'

const SIZE = 16

/** The latest finding for each of the hashes that were asked about last. */
export class Sample {
  /**
   * How far a loss may go. It is `all` while most of the sample is short. Only new draws or a full
   * repair can clear that: sending the sampled hashes again would mend the sample and nothing else.
   */
  extent: WideScope = 'region'
  /** Oldest first. */
  readonly #findings = new Map<string, Finding>()
  readonly #isHeld: (hash: ContentHash) => boolean

  constructor(isHeld: (hash: ContentHash) => boolean) {
    this.#isHeld = isHeld
  }

  get findings(): Finding[] {
    return [...this.#findings.values()].filter(({ probe }) => this.#isHeld(probe.hash))
  }

  get short(): Finding[] {
    return this.findings.filter(isShort)
  }

  get counts(): { sampled: number; found: number; thin: number } {
    const states = this.findings.map(({ state }) => state)
    return {
      sampled: states.length,
      found: states.filter((state) => state !== 'missing').length,
      thin: states.filter((state) => state === 'thin').length,
    }
  }

  /** With `'sound'`, short hashes leave last, so that newer draws cannot hide a loss. */
  add(findings: Finding[], firstToLeave: 'sound' | 'any'): void {
    for (const finding of findings) {
      this.#findings.delete(finding.probe.key)
      this.#findings.set(finding.probe.key, finding)
    }
    const kept = this.findings
    while (kept.length > SIZE) {
      const oldestSound = kept.findIndex((finding) => !isShort(finding))
      const isNew = oldestSound >= kept.length - findings.length
      kept.splice(isNew || firstToLeave === 'any' ? 0 : Math.max(0, oldestSound), 1)
    }
    this.#keep(kept)
  }

  /** After a loss the older findings say nothing, but for one that keeps an older loss in view. */
  startOver(findings: Finding[]): void {
    const keys = new Set(findings.map(({ probe }) => probe.key))
    const older = this.short.filter(
      ({ probe, state }) => state === 'missing' && !keys.has(probe.key),
    )
    this.#keep(older.slice(0, 1))
    this.add(findings, 'sound')
  }

  #keep(findings: Finding[]): void {
    this.#findings.clear()
    for (const finding of findings) this.#findings.set(finding.probe.key, finding)
  }
}
