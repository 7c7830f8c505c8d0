import type { Asker } from './asker.js'
import type { Question } from './messages.js'

/** An idle holder is also asked what another has owed for this long. */
const OVERTAKE_AFTER_MS = 1_000
const TICK_MS = 250
const LEFT_ALONE_MS = 60_000
/** One patch may be wrong by chance, since the checksums are weak. */
const MOST_WRONG_IN_A_ROW = 3

export type Holder = Pick<Asker, 'ask' | 'close'>

/** `denied`: every holder lacks the block. `unanswered`: those that can be asked do. */
export type Reply = { answer: Uint8Array; from: Holder } | 'denied' | 'unanswered'

interface Seat {
  holder: Holder
  isTrusted: boolean
  askAtMs: number
  owed: number
  wrongInARow: number
}

interface OpenQuestion {
  question: Question
  askedAtMs: number
  owedBy: Set<Seat>
  tried: Set<Seat>
  deniedBy: Set<Seat>
  resolve(reply: Reply): void
}

/** Finds among the holders one that answers a question. One that is slow holds up no answer. */
export class Panel {
  /** The one that answered last comes first. */
  #seats: Seat[] = []
  readonly #open = new Set<OpenQuestion>()
  #ticker: NodeJS.Timeout | undefined

  get size(): number {
    return this.#seats.length
  }

  get hasTrusted(): boolean {
    return this.#seats.some(({ isTrusted }) => isTrusted)
  }

  /** There are holders, and each is not trusted, has just failed or does not speak the protocol. */
  get isUseless(): boolean {
    return this.size > 0 && !this.#seats.some(canBeAsked)
  }

  /** One that is not trusted is never asked. It only keeps a block from counting as denied. */
  add(holder: Holder, isTrusted: boolean): void {
    this.#seats.push({ holder, isTrusted, askAtMs: 0, owed: 0, wrongInARow: 0 })
  }

  remove(holder: Holder): void {
    this.#seats = this.#seats.filter((seat) => seat.holder !== holder)
    holder.close()
  }

  ask(question: Question): Promise<Reply> {
    return new Promise((resolve) => {
      const [owedBy, tried, deniedBy] = [new Set<Seat>(), new Set<Seat>(), new Set<Seat>()]
      const open = { question, askedAtMs: 0, owedBy, tried, deniedBy, resolve }
      this.#open.add(open)
      this.#ticker ??= setInterval(() => this.#overtake(), TICK_MS).unref()
      this.#askNext(open)
    })
  }

  /** Whether what that holder said made the block. */
  judge(holder: Holder, wasRight: boolean): void {
    const seat = this.#seats.find((each) => each.holder === holder)
    if (seat === undefined) return
    seat.wrongInARow = wasRight ? 0 : seat.wrongInARow + 1
    if (seat.wrongInARow >= MOST_WRONG_IN_A_ROW) leaveAlone(seat)
  }

  #askNext(open: OpenQuestion): void {
    const seat = this.#seats.find((each) => canBeAsked(each) && !open.tried.has(each))
    if (seat) return void this.#put(open, seat)
    const isDenied = this.size > 0 && this.#seats.every((each) => open.deniedBy.has(each))
    this.#end(open, isDenied ? 'denied' : 'unanswered')
  }

  /** Never rejects. */
  async #put(open: OpenQuestion, seat: Seat): Promise<void> {
    open.askedAtMs = performance.now()
    open.tried.add(seat)
    open.owedBy.add(seat)
    seat.owed++
    const answer = await seat.holder.ask(open.question).catch(() => leaveAlone(seat))
    seat.owed--
    open.owedBy.delete(seat)
    if (answer?.length === 0) open.deniedBy.add(seat)
    if (this.#open.has(open)) {
      if (answer?.length) {
        this.#seats.sort((a, b) => Number(b === seat) - Number(a === seat))
        this.#end(open, { answer, from: seat.holder })
      } else if (open.owedBy.size === 0) this.#askNext(open)
    }
    this.#overtake()
  }

  /** From the end, where the other holder has least likely begun to send. */
  #overtake(): void {
    const dueMs = performance.now() - OVERTAKE_AFTER_MS
    for (const idle of this.#seats.filter((seat) => seat.owed === 0 && canBeAsked(seat))) {
      const overdue = [...this.#open]
        .reverse()
        .find(({ askedAtMs, tried }) => askedAtMs <= dueMs && !tried.has(idle))
      if (overdue) void this.#put(overdue, idle)
    }
  }

  #end(open: OpenQuestion, reply: Reply): void {
    this.#open.delete(open)
    open.resolve(reply)
    if (this.#open.size > 0) return
    clearInterval(this.#ticker)
    this.#ticker = undefined
  }
}

const canBeAsked = ({ isTrusted, askAtMs }: Seat): boolean =>
  isTrusted && askAtMs <= performance.now()

function leaveAlone(seat: Seat): undefined {
  seat.askAtMs = performance.now() + LEFT_ALONE_MS
  seat.holder.close()
}
