import { DatabaseSync } from 'node:sqlite'
import { routeSqliteCases } from './support/route-sqlite-cases.js'

routeSqliteCases(DatabaseSync)
