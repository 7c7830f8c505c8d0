import { expect, test } from 'vitest'
import { runCopyKills } from '../support/copy-kills.js'

test.each(['get', 'mirror'])('%s has the right bytes after SIGKILLs', async (command) => {
  expect((await runCopyKills(command, 3, 1)).kills).toBe(3)
})
