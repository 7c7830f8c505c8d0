import type { Row } from '../row.js'
import { announceRows } from './announce.js'
import { behindNatRow } from './behind-nat.js'
import { bloomRows } from './bloom.js'
import { coldStartRows } from './cold-start.js'
import { dedupeKeyRow, dedupeLogsRow, dedupeRow, dedupeStateRow } from './dedupe.js'
import { editRows } from './edit.js'
import { exactRows } from './exact.js'
import { gatewayRows } from './gateway.js'
import { getRows } from './get.js'
import { inboxLevelRow, inboxRedisRow } from './inbox.js'
import {
  consumeRow,
  inboxPostgresQueuedRows,
  inboxPostgresRow,
  inboxSqliteRow,
} from './inbox-sql.js'
import { outboxRows } from './outbox.js'
import { patchRows } from './patch.js'
import { republisherStall } from './republisher.js'
import { routeRows } from './route.js'
import { schedulerRows } from './scheduler.js'
import { importRow, serveRow } from './share.js'
import { swarmRows } from './swarm.js'

/** Every contender's process loads this list, so a row imports heavy modules where it uses them. */
export const rows: Row<unknown>[] = [
  ...exactRows,
  ...bloomRows,
  ...schedulerRows,
  republisherStall,
  inboxLevelRow,
  inboxRedisRow,
  inboxPostgresRow,
  ...inboxPostgresQueuedRows,
  consumeRow,
  inboxSqliteRow,
  ...outboxRows,
  ...routeRows,
  dedupeRow,
  dedupeLogsRow,
  dedupeKeyRow,
  dedupeStateRow,
  ...announceRows,
  ...coldStartRows,
  serveRow,
  importRow,
  behindNatRow,
  ...getRows,
  ...editRows,
  ...swarmRows,
  ...patchRows,
  ...gatewayRows,
] as Row<unknown>[]
