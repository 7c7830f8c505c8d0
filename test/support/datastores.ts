import { readFile } from 'node:fs/promises'
import { MemoryDatastore } from 'datastore-core/memory'
import { Key } from 'interface-datastore'

export async function listed(items) {
  const list = []
  for await (const item of items) list.push(item)
  return list
}

/** Every key under `prefix`, with its value as text. */
export async function contentsOf(datastore, prefix = '/') {
  const pairs = await listed(datastore.query({ prefix }))
  return Object.fromEntries(pairs.map(({ key, value }) => [key, Buffer.from(value).toString()]))
}

/** A datastore with the contents of a JSON file that `contentsOf` gave. */
export async function datastoreFrom(path) {
  const datastore = new MemoryDatastore()
  for (const [key, text] of Object.entries(JSON.parse(await readFile(path, 'utf8')))) {
    await datastore.put(new Key(key), new TextEncoder().encode(text))
  }
  return datastore
}
