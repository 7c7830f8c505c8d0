import { execFile } from 'node:child_process'
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'

export const ROOT = fileURLToPath(new URL('../../', import.meta.url))

/** Each name that users import from a package, such as `softstate/redis`, with its built file. */
function entryPointsOf(folder: string) {
  const { name, exports } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'))
  return Object.entries<string>(exports)
    .filter(([, file]) => file.endsWith('.js'))
    .map(([subpath, file]) => ({ name: `${name}${subpath.slice(1)}`, file: join(folder, file) }))
}

export const ENTRY_POINTS = entryPointsOf(ROOT)
export const CORE_ENTRY_POINTS = entryPointsOf(join(ROOT, 'packages/core'))

/** Resolves with stdout. A failure's message has both outputs. */
export async function run(cwd: string, program: string, ...args: string[]): Promise<string> {
  try {
    return (await promisify(execFile)(program, args, { cwd, maxBuffer: 1 << 26 })).stdout
  } catch (error) {
    throw Object.assign(error, { message: `${error.message}\n${error.stdout}` })
  }
}

/** Checks the TypeScript files in `folder` strictly, and returns one line for each error. */
export async function typeErrors(folder: string, options: object): Promise<string[]> {
  const compilerOptions = {
    target: 'es2023',
    module: 'nodenext',
    moduleDetection: 'force',
    strict: true,
    noEmit: true,
    types: ['node'],
    typeRoots: [join(ROOT, 'node_modules/@types')],
    ...options,
  }
  writeFileSync(join(folder, 'tsconfig.json'), JSON.stringify({ compilerOptions }))
  return run(folder, join(ROOT, 'node_modules/.bin/tsc'), '--pretty', 'false').then(
    () => [],
    (error) => {
      const errors = error.stdout.split(/\n(?=\S)/).filter((text) => text.includes('error TS'))
      if (errors.length === 0) throw error
      return errors
    },
  )
}
