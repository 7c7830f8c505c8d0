// Readies both packages for `npm pack`, in a fresh clone too.
import { execSync } from 'node:child_process'
import { existsSync, rmSync } from 'node:fs'

const root = new URL('../', import.meta.url)

if (!existsSync(new URL('node_modules/typescript', root))) {
  // The flags undo what npm hands down from `npm pack`, whose stdout must stay the tarball's name.
  const command = 'npm ci --ignore-scripts --include=dev --no-dry-run'
  execSync(command, { cwd: root, stdio: ['ignore', process.stderr, process.stderr] })
}
// The compiler leaves the output of deleted sources behind.
for (const folder of ['dist', 'packages/core/dist']) {
  rmSync(new URL(folder, root), { recursive: true, force: true })
}
