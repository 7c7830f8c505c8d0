import { readdir, readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { StoreDamagedError } from '@softstate/core'
import { checkTable, readLog, readManifest } from './file-formats.js'

/**
 * Verifies every live file of a closed LevelDB. Its Node binding verifies no table, and as it
 * opens it skips damaged log records in silence, then deletes the log. So this must come first.
 */
export async function checkLevelFiles(folder: string, signal?: AbortSignal): Promise<void> {
  const names = await readdir(folder)
  const damaged = (problem: string): Error =>
    new StoreDamagedError(`The store in ${folder} is damaged (${problem}) and was left as it is`)

  async function read<Result>(name: string, parse: (file: Buffer) => Result): Promise<Result> {
    if (!names.includes(name)) throw damaged(`${name} is missing`)
    const file = await readFile(join(folder, name), { signal })
    try {
      return parse(file)
    } catch (error) {
      throw damaged(`${name}: ${(error as Error).message}`)
    }
  }

  const isNew = !names.some((name) => /^(CURRENT|\d+\.(log|ldb))$/.test(name))
  if (isNew) return

  const manifestName = await read('CURRENT', (file) => /^(MANIFEST-\d+)\n$/.exec(`${file}`)?.[1])
  if (manifestName === undefined) throw damaged('CURRENT names no manifest')
  const { firstLog, tables } = await read(manifestName, readManifest)
  if (firstLog === undefined) throw damaged(`${manifestName} is cut short`)

  const logs = new Set(
    names.filter((name) => /^\d+\.log$/.test(name)).map((name) => parseInt(name, 10)),
  )
  // A manifest that lost its end names a log that is long gone. A new one names log 0, for none.
  if (firstLog > 0) logs.add(firstLog)
  for (const log of logs) if (log >= firstLog) await read(fileName(log, 'log'), readLog)
  for (const table of tables) await read(fileName(table, 'ldb'), checkTable)
}

function fileName(number: number, extension: string): string {
  return `${String(number).padStart(6, '0')}.${extension}`
}
