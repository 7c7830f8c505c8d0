import { readFile } from 'node:fs/promises'
import type { Socket } from 'node:net'
import { endianness } from 'node:os'

/** 127.0.0.1, and the same for a socket of IPv6, in words of 32 bits. */
const TABLES = [
  { path: '/proc/self/net/tcp', loopback: [0x7f000001] },
  { path: '/proc/self/net/tcp6', loopback: [0, 0, 0xffff, 0x7f000001] },
]

const verdicts = new WeakMap<Socket, boolean>()

/**
 * Whether this process's user, or root, holds the other end of a connection to 127.0.0.1. Only Linux
 * lists who holds each socket, so elsewhere it is false of all.
 */
export async function isFromOwnUser(socket: Socket): Promise<boolean> {
  if (!verdicts.has(socket)) {
    // A table is read in pieces, and a row can slip between two while other sockets close.
    const user = (await userAtOtherEnd(socket)) ?? (await userAtOtherEnd(socket))
    verdicts.set(socket, user !== undefined && (user === 0 || user === process.geteuid?.()))
  }
  return verdicts.get(socket) === true
}

async function userAtOtherEnd(socket: Socket): Promise<number | undefined> {
  const { remoteAddress, remotePort = 0, localPort = 0 } = socket
  if (remoteAddress !== '127.0.0.1') return undefined
  for (const { path, loopback } of TABLES) {
    const address = loopback.map(inMemoryOrder).join('')
    const ends = [remotePort, localPort].map((port) => `${address}:${hex(port, 4)}`).join(' ')
    // Without IPv6 there is no second table.
    for (const row of (await readFile(path, 'latin1').catch(() => '')).split('\n')) {
      if (!row.includes(ends)) continue
      const [user, , inode] = row.trim().split(/ +/).slice(7)
      // One that is closed has no inode, and is listed as root's.
      if (inode !== '0') return Number(user)
    }
  }
  return undefined
}

function inMemoryOrder(word: number): string {
  const bytes = Buffer.from(hex(word, 8), 'hex')
  return (endianness() === 'LE' ? bytes.reverse() : bytes).toString('hex').toUpperCase()
}

const hex = (value: number, digits: number): string =>
  value.toString(16).toUpperCase().padStart(digits, '0')
