// Each touches one key, and uses no command but GET, SET, DEL and PEXPIRE.
import { FORMAT, HANDLED, PLAIN_FORMAT, RESULT_PREFIX } from './layout.js'

const READ = `local value = redis.call('GET', KEYS[1])
local hasResult = value and value:sub(1, ${RESULT_PREFIX.length}) == '${RESULT_PREFIX}'
local isHandled = hasResult or value == '${HANDLED}'`

/**
 * Takes a value and the options of SET. A result that is there already stays, and is returned. It
 * never shortens a handled id's life.
 */
export const STORE = `${READ}
local kept = hasResult and value or ARGV[1]
if isHandled and ARGV[3] then
  redis.call('SET', KEYS[1], kept, 'KEEPTTL')
  redis.call('PEXPIRE', KEYS[1], ARGV[3], 'GT')
else redis.call('SET', KEYS[1], kept, unpack(ARGV, 2)) end
return hasResult and value`

/** Takes a life in milliseconds, or none for one without end. It never shortens a life. */
export const RENEW = `${READ}
if not isHandled then return end
if ARGV[1] then redis.call('PEXPIRE', KEYS[1], ARGV[1], 'GT')
else redis.call('SET', KEYS[1], value) end`

/** Returns the value that it found. */
export const FORGET = `${READ}
if isHandled then redis.call('DEL', KEYS[1]) end
return value`

export const DELETE_IF_EQUAL =
  "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"

export const RAISE_FORMAT = `if redis.call('GET', KEYS[1]) == '${PLAIN_FORMAT}' then
redis.call('SET', KEYS[1], '${FORMAT}') end`
