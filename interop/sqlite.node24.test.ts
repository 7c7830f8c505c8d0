import { DatabaseSync } from 'node:sqlite'
import { sqliteCases } from './support/sqlite-cases.js'

sqliteCases(DatabaseSync, "import { DatabaseSync as Database } from 'node:sqlite'")
