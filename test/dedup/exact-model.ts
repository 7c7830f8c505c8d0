const nameOf = (id) => (typeof id === 'string' ? `s${id}` : `b${id.join()}`)
const byAge = (a, b) => a.seenAtMs - b.seenAtMs || a.stamp - b.stamp

/** Exact mode written the slow and obvious way: one array, in eviction order. */
export class ExactModel {
  held = []
  evictedLive = 0
  stamps = 0

  constructor({ now, ...settings }) {
    this.now = now
    this.settings = settings
  }

  isLive(entry, nowMs = this.now()) {
    return entry !== undefined && nowMs - entry.seenAtMs < this.settings.retentionMs
  }

  find(id) {
    const name = nameOf(id)
    return this.held.find((entry) => entry.name === name)
  }

  drop(entry) {
    this.held = this.held.filter((other) => other !== entry)
  }

  isFull() {
    return this.held.length >= this.settings.maxTrackedMessages
  }

  isDuplicate(id) {
    return this.isLive(this.find(id))
  }

  isTracked(id) {
    return this.isDuplicate(id)
  }

  isDuplicateMut(id) {
    const entry = this.find(id)
    if (!this.isLive(entry)) return false
    this.drop(entry)
    this.held.push(entry)
    if (this.settings.expiry === 'last-seen' && this.now() >= entry.seenAtMs) {
      Object.assign(entry, { seenAtMs: this.now(), stamp: ++this.stamps })
    }
    return true
  }

  markSeen(id, isLocal = false) {
    if (this.isDuplicate(id)) {
      if (this.settings.expiry === 'last-seen') this.isDuplicateMut(id)
      return false
    }
    this.drop(this.find(id))
    if (this.isFull() && this.cleanupExpired() === 0) {
      this.held.shift()
      this.evictedLive++
    }
    this.held.push({ id, name: nameOf(id), seenAtMs: this.now(), stamp: ++this.stamps, isLocal })
    return true
  }

  markSeenBatch(ids) {
    return ids.map((id) => this.markSeen(id))
  }

  markSeenLocal(id) {
    return this.markSeen(id, true)
  }

  unmarkSeen(id) {
    const entry = this.find(id)
    this.drop(entry)
    return this.isLive(entry)
  }

  exportSeen(max = Infinity) {
    return this.held
      .filter((entry) => this.isLive(entry) && !entry.isLocal)
      .sort((a, b) => byAge(b, a))
      .slice(0, max)
      .map(({ id, seenAtMs }) => ({ id, seenAtMs }))
  }

  importSeen(entries, nowMs = this.now()) {
    const admitted = []
    for (const { id, seenAtMs } of entries) {
      if (!this.isLive({ seenAtMs }, nowMs) || this.isLive(this.find(id), nowMs)) continue
      this.drop(this.find(id))
      if (this.isFull() && this.cleanupExpired(nowMs) === 0) break
      admitted.push({
        id,
        name: nameOf(id),
        seenAtMs: Math.min(seenAtMs, nowMs),
        stamp: -++this.stamps,
      })
      this.held.push(admitted.at(-1))
    }
    this.held = [...admitted.sort(byAge), ...this.held.filter((entry) => !admitted.includes(entry))]
    return admitted.length
  }

  reconfigure(config) {
    this.cleanupExpired()
    Object.assign(this.settings, config)
    this.cleanupExpired()
    while (this.held.length > this.settings.maxTrackedMessages) {
      this.drop(this.held.toSorted(byAge)[0])
      this.evictedLive++
    }
  }

  cleanupExpired(nowMs = this.now()) {
    const before = this.held.length
    this.held = this.held.filter((entry) => this.isLive(entry, nowMs))
    return before - this.held.length
  }

  trackedCount() {
    return this.held.length
  }

  clear() {
    this.held = []
  }

  stats() {
    return {
      mode: 'exact',
      totalTracked: this.held.length,
      recentTracked: this.held.filter(({ seenAtMs }) => this.now() - seenAtMs < 60_000).length,
      capacityUsedPercent: (100 * this.held.length) / this.settings.maxTrackedMessages,
      evictedLive: this.evictedLive,
      falsePositiveRate: undefined,
    }
  }
}
