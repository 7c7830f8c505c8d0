/** One measured figure, and whether it meets its goal. A figure without a goal is for the record. */
export interface Finding {
  what: string
  value: number
  goal?: string
  isMet: boolean
}

export function noted(what: string, value: number): Finding {
  return { what, value, isMet: true }
}

export function atMost(what: string, value: number, limit: number): Finding {
  return { what, value, goal: `at most ${limit.toLocaleString('en')}`, isMet: value <= limit }
}

export function atLeast(what: string, value: number, limit: number): Finding {
  return { what, value, goal: `at least ${limit.toLocaleString('en')}`, isMet: value >= limit }
}
