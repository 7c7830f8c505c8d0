/** Moves every stored time back, as if that much had passed. */
export function age(pool, ms) {
  return pool.query(`
    UPDATE softstate_ids SET kept_until = kept_until - interval '${ms} ms',
      seen_at = seen_at - interval '${ms} ms';
    UPDATE softstate_namespaces SET retentions = (
      SELECT jsonb_agg(jsonb_build_object('since', since - ${ms}, 'until', until - ${ms}, 'ms', ms))
      FROM jsonb_to_recordset(retentions) AS period (since numeric, until numeric, ms numeric))
    WHERE retentions <> '[]'`)
}
