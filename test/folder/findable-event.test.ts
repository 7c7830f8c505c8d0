import { renameSync } from 'node:fs'
import { test } from 'vitest'
import { eventually } from '../support/dht.js'
import { writeFiles } from '../support/files.js'
import { startShare } from '../support/shares.js'
import { temporaryFolder } from '../support/temporary-folder.js'

test('a folder that is away for only a moment is said to be findable again', async () => {
  const [folder, away] = [writeFiles(temporaryFolder(), { a: 'a' }), `${temporaryFolder()}/away`]
  let findings = 0
  await startShare(folder, {
    settleMs: 0,
    onEvent({ type, source }) {
      if (type === 'findable' && ++findings === 1) renameSync(folder, away)
      if (source === 'folder') renameSync(away, folder)
    },
  })
  await eventually(() => findings).toBe(2)
})
