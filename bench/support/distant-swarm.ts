import { once } from 'node:events'
import { type AddressInfo, connect, createServer, type Socket } from 'node:net'
import { type Kubo, startKubo } from '../../interop/support/kubo.js'

export interface DistantServer {
  peerId: string
  /** The one that it announces: through the delay. */
  address: string
  /** Its own port, which only the judge uses. */
  directAddress: string
  isSilent: boolean
}

interface Proxy {
  port: number
  targetPort: number
  /** New connections are taken, and get no byte. Those that are open go on. */
  isSilent: boolean
  close(): void
}

/**
 * Kubo servers on loopback, each behind a proxy that delays every byte. The silent ones keep their
 * connections to the others, who therefore go on naming them, as with a server behind a firewall.
 */
export async function startDistantSwarm(options: {
  count: number
  silent: number
  roundTripMs: number
}): Promise<{ servers: DistantServer[]; stop(): Promise<void> }> {
  const proxies = await Promise.all(
    Array.from({ length: options.count }, () => startProxy(options.roundTripMs)),
  )
  const started = await Promise.allSettled(proxies.map(startBehind))
  const nodes = started.flatMap((result) => (result.status === 'fulfilled' ? [result.value] : []))
  const stop = async (): Promise<void> => {
    for (const proxy of proxies) proxy.close()
    await Promise.all(nodes.map((node) => node.stop()))
  }
  try {
    for (const result of started) if (result.status === 'rejected') throw result.reason
    for (const [index, node] of nodes.entries()) {
      const others = nodes.slice(0, index)
      await Promise.all(others.map(({ address }) => call(node, `swarm/connect?arg=${address}`)))
    }
  } catch (error) {
    await stop()
    throw error
  }
  for (const proxy of proxies.slice(options.count - options.silent)) proxy.isSilent = true
  const servers = nodes.map(({ peerId, address }, index) => {
    const { targetPort, isSilent } = proxies[index]
    const directAddress = `/ip4/127.0.0.1/tcp/${targetPort}/p2p/${peerId}`
    return { peerId, address, directAddress, isSilent }
  })
  return { servers, stop }
}

async function startBehind(proxy: Proxy): Promise<Kubo> {
  const config = { 'Addresses.Announce': [`/ip4/127.0.0.1/tcp/${proxy.port}`] }
  const [node] = (await startKubo(1, { config })).nodes
  const listening = await call(node, 'swarm/addrs/listen')
  proxy.targetPort = Number(listening.match(/\/tcp\/(\d+)/)?.[1])
  return node
}

async function call({ apiUrl }: Kubo, command: string): Promise<string> {
  const response = await fetch(`${apiUrl}/${command}`, { method: 'POST' })
  const text = await response.text()
  if (!response.ok) throw new Error(`${command}: ${text}`)
  return text
}

async function startProxy(roundTripMs: number): Promise<Proxy> {
  const sockets = new Set<Socket>()
  const track = (socket: Socket): Socket => {
    sockets.add(socket)
    return socket.on('error', () => {}).on('close', () => sockets.delete(socket))
  }
  const forward = (from: Socket, to: Socket): void => {
    from.on('data', (chunk) => setTimeout(() => to.write(chunk), roundTripMs / 2))
    from.on('close', () => setTimeout(() => to.end(), roundTripMs / 2))
  }
  const server = createServer({ noDelay: true }, (near) => {
    track(near)
    if (proxy.isSilent) return void near.resume()
    // TCP's own handshake takes a round trip too.
    setTimeout(() => {
      if (near.destroyed) return
      const far = track(connect({ host: '127.0.0.1', port: proxy.targetPort, noDelay: true }))
      forward(near, far)
      forward(far, near)
    }, roundTripMs)
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const proxy: Proxy = {
    port: (server.address() as AddressInfo).port,
    targetPort: 0,
    isSilent: false,
    close() {
      server.close()
      for (const socket of sockets) socket.destroy()
    },
  }
  return proxy
}
