/** Puts `members`, getters too, over those of `target`. Returns a function that takes them off. */
export function shadow(target: object, members: object): () => void {
  const descriptors = Object.getOwnPropertyDescriptors(members)
  const before = Object.keys(descriptors).map(
    (name) => [name, Object.getOwnPropertyDescriptor(target, name)] as const,
  )
  Object.defineProperties(target, descriptors)
  return () => {
    for (const [name, descriptor] of before) {
      if (descriptor) Object.defineProperty(target, name, descriptor)
      else Reflect.deleteProperty(target, name)
    }
  }
}

/** Stands for `target` until `isMuted`. From then on, calls and assignments do nothing. */
export function withMute<Target extends object>(target: Target, isMuted: () => boolean): Target {
  const proxy: Target = new Proxy(target, {
    set: (_, name, value) => isMuted() || Reflect.set(target, name, value),
    get(_, name) {
      const member = Reflect.get(target, name)
      if (typeof member !== 'function' || name === 'constructor') return member
      // A proxy, since a function can have members of its own, as Express's `app` has.
      return new Proxy(member, {
        apply(_, self, args) {
          const result = isMuted() ? target : member.apply(self === proxy ? target : self, args)
          return result === target ? proxy : result
        },
      })
    },
  })
  return proxy
}
