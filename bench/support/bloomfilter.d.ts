declare module 'bloomfilter' {
  export class BloomFilter {
    static withTargetError(count: number, rate: number): BloomFilter
    buckets: Uint32Array
    add(key: string): void
    test(key: string): boolean
  }
}
