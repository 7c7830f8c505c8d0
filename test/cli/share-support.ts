import { once } from 'node:events'
import { createServer, Server } from 'node:net'
import { onTestFinished, vi } from 'vitest'
import { Cli, runCli } from '../support/cli.js'
import { writeFiles } from '../support/files.js'
import { freePort } from '../support/free-port.js'
import { temporaryFolder } from '../support/temporary-folder.js'

/** A folder to share, and ways to run the bin that keep its state out of the user's home. */
export function setUp(files = { 'a.txt': 'alpha', 'sub/b.txt': 'beta' }) {
  const folder = writeFiles(temporaryFolder(), files)
  const home = temporaryFolder()
  // From Node 22 on, every command keeps compiled code in the cache folder.
  const env = { HOME: home, XDG_STATE_HOME: home, XDG_CACHE_HOME: temporaryFolder() }
  return {
    folder,
    home,
    run: (...args) => runCli(args, { env }),
    share(...flags) {
      const cli = new Cli(['share', folder, ...flags], { env })
      onTestFinished(async () => void (await cli.stop('SIGKILL')))
      return cli
    },
  }
}

/** Holds a loopback port until `release`, or the end of the test. */
export async function holdPort(wanted) {
  const server = createServer((socket) => socket.on('error', () => {}))
  server.listen(wanted ?? (await freePort()), '127.0.0.1')
  await once(server, 'listening')
  onTestFinished(() => void server.close())
  return { port: server.address().port, release: () => once(server.close(), 'close') }
}

/** In this test, a server that asks for any port gets the next of a few from `freePort`. */
export async function handOutFreePorts() {
  const ports = [await freePort(), await freePort(), await freePort()]
  const { listen } = Server.prototype
  const spy = vi.spyOn(Server.prototype, 'listen').mockImplementation(function (where, ...rest) {
    if (where === 0) return listen.call(this, ports.shift(), ...rest)
    return listen.call(this, where.port === 0 ? { ...where, port: ports.shift() } : where, ...rest)
  })
  onTestFinished(() => spy.mockRestore())
}
