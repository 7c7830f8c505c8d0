import { execFile } from 'node:child_process'
import { cpSync, mkdtempSync, writeFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import { promisify } from 'node:util'
import { transform } from 'esbuild'
import { ROOT, run } from './project.js'

/** The working tree, with nothing installed or built. */
function freshClone(scratch: string): string {
  const clone = mkdtempSync(join(scratch, 'clone-'))
  // Other tests make and remove their docs-examples folders meanwhile.
  const filter = (path) =>
    !/^(\.git|\.tools|node_modules|dist|docs-examples-.*)$/.test(basename(path))
  cpSync(ROOT, clone, { recursive: true, filter })
  return clone
}

/** Resolves with the path of the tarball. */
export async function packFreshClone(scratch: string, ...flags: string[]): Promise<string> {
  const clone = freshClone(scratch)
  const output = await run(clone, 'npm', 'pack', '--silent', '--prefer-offline', ...flags)
  return join(clone, output.trim().split('\n').at(-1))
}

/** A repository of the working tree, as a host would serve it. */
export async function gitUrl(scratch: string): Promise<string> {
  const repository = freshClone(scratch)
  const settings = ['user.name=test', 'user.email=test@example.test', 'commit.gpgsign=false']
  const git = (...args) =>
    run(repository, 'git', ...settings.flatMap((each) => ['-c', each]), ...args)
  await git('init')
  await git('add', '.')
  await git('commit', '--message', 'The working tree')
  return `git+file://${repository}`
}

/** Resolves with a new folder in which only these packages are installed. */
export async function installedApp(scratch: string, ...packages: string[]): Promise<string> {
  const app = mkdtempSync(join(scratch, 'app-'))
  const options = ['--prefix', app, '--prefer-offline', '--no-audit', '--no-fund']
  await run(app, 'npm', 'install', ...options, ...packages)
  return app
}

/** Runs a module in `folder`, and resolves with its stdout. */
export async function runTypeScript(folder: string, source: string, node = process.execPath) {
  writeFileSync(join(folder, 'program.mjs'), (await transform(source, { loader: 'ts' })).code)
  const options = { cwd: folder, timeout: 60_000 }
  return (await promisify(execFile)(node, ['program.mjs'], options)).stdout
}
