import { randomBytes } from 'node:crypto'
import { mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { blockIdOf } from '../../../src/content/unixfs/block.js'
import { DirectWriter } from '../../../src/files/io/direct-writer.js'
import { Holdings } from '../../../src/files/sync/holdings.js'
import { Staging } from '../../../src/files/sync/staging.js'

const MIB = 1024 * 1024
const CONTENT = randomBytes(26 * MIB + 1_000)
const linkTo = (data) => ({ id: blockIdOf(data), codec: 0x55, totalBytes: data.length })

function openStaging(isServed: boolean) {
  const folder = mkdtempSync(join(tmpdir(), 'softstate-staging-'))
  onTestFinished(() => rmSync(folder, { recursive: true }))
  const holdings = new Holdings(undefined as never)
  const staging = new Staging(join(folder, 'staging'), holdings, 'all', isServed)
  staging.open()
  const part = staging.partOf(linkTo(CONTENT.subarray(0, 1)))
  // As the network's blocks do, each takes the place of the last.
  const reused = Buffer.alloc(MIB)
  function write(index: number) {
    const data = reused.subarray(0, CONTENT.copy(reused, 0, index * MIB))
    const link = linkTo(data)
    return { id: link.id, writing: staging.writeSoon(part, link, index * MIB, data) }
  }
  return { holdings, part, write, isDirect: !isServed && DirectWriter.worksIn(folder) }
}

test.each([false, true])('a block is held only once it is written (served: %s)', async (served) => {
  const { holdings, part, write, isDirect } = openStaging(served)
  const inOrder = Array.from({ length: 16 }, (_, index) => index)
  const writes = [...inOrder, 25, 17, 26, 16, 24, 18, 23, 19, 22, 20, 21].map(write)
  expect(writes.filter(({ writing }) => writing)).toHaveLength(isDirect ? 10 : 0)
  for (const { id, writing } of writes) expect(holdings.has(id)).toBe(writing === undefined)
  await Promise.all(writes.map(({ writing }) => writing))
  for (const { id } of writes) expect(holdings.peek(id)).toBeDefined()
  expect(readFileSync(part.path).equals(CONTENT)).toBe(true)
})

test('a large part that was deleted is not made anew', async () => {
  const { holdings, part, write } = openStaging(false)
  for (let index = 0; index < 16; index++) write(index)
  rmSync(part.path)
  await expect(async () => write(16).writing).rejects.toThrow('Cannot write in')
  expect(holdings.size).toBe(16)
})
