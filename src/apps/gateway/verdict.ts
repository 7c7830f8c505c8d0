import { bad, good, type Verdict, waiting } from '../../runtime/verdict.js'
import { describeReach, holderProblem } from '../holder/verdict.js'
import type { GatewayStatus } from './types.js'

export function describeMissingPath(root: string, path: string): string {
  const lack = path === '' ? 'is' : `has no "${path}", or that is`
  return `${root} ${lack} owner-only or a symbolic link, so every request gets 404.`
}

/** Are requests answered, and could a peer get what is cached from here? */
export function gatewayVerdict(status: GatewayStatus): Verdict {
  const { root, naming, source, problem, cache, ready, joined, cutOff } = status
  const held = holderProblem(status)
  if (!ready) return waiting('Not serving yet', 'The cache is being read.', 'Wait a few seconds.')
  if (root === undefined) {
    if (held && (!joined || cutOff)) return held
    return naming?.problem
      ? bad('Not serving: the name is not found', naming.problem, 'It is looked up again.')
      : waiting('Not serving yet', `${source} is being looked up.`, 'Wait a few seconds.')
  }
  if (status.missingPath !== undefined) {
    const detail = describeMissingPath(root, status.missingPath)
    return bad('Not serving: the path is not found', detail, 'Check the path with softstate ls.')
  }
  if (cache.problem) {
    const next = 'Make room on that disk, or lower --cache-size.'
    return bad('Serving, but not caching', cache.problem, next)
  }
  // Not bad: a balancer that heeds /healthz would drop every gateway when the origin is down.
  if (problem && held?.level !== 'bad') {
    const next = 'If blocks are missing, start the origin or a mirror.'
    return waiting('Serving, but a request has failed', problem, next)
  }
  // Announcing follows every miss, and is no news.
  if (held?.level === 'bad') return held
  const away = naming && naming.link !== 'direct' ? ' The origin is away, or out of reach.' : ''
  if (status.pendingRoot !== undefined) {
    const detail = `The folders of ${status.pendingRoot} have not come yet.${away}`
    return waiting(
      'Serving an earlier version',
      detail,
      'If this lasts, start the origin or a mirror.',
    )
  }
  return good(
    'Serving',
    `The newest version that is known is served.${away} ${describeReach(status)}`,
  )
}
