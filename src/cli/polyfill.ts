// libp2p calls Promise.withResolvers, which Node 20 lacks. Only the bin and the tests load this:
// the library patches no global.
if (!('withResolvers' in Promise)) {
  Object.defineProperty(Promise, 'withResolvers', {
    configurable: true,
    writable: true,
    value(): object {
      const settlers = {}
      const promise = new Promise((resolve, reject) => Object.assign(settlers, { resolve, reject }))
      return { promise, ...settlers }
    },
  })
}
