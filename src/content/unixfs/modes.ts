export const MODES = ['all', 'exec', 'none'] as const

/** What is kept of a mode: "executable" and "owner only", the first alone, or nothing. */
export type Modes = (typeof MODES)[number]

const OWNER_MAY_RUN = 0o100
const OTHERS_MAY_READ = 0o044

/**
 * 755, 700 or 600. Undefined for an ordinary file or folder, whose node thus has no mode, and the
 * CID that `ipfs add` gives it. Setuid, setgid and sticky bits never pass.
 */
export function keptMode(mode: number, isDirectory: boolean, modes: Modes): number | undefined {
  if (modes === 'none') return undefined
  const isPrivate = modes === 'all' && (mode & OTHERS_MAY_READ) === 0
  const isExecutable = (mode & OWNER_MAY_RUN) !== 0
  if (isPrivate) return isDirectory || isExecutable ? 0o700 : 0o600
  return isExecutable && !isDirectory ? 0o755 : undefined
}

export const isOwnerOnly = (mode: number | undefined): boolean =>
  mode !== undefined && (mode & OTHERS_MAY_READ) === 0
