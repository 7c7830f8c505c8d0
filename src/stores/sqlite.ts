export * from '@softstate/core/sqlite'
