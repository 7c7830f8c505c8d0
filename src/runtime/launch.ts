import { type FailedEvent, Lifetime, type Running, type RunOptions } from './lifetime.js'

/** What a command opens. `launch` adds the rest of `Running`. */
export type Opened<Handle extends Running> = Omit<Handle, 'closed' | 'stop'>

/**
 * Runs a command that goes on until it is stopped. `open` does all that can be refused, and leaves
 * what may take long to `start`, which is called once at most.
 */
export async function launch<Handle extends Running, Event>(
  options: RunOptions<Event | FailedEvent>,
  open: (life: Lifetime<Event>) => Promise<Opened<Handle>>,
): Promise<Handle> {
  const life = new Lifetime<Event>(options)
  const opened = await life.run(() => open(life))
  let started: Promise<void> | undefined
  const start = (): Promise<void> => (started ??= life.run(opened.start))
  if (options.start ?? true) await start()
  return { ...opened, start, closed: life.closed, stop: life.stop } as Handle
}
