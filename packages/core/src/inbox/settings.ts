import { requireNumber, requireObject, withDefaults } from '../common/options.js'
import { DEFAULTS, type DeduplicatorConfig, resolveConfig } from '../dedup/config.js'
import { defaultMemoryLimit } from '../dedup/memory-limit.js'
import type { StoreSettings } from './seen-store.js'

/** A store remembers these. An omitted one means the stored one, and `null` clears it. */
export interface RememberedConfig {
  /** Past this many, the oldest live id is forgotten. Default: no cap, or 100,000 in Bloom mode. */
  maxTrackedMessages?: number | null
  /** How long an id is remembered. Default: one hour. With `null` or `Infinity`, for good. */
  retentionMs?: number | null
  /** Whether retention runs from an id's first copy, the default, or from its latest. */
  expiry?: 'first-seen' | 'last-seen' | null
}

export interface InboxConfig
  extends RememberedConfig,
    Pick<DeduplicatorConfig, 'mode' | 'falsePositiveRate'> {
  /**
   * When the live ids take this much, new ones are refused with `InboxFullError`. Default: 1 GiB, or
   * less where the process has little; no limit if there is a cap.
   */
  maxMemoryBytes?: number
}

/** What is in force. */
export interface InboxSettings extends StoreSettings {
  mode: 'exact' | 'bloom'
  falsePositiveRate: number
  maxMemoryBytes: number
}

/** The settings that belong to this process, and are not stored. */
export type OwnSettings = Pick<InboxSettings, 'mode' | 'falsePositiveRate'> & {
  maxMemoryBytes: number | undefined
}

const OWN_DEFAULTS: OwnSettings = {
  mode: DEFAULTS.mode,
  falsePositiveRate: DEFAULTS.falsePositiveRate,
  maxMemoryBytes: undefined,
}

const CLEARED: StoreSettings = {
  maxTrackedMessages: null,
  retentionMs: Infinity,
  expiry: 'first-seen',
}

/** Checks a config, and parts what the store remembers from the rest, which it lays over `base`. */
export function readConfig(
  config: InboxConfig,
  base = OWN_DEFAULTS,
): { own: OwnSettings; given: Partial<StoreSettings> } {
  requireObject('config', config)
  const { maxTrackedMessages, retentionMs, expiry, ...rest } = config
  const own = withDefaults(base, rest)
  const { maxMemoryBytes = Infinity, ...filter } = own
  resolveConfig(filter)
  requireNumber('maxMemoryBytes', maxMemoryBytes, 'above 0', (bytes) => bytes > 0)
  const given = readStoreSettings({ maxTrackedMessages, retentionMs, expiry })
  if (own.mode === 'bloom' && given.maxTrackedMessages === null) {
    throw new RangeError("maxTrackedMessages sizes the filter in mode 'bloom', and cannot be null")
  }
  return { own, given }
}

/** Checks settings that were given, or stored as JSON, where `Infinity` reads as `null`. */
export function readStoreSettings(config: RememberedConfig): Partial<StoreSettings> {
  withDefaults<RememberedConfig>(CLEARED, config)
  const members = Object.entries(config).filter(([, value]) => value !== undefined)
  resolveConfig(Object.fromEntries(members.filter(([, value]) => value !== null)))
  return Object.fromEntries(
    members.map(([name, value]) => [name, value ?? CLEARED[name as keyof StoreSettings]]),
  )
}

export function defaultsFor(
  { mode }: OwnSettings,
  chosen: RememberedConfig,
  ofStore: RememberedConfig = {},
): StoreSettings {
  const defaults = {
    ...CLEARED,
    retentionMs: DEFAULTS.retentionMs,
    ...readStoreSettings(ofStore),
    ...readStoreSettings(chosen),
  }
  if (mode === 'bloom') defaults.maxTrackedMessages ??= DEFAULTS.maxTrackedMessages
  return defaults
}

export function settingsInForce(own: OwnSettings, stored: StoreSettings): InboxSettings {
  const { maxTrackedMessages, retentionMs, expiry } = stored
  const maxMemoryBytes =
    own.maxMemoryBytes ?? (maxTrackedMessages === null ? defaultMemoryLimit() : Infinity)
  return Object.freeze({ ...own, maxTrackedMessages, retentionMs, expiry, maxMemoryBytes })
}
