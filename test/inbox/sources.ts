/** Messages that note what is done to them. A name is an id, whose letters are its key: `a1`, `7`. */
export function messagesOf(names, more = {}) {
  const log = { read: 0, acked: [], handedBack: [] }
  const messages = names.map((id) => ({
    id,
    key: id.match(/^[a-z]+/)?.[0],
    body: { of: id },
    ack: () => void log.acked.push(id),
    handBack: () => void log.handedBack.push(id),
    ...more,
  }))
  async function* source({ ends = true } = {}) {
    for (const message of messages) {
      log.read++
      yield message
    }
    if (!ends) await new Promise(() => {})
  }
  return { log, messages, source }
}

export const numbered = (count, prefix = '') =>
  Array.from({ length: count }, (_, number) => `${prefix}${number}`)
