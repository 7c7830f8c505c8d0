import { join } from 'node:path'
import { MemoryDatastore } from 'datastore-core/memory'
import { Key } from 'interface-datastore/key'
import { expect, test } from 'vitest'
import { readRecordFile, writeRecordFile } from '../../src/runtime/record-file.js'
import { VersionedJson } from '../../src/runtime/versioned-json.js'
import { temporaryFolder } from '../support/temporary-folder.js'

const format = new VersionedJson({
  version: 2,
  parse: ({ name, title }, version) => ({ name: (version === 1 ? title : name).trim() }),
})
const decode = (text) => format.decode(Buffer.from(text), 'The record')

test('a record comes back from a datastore and from a file, and an absent one is undefined', async () => {
  const [datastore, key] = [new MemoryDatastore(), new Key('/a')]
  const path = join(await temporaryFolder(), 'a.json')
  expect(await format.get(datastore, key)).toBeUndefined()
  expect(await readRecordFile(path, format)).toBeUndefined()
  await format.put(datastore, key, { name: 'é' })
  await writeRecordFile(path, format, { name: 'é' })
  expect(await format.get(datastore, key)).toEqual({ name: 'é' })
  expect(await readRecordFile(path, format)).toEqual({ name: 'é' })
})

test('an earlier version is read, also after an editor added a byte order mark', () => {
  expect(decode('\ufeff{"version":1,"title":"a"}\r\n')).toEqual({ name: 'a' })
})

test('a later version is refused', () => {
  expect(() => decode('{"version":3}')).toThrow(/^The record has version 3.*Upgrade/)
})

test.each(['', 'null', '[]', '{"version":"2"}', '{"version":0}', '{"version":2}'])(
  '%j is damaged',
  (text) => expect(() => decode(text)).toThrow('The record is damaged'),
)
