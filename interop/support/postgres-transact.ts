/** Runs `work` on a client of the pool, between BEGIN and COMMIT. */
export async function transact(pool, work) {
  const client = await pool.connect()
  const ignore = () => {}
  client.on('error', ignore)
  try {
    await client.query('BEGIN')
    await work(client)
    await client.query('COMMIT')
  } catch (error) {
    await client.query('ROLLBACK').catch(ignore)
    throw error
  } finally {
    client.off('error', ignore).release()
  }
}
