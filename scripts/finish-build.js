// What the compiler leaves undone.
import { chmodSync, cpSync } from 'node:fs'

cpSync('src/status/page', 'dist/status/page', { recursive: true })
// npm marks the bin only when it links it, and `npx softstate` in a clone keeps its first link.
chmodSync('dist/cli/main.js', 0o755)
