import Database from 'better-sqlite3'
import { sqliteCases } from './support/sqlite-cases.js'

sqliteCases(Database, "import Database from 'better-sqlite3'")
