// A `close` waits for the user's callbacks, so one that awaits it would wait for itself. Only V8's
// async stack tells who awaits a promise. AsyncLocalStorage tells who called, which is no fault, and
// slows every promise of the process.

const CHECK_EVERY_MS = 100

let owners = 0

/** The callbacks of one owner, such as an Inbox's handlers. */
export class Callbacks {
  /** Stands in the async stack of all that they await. */
  readonly frame = `softstate_callback_${++owners}_`
  /** Gives the promise to use in the place of a callback's own. */
  readonly follow = {
    [this.frame]: async (result: unknown): Promise<unknown> => await result,
  }[this.frame]
}

/** Settles as `ended` does, or rejects with a `TypeError` once one of `awaited` awaits it in turn. */
export async function outwait(
  ended: Promise<unknown>,
  awaited: Callbacks[],
  refusal: string,
): Promise<void> {
  let hasEnded = false
  let wake = (): void => {}
  const onEnd = (): void => {
    hasEnded = true
    wake()
  }
  ended.then(onEnd, onEnd)
  while (!hasEnded) {
    let timer: ReturnType<typeof setTimeout> | undefined
    await new Promise<void>((resolve) => {
      wake = resolve
      timer = setTimeout(resolve, CHECK_EVERY_MS)
    })
    clearTimeout(timer)
    const stack = hasEnded ? '' : wholeStack()
    if (awaited.some(({ frame }) => stack.includes(frame))) throw new TypeError(refusal)
  }
  await ended
}

function wholeStack(): string {
  const { stackTraceLimit } = Error
  // Unlike an assignment, it does not throw where the built-ins are frozen.
  Reflect.set(Error, 'stackTraceLimit', Infinity)
  const error = new Error()
  Reflect.set(Error, 'stackTraceLimit', stackTraceLimit)
  return `${error.stack}`
}
