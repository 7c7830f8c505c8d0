// Drives a Dispatch with the clock, the store and the user's `send`.
import { Callbacks } from '../common/callbacks.js'
import { timeoutError } from '../common/deadline.js'
import { errorText, warnOfFailures } from '../common/failures.js'
import { requireCount, requireDelay, requireFunction, withDefaults } from '../common/options.js'
import { isPermanent, readBackoff, requireMaxAttempts } from '../common/retries.js'
import { Dispatch, type Flight } from './dispatch.js'
import { userMessage } from './messages.js'
import type { ExchangeRequest, OpenOutboxStore } from './outbox-store.js'
import type { DeliverOptions, Send, SendContext, SendReport } from './outbox-types.js'

const MOST_CONCURRENCY = 10_000
const DEFAULTS = {
  concurrency: 16,
  maxAttempts: Infinity,
  backoff: {},
  timeoutMs: 60_000,
  ackTimeoutMs: undefined as number | undefined,
}

export class RunningSender<Body> {
  readonly stopped: Promise<void>
  readonly sends = new Callbacks()
  readonly #store: OpenOutboxStore
  readonly #send: Send<Body>
  readonly #onError: DeliverOptions<Body>['onError']
  readonly #observers: ReadonlySet<(report: SendReport) => void>
  readonly #timeoutMs: number
  readonly #dispatch: Dispatch
  readonly #controllers = new Map<Flight, AbortController>()
  #onStopped = (): void => {}
  #timer: ReturnType<typeof setTimeout> | undefined
  #isStepQueued = false

  constructor(
    store: OpenOutboxStore,
    send: Send<Body>,
    options: DeliverOptions<Body>,
    observers: ReadonlySet<(report: SendReport) => void>,
  ) {
    requireFunction('send', send)
    const { onError, ...settings } = withDefaults<typeof DEFAULTS & DeliverOptions<Body>>(
      { ...DEFAULTS, onError: warnOfFailures('outbox.deliver', 'onError') },
      options,
    )
    requireCount('concurrency', settings.concurrency, MOST_CONCURRENCY)
    requireMaxAttempts(settings.maxAttempts)
    requireDelay('timeoutMs', settings.timeoutMs)
    if (settings.ackTimeoutMs !== undefined) requireDelay('ackTimeoutMs', settings.ackTimeoutMs)
    requireFunction('onError', onError)
    const policy = { ...settings, backoff: readBackoff(settings.backoff) }
    this.#store = store
    this.#send = send
    this.#onError = onError
    this.#observers = observers
    this.#timeoutMs = settings.timeoutMs
    this.#dispatch = new Dispatch(crypto.randomUUID(), policy, Math.random)
    this.stopped = new Promise((resolve) => {
      this.#onStopped = resolve
    })
    this.#queueStep()
  }

  notify(): void {
    this.#dispatch.notify()
    this.#queueStep()
  }

  stop(): Promise<void> {
    this.#dispatch.stop()
    this.#queueStep()
    return this.stopped
  }

  /** In a task of its own, so that quick sends share a request, and never starve the event loop. */
  #queueStep(): void {
    if (this.#isStepQueued) return
    this.#isStepQueued = true
    const queue: (task: () => void) => unknown = globalThis.setImmediate ?? setTimeout
    queue(() => {
      this.#isStepQueued = false
      this.#step()
    })
  }

  #step(): void {
    clearTimeout(this.#timer)
    const { lost, late } = this.#dispatch.expire(performance.now())
    this.#abortLost(lost)
    for (const flight of late) {
      const error = timeoutError('The send', this.#timeoutMs)
      this.#abort(flight, error)
      this.#fail(flight, error)
    }
    this.#startSends()
    this.#ask()
    if (this.#dispatch.isStopped) this.#onStopped()
    const waitMs = this.#dispatch.wakeAtMs - performance.now()
    if (waitMs < Infinity) this.#timer = setTimeout(() => this.#step(), Math.max(1, waitMs))
  }

  #ask(): void {
    const request = this.#dispatch.request(performance.now())
    if (request) void this.#exchange(request)
  }

  async #exchange(request: ExchangeRequest): Promise<void> {
    try {
      const reply = await this.#store.exchange(request)
      this.#abortLost(this.#dispatch.onReply(reply, performance.now()))
      // The server then finds the next messages while these are sent.
      if (reply.hasMore && reply.taken.length > 0) this.#ask()
    } catch (error) {
      this.#dispatch.onStoreFailure(performance.now())
      callSafely(() => this.#onError?.(error))
    }
    this.#queueStep()
  }

  #startSends(): void {
    for (;;) {
      const flight = this.#dispatch.start(performance.now())
      if (!flight) return
      const controller = new AbortController()
      this.#controllers.set(flight, controller)
      // A controller makes its signal only when asked, which costs more than a quick send.
      const context: SendContext = {
        get signal() {
          return controller.signal
        },
      }
      let sending: unknown
      try {
        sending = this.#send(userMessage(flight.message), context)
      } catch (error) {
        sending = Promise.reject(error)
      }
      this.sends.follow(sending).then(
        () => {
          if (this.#dispatch.onSent(flight)) this.#report(flight, 'sent')
          this.#goOn(flight)
        },
        (error) => {
          this.#fail(flight, error)
          this.#goOn(flight)
        },
      )
    }
  }

  #goOn(ended: Flight): void {
    this.#controllers.delete(ended)
    this.#startSends()
    this.#queueStep()
  }

  #fail(flight: Flight, error: unknown): void {
    const lastError = errorText(error)
    const outcome = this.#dispatch.onFailed(flight, lastError, isPermanent(error))
    if (outcome === undefined) return
    this.#report(flight, outcome)
    const message = { ...flight.message, attempts: flight.message.attempts + 1, lastError }
    callSafely(() => this.#onError?.(error, userMessage(message)))
  }

  #abortLost(flights: Flight[]): void {
    for (const flight of flights) {
      const reason = 'The lease on this message was not renewed in time, so it will be sent again'
      this.#abort(flight, new DOMException(reason, 'AbortError'))
    }
  }

  #abort(flight: Flight, reason: Error): void {
    this.#controllers.get(flight)?.abort(reason)
    this.#controllers.delete(flight)
  }

  #report(flight: Flight, outcome: SendReport['outcome']): void {
    for (const observer of this.#observers) {
      callSafely(() => observer({ outcome, durationMs: performance.now() - flight.startedAtMs }))
    }
  }
}

/** A listener's fault must not stop the sending, and there is nobody else to tell. */
function callSafely(listener: () => unknown): void {
  const call = async (): Promise<unknown> => listener()
  call().catch(() => {})
}
