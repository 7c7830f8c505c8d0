import type { Socket } from 'node:net'
import type { ConnectionEncrypter, MessageStream } from '@libp2p/interface'
import type { AbstractMessageStream } from '@libp2p/utils'

/**
 * Has each TCP connection that this encrypter secures send a message in one system call. As
 * shipped it makes one for each piece: the length, the text and the tag of every 64 KiB.
 */
export function withGatheredWrites<Components, Encrypter extends ConnectionEncrypter>(
  create: (components: Components) => Encrypter,
): (components: Components) => Encrypter {
  return (components) => {
    const encrypter = create(components)
    for (const method of ['secureInbound', 'secureOutbound'] as const) {
      const secure = encrypter[method].bind(encrypter)
      encrypter[method] = (connection, options) => {
        gatherWrites(connection)
        return secure(connection, options)
      }
    }
    return encrypter
  }
}

function gatherWrites(connection: MessageStream): void {
  // A relayed connection has no socket.
  const { socket } = connection as { socket?: Socket }
  if (socket === undefined) return
  ;(connection as AbstractMessageStream).sendData = (data) => {
    let canSendMore = true
    socket.cork()
    for (const piece of data) canSendMore = socket.write(piece)
    socket.uncork()
    return { sentBytes: data.byteLength, canSendMore }
  }
}
