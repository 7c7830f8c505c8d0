// What the compiler leaves undone.
import { cpSync } from 'node:fs'
import './bundle-command.js'

cpSync('src/status/page', 'dist/status/page', { recursive: true })
