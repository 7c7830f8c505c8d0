import { getHeapStatistics, setFlagsFromString } from 'node:v8'

const ROOM_BYTES = 64 * 1024 * 1024
const LEAST_PERCENT = 30
const CHECK_INTERVAL_MS = 2_000

/**
 * For a command that moves many bytes. V8 counts their short-lived buffers against the heap's room
 * to grow, which after an idle time is a few megabytes: it then collects the whole heap for every
 * 12 MB sent. This keeps the room above what gathers between two cheap, young collections.
 */
export function keepHeapRoom(): void {
  setInterval(() => {
    const percent = Math.ceil((100 * ROOM_BYTES) / getHeapStatistics().used_heap_size)
    setFlagsFromString(`--heap-growing-percent=${Math.max(percent, LEAST_PERCENT)}`)
  }, CHECK_INTERVAL_MS).unref()
}
