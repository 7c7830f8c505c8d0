import { type ChildProcess, execFile, execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { chownSync, existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { freePort } from '../../test/support/free-port.js'

const HOST = '127.0.0.1'
const DEBIAN_VERSIONS = '/usr/lib/postgresql'

export interface PostgresServer {
  /** Of the database `postgres`, as the superuser `postgres`. No role needs a password. */
  url: string
  port: number
  /** Resolves with the URL of a new, empty database. */
  createDatabase(): Promise<string>
  /** To the server and every process of its. */
  signal(signal: NodeJS.Signals): void
  /** SIGKILL for all of them, which leaves the files for `restart`. */
  kill(): Promise<void>
  restart(): Promise<void>
  stop(): Promise<void>
}

/** `POSTGRES_BIN` can name another folder than that of Debian's newest version. */
function program(name: string): string {
  if (process.env.POSTGRES_BIN) return join(process.env.POSTGRES_BIN, name)
  const newest = Math.max(...readdirSync(DEBIAN_VERSIONS).map(Number))
  return join(DEBIAN_VERSIONS, `${newest}`, 'bin', name)
}

/** Neither server runs as root, so root hands them, and their folder, to `nobody`. */
async function makeHome(): Promise<{ cwd: string; uid?: number; gid?: number }> {
  const cwd = await mkdtemp(join(tmpdir(), 'softstate-postgres-'))
  if (process.getuid?.() !== 0) return { cwd }
  const [uid, gid] = ['-u', '-g'].map((flag) => Number(execFileSync('id', [flag, 'nobody'])))
  chownSync(cwd, uid, gid)
  return { cwd, uid, gid }
}

function launch(file: string, args: string[], home: object, ready: string): Promise<ChildProcess> {
  const child = spawn(file, args, { ...home, stdio: ['ignore', 'ignore', 'pipe'] })
  const quit = (): void => void child.kill('SIGQUIT')
  process.once('exit', quit)
  let log = ''
  return new Promise((resolve, reject) => {
    child.on('error', reject).on('close', () => {
      process.off('exit', quit)
      reject(new Error(`${file} ended:\n${log}`))
    })
    child.stderr.on('data', (text) => {
      if (log.includes(ready)) return
      log += text
      if (log.includes(ready)) resolve(child)
    })
  })
}

const isRunning = (child: ChildProcess): boolean => (child.exitCode ?? child.signalCode) === null

/** Each of the server's processes leads a group of its own, so they are found by their parent. */
function signalFamily({ pid }: ChildProcess, signal: NodeJS.Signals): void {
  if (pid === undefined) return
  // Stopped, it starts no process that the list would miss.
  process.kill(pid, 'SIGSTOP')
  const children = readdirSync('/proc').filter((entry) => parentOf(entry) === pid)
  for (const each of [...children.map(Number), pid]) process.kill(each, signal)
}

function parentOf(entry: string): number | undefined {
  try {
    return Number(readFileSync(`/proc/${entry}/status`, 'utf8').match(/^PPid:\s*(\d+)/m)?.[1])
  } catch {
    return undefined
  }
}

/** A real cluster of its own, on a free loopback port. A setting reads `'shared_buffers=1GB'`. */
export async function startPostgres(...settings: string[]): Promise<PostgresServer> {
  const home = await makeHome()
  const run = (name: string, ...args: string[]) => promisify(execFile)(program(name), args, home)
  await run('initdb', ...'-D data -U postgres -A trust -E UTF8 --no-locale --no-sync'.split(' '))
  const port = await freePort()
  const all = [
    `listen_addresses=${HOST}`,
    `port=${port}`,
    'unix_socket_directories=',
    // In the folder, so that a killed server leaves nothing in /dev/shm.
    'dynamic_shared_memory_type=mmap',
    ...settings,
  ]
  const args = ['-D', 'data', ...all.flatMap((setting) => ['-c', setting])]
  const start = () => launch(program('postgres'), args, home, 'ready to accept connections')
  let child = await start()
  let databases = 0
  const urlOf = (database: string): string => `postgres://postgres@${HOST}:${port}/${database}`
  return {
    url: urlOf('postgres'),
    port,
    async createDatabase() {
      const name = `test${++databases}`
      await run('createdb', '-h', HOST, '-p', `${port}`, '-U', 'postgres', name)
      return urlOf(name)
    },
    signal: (signal) => signalFamily(child, signal),
    async kill() {
      if (!isRunning(child)) return
      signalFamily(child, 'SIGKILL')
      await once(child, 'close')
    },
    async restart() {
      // The killed processes hold their shared memory a moment longer than their pipes.
      for (let tries = 1; !isRunning(child); tries++) {
        try {
          child = await start()
        } catch (error) {
          if (tries === 20) throw error
          await sleep(100)
        }
      }
    },
    async stop() {
      if (child.kill('SIGQUIT')) await once(child, 'close')
      await rm(home.cwd, { recursive: true })
    },
  }
}

export interface PgBouncer {
  /** The URL of the same database through PgBouncer. */
  through(url: string): string
  stop(): Promise<void>
}

/** In transaction mode, with few server connections, used in turn, so that sessions are mixed. */
export async function startPgBouncer(server: PostgresServer): Promise<PgBouncer> {
  const home = await makeHome()
  const port = await freePort()
  const settings = `[databases]
* = host=${HOST} port=${server.port} user=postgres
[pgbouncer]
listen_addr = ${HOST}
listen_port = ${port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
`
  writeFileSync(join(home.cwd, 'pgbouncer.ini'), settings)
  // Only root has /usr/sbin on its path.
  const file = existsSync('/usr/sbin/pgbouncer') ? '/usr/sbin/pgbouncer' : 'pgbouncer'
  const child = await launch(file, ['pgbouncer.ini'], home, 'process up')
  return {
    through: (url) => url.replace(`:${server.port}/`, `:${port}/`),
    async stop() {
      if (child.kill('SIGKILL')) await once(child, 'close')
      await rm(home.cwd, { recursive: true })
    },
  }
}
