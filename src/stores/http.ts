export * from '@softstate/core/http'
