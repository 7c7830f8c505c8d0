#!/usr/bin/env node
import './polyfill.js'
import module from 'node:module'
import envPaths from 'env-paths'

// Node 22 and later can keep compiled code for the next start, of the modules that load after this
// call. Their default folder is one that all users of the machine can write to.
const { enableCompileCache } = module as { enableCompileCache?(folder: string): unknown }
enableCompileCache?.(envPaths('softstate', { suffix: '' }).cache)
await import('./program.js')
