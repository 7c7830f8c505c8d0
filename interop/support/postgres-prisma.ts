import { execFile } from 'node:child_process'
import { mkdtemp, rm, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { ROOT } from './project.js'

const SCHEMA = `
generator client {
  provider = "prisma-client-js"
  output   = "client"
}
datasource db {
  provider = "postgresql"
}
`

const INTEROP = join(ROOT, 'interop')
let folder: string | undefined
let generated: Promise<unknown> | undefined

/** Prisma has a client only once it is generated. `removePrismaClient` deletes it. */
export function prismaClientClass() {
  generated ??= generate()
  return generated
}

export async function removePrismaClient() {
  if (folder) await rm(folder, { recursive: true })
}

async function generate() {
  // Inside interop/, where Prisma's runtime resolves.
  folder = await mkdtemp(join(INTEROP, 'docs-examples-'))
  await writeFile(join(folder, 'schema.prisma'), SCHEMA)
  // Otherwise it reports its version, and downloads an engine that only migrations use.
  const offline = { CHECKPOINT_DISABLE: '1', PRISMA_SCHEMA_ENGINE_BINARY: '/bin/true' }
  await promisify(execFile)(join(INTEROP, 'node_modules/.bin/prisma'), ['generate'], {
    cwd: folder,
    env: { ...process.env, ...offline },
  })
  return (await import(join(folder, 'client/index.js'))).PrismaClient
}
