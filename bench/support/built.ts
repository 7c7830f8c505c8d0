import { fileURLToPath } from 'node:url'

/** The path of a file in dist/, such as `'cli/main.js'`. */
export function builtPath(file: string): string {
  return fileURLToPath(new URL(`../../dist/${file}`, import.meta.url))
}

/** Loads what users run, with the types of its source: `built<typeof import('…')>('index.js')`. */
export function built<Module = typeof import('../../src/index.js')>(
  file = 'index.js',
): Promise<Module> {
  return import(new URL(`../../dist/${file}`, import.meta.url).href)
}
