export * from '@softstate/core'
