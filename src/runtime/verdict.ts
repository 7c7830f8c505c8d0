export interface Verdict {
  level: 'good' | 'waiting' | 'bad'
  headline: string
  /** The cause. */
  detail: string
  /** What the user should do. Every verdict that is not good has one. */
  next?: string | undefined
}

export function good(headline: string, detail: string, next?: string): Verdict {
  return { level: 'good', headline, detail, next }
}

/** It should pass by itself. */
export function waiting(headline: string, detail: string, next: string): Verdict {
  return { level: 'waiting', headline, detail, next }
}

export function bad(headline: string, detail: string, next: string): Verdict {
  return { level: 'bad', headline, detail, next }
}
