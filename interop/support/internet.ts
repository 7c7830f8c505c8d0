import { execFileSync, spawn } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { existsSync, mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'

const SIGNALS = ['SIGINT', 'SIGTERM'] as const

export interface Host {
  /** Put before a command, this runs it on the host. It is killed if this process dies. */
  within: string[]
  /** Its own address. */
  ip: string
  /** From now on its packets are lost, as when a cable is pulled. */
  unplug(): void
  /** How many IPv4 packets it has sent to other machines. */
  packetsSent(): number
}

export interface Home extends Host {
  /** The router's address on the internet. */
  outsideIp: string
  /** Gives the router another address, as a provider does overnight. */
  renumber(): void
  forwardPort(port: number): void
  /** One more machine behind the same router. */
  addNeighbour(): Host
}

/**
 * A small internet of network namespaces. None has a link to this machine's own network, so
 * programs can use public addresses and their default bootstrap peers, and no packet leaves.
 * It needs root, iproute2 and nftables, and for a delay vde-switch and vde-wirefilter.
 *
 *     public hosts (11.n.0.2) -- exchange -- core -- router (12.n.0.2) -- home (192.168.1.2)
 */
export class Internet {
  readonly #prefix = `softstate-${randomBytes(4).toString('hex')}`
  readonly #folder = mkdtempSync(join(tmpdir(), 'softstate-internet-'))
  readonly #namespaces: string[] = []
  readonly #roundTripMs: number
  #sites = 0

  /** @param roundTripMs Between two homes, and between a home and a public host. */
  static async create({ roundTripMs = 0 } = {}): Promise<Internet> {
    const internet = new Internet(roundTripMs)
    try {
      internet.#add('core')
      internet.#add('exchange')
      await internet.#link('core', 'exchange', '11.0.0', { isLong: true })
      internet.#ip('core', 'route add 11.0.0.0/8 via 11.0.0.2')
    } catch (error) {
      internet.destroy()
      throw error
    }
    return internet
  }

  private constructor(roundTripMs: number) {
    this.#roundTripMs = roundTripMs
    process.once('exit', this.destroy)
    for (const signal of SIGNALS) process.once(signal, this.#onSignal)
  }

  async addPublicHost(): Promise<Host> {
    const site = ++this.#sites
    const name = this.#add(`public${site}`)
    await this.#link('exchange', name, `11.${site}.0`)
    return this.#host(name, `11.${site}.0.2`)
  }

  /** A machine behind a router that drops whatever was not asked for. */
  async addHome({ randomisesPorts = false, shiftsPorts = false } = {}): Promise<Home> {
    const site = ++this.#sites
    const router = this.#add(`router${site}`)
    await this.#link('core', router, `12.${site}.0`, { isLong: true })
    this.#ip(router, 'link add lan up type bridge', 'address add 192.168.1.1/24 dev lan')
    this.#nft(
      router,
      `table ip router {
        chain out { type nat hook postrouting priority 100;
          oifname "uplink" meta l4proto tcp ${shiftsPorts ? 'masquerade to :2000-9999' : 'continue'}
          oifname "uplink" masquerade ${randomisesPorts ? 'fully-random' : ''}; }
        chain forwarded { type nat hook prerouting priority -100; }
        chain in { type filter hook input priority 0; iifname "uplink" drop; }
      }`,
    )
    let machines = 1
    const addNeighbour = (): Host => {
      const name = this.#add(`home${site}-${++machines}`)
      const port = `lan${machines}`
      const peer = `peer name uplink netns ${this.#full(name)}`
      this.#ip(router, `link add ${port} master lan up type veth ${peer}`)
      this.#configureUplink(name, '192.168.1', machines)
      return this.#host(name, `192.168.1.${machines}`)
    }
    const home: Home = {
      ...addNeighbour(),
      outsideIp: `12.${site}.0.2`,
      addNeighbour,
      renumber: () => {
        this.#ip(router, 'address flush dev uplink')
        this.#configureUplink(router, `12.${site}.0`, 3)
        home.outsideIp = `12.${site}.0.3`
      },
      forwardPort: (port) => {
        const rule = `iifname "uplink" tcp dport ${port} dnat to ${home.ip}`
        this.#nft(router, `add rule ip router forwarded ${rule}`)
      },
    }
    return home
  }

  /** Ends every process on the hosts, and deletes them. */
  readonly destroy = (): void => {
    process.off('exit', this.destroy)
    for (const signal of SIGNALS) process.off(signal, this.#onSignal)
    for (const namespace of this.#namespaces.splice(0)) {
      for (const pid of run('ip', 'netns', 'pids', namespace).match(/\d+/g) ?? []) {
        try {
          process.kill(Number(pid), 'SIGKILL')
        } catch {
          // It has just ended.
        }
      }
      run('ip', 'netns', 'delete', namespace)
    }
    rmSync(this.#folder, { recursive: true, force: true })
  }

  /** A namespace outlives its maker, and a signal skips the `exit` event. */
  readonly #onSignal = (signal: NodeJS.Signals): void => {
    this.destroy()
    process.kill(process.pid, signal)
  }

  #add(name: string): string {
    run('ip', 'netns', 'add', this.#full(name))
    this.#namespaces.push(this.#full(name))
    this.#ip(name, 'link set lo up')
    run(...this.#within(name), 'sh', '-c', 'echo 1 >/proc/sys/net/ipv4/ip_forward')
    return name
  }

  /** The upper end is `<subnet>.1`. The lower one is `<subnet>.2`, and routes everything up. */
  async #link(upper: string, lower: string, subnet: string, { isLong = false } = {}) {
    const down = `to-${lower}`
    if (isLong && this.#roundTripMs > 0) await this.#slowCable(upper, down)
    else this.#ip(upper, `link add ${down} type veth peer name far-end`)
    this.#ip(
      upper,
      `address add ${subnet}.1/24 dev ${down}`,
      `link set ${down} up`,
      `link set far-end down`,
      `link set far-end netns ${this.#full(lower)} name uplink`,
    )
    this.#configureUplink(lower, subnet, 2)
  }

  /** The delay is made by a process, since not every kernel has netem. A path has two of these. */
  async #slowCable(name: string, end: string): Promise<void> {
    // wirefilter can open only one of its ends as a tap, so the other goes through a hub.
    const hub = join(this.#folder, end)
    const delayMs = `${this.#roundTripMs / 4}`
    await this.#plugIn(name, end, ['vde_switch', '--hub', '--tap', end, '--sock', hub], hub)
    await this.#plugIn(
      name,
      'far-end',
      ['wirefilter', '-v', `${hub}:tap://far-end`, '-d', delayMs],
      hub,
    )
  }

  async #plugIn(name: string, tap: string, program: string[], hub: string): Promise<void> {
    this.#ip(name, `tuntap add ${tap} mode tap`, `link set ${tap} up`)
    const [command, ...args] = this.#within(name)
    const child = spawn(command, [...args, ...program], { stdio: ['pipe', 'ignore', 'ignore'] })
    const isPlugged = () => this.#ip(name, `link show ${tap}`).includes('LOWER_UP')
    while (!isPlugged() || !existsSync(join(hub, 'ctl'))) {
      if (child.exitCode !== null) throw new Error(`${program[0]} ended. Is it installed?`)
      await sleep(20)
    }
  }

  #configureUplink(name: string, subnet: string, number: number): void {
    this.#ip(
      name,
      `address add ${subnet}.${number}/24 dev uplink`,
      'link set uplink up',
      `route replace default via ${subnet}.1`,
    )
  }

  #host(name: string, ip: string): Host {
    const unplug = () => this.#nft(name, DROP_ALL)
    const packetsSent = () =>
      Number(this.#nft(name, 'list table ip tally').match(/packets (\d+)/)?.[1])
    this.#nft(name, COUNT_SENT)
    return { ip, within: this.#within(name), unplug, packetsSent }
  }

  #within(name: string): [string, ...string[]] {
    return ['ip', 'netns', 'exec', this.#full(name), 'setpriv', '--pdeathsig', 'KILL']
  }

  #full(name: string): string {
    return `${this.#prefix}-${name}`
  }

  #ip(name: string, ...commands: string[]): string {
    const options = { input: commands.join('\n'), encoding: 'utf8' } as const
    return execFileSync('ip', ['-netns', this.#full(name), '-batch', '-'], options)
  }

  #nft(name: string, rules: string): string {
    const [command, ...args] = this.#within(name)
    return execFileSync(command, [...args, 'nft', '-f', '-'], { input: rules, encoding: 'utf8' })
  }
}

const COUNT_SENT = `table ip tally {
  chain out { type filter hook output priority 0; oifname "uplink" counter; }
}`

const DROP_ALL = `table ip cable {
  chain in { type filter hook input priority 0; iifname "uplink" drop; }
  chain out { type filter hook output priority 0; oifname "uplink" drop; }
}`

function run(...[command, ...args]: [string, ...string[]]): string {
  return execFileSync(command, args, { encoding: 'utf8' })
}
