export * from '@softstate/core/redis'
