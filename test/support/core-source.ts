import { readFileSync } from 'node:fs'
import { fileURLToPath } from 'node:url'

const CORE = new URL('../../packages/core/', import.meta.url)
const { name, exports } = JSON.parse(readFileSync(new URL('package.json', CORE), 'utf8'))

/** Points the core's entry points at its source, so that a test sees one copy of each class. */
export const coreSourceAliases = Object.entries<string>(exports).map(([subpath, file]) => ({
  find: new RegExp(`^${name}${subpath.slice(1)}$`),
  replacement: fileURLToPath(new URL(file.replace('dist', 'src').replace(/\.js$/, '.ts'), CORE)),
}))
