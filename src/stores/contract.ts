export * from '@softstate/core/store-contract'
