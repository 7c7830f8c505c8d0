export * from '@softstate/core/postgres'
