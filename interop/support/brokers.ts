import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync } from 'node:fs'
import { mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { freePort } from '../../test/support/free-port.js'

const HOST = '127.0.0.1'
/** The one on the path switches to the user `rabbitmq`, and drops the environment. */
const RABBITMQ = '/usr/lib/rabbitmq/bin/rabbitmq-server'

export interface Broker {
  url: string
  /** SIGKILL, and a new start on the same files and ports. */
  killAndRestart(): Promise<void>
  stop(): Promise<void>
}

interface Program {
  file: string
  args?: string[]
  env?: Record<string, string>
  /** What it prints once it listens. */
  ready: string
}

/** Only root has /usr/sbin on its path. */
const inSbin = (name: string): string =>
  existsSync(`/usr/sbin/${name}`) ? `/usr/sbin/${name}` : name

/** Starts the programs in turn, each as a process group, in a folder of their own. */
async function startBroker(
  url: string,
  programs: Program[],
  files: Record<string, string> = {},
): Promise<Broker> {
  const cwd = await mkdtemp(join(tmpdir(), 'softstate-broker-'))
  for (const [name, text] of Object.entries(files)) await writeFile(join(cwd, name), text)
  const running = new Map<number, Promise<unknown>>()
  const kill = (): void => {
    for (const pid of running.keys()) process.kill(-pid, 'SIGKILL')
  }
  process.once('exit', kill)
  const killAndWait = async (): Promise<void> => {
    kill()
    await Promise.all(running.values())
  }
  const stop = async (): Promise<void> => {
    process.off('exit', kill)
    await killAndWait()
    await rm(cwd, { recursive: true, maxRetries: 5 })
  }
  async function launch({ file, args = [], env, ready }: Program): Promise<void> {
    const inFolder = Object.entries(env ?? {}).map(([name, text]) => [
      name,
      text.replace(/^\.\//, `${cwd}/`),
    ])
    const child = spawn(file, args, {
      cwd,
      detached: true,
      env: { ...process.env, ...Object.fromEntries(inFolder) },
    })
    let log = ''
    await new Promise((resolve, reject) => {
      const { pid } = child.on('error', reject)
      if (pid === undefined) return
      running.set(
        pid,
        once(child, 'exit').then(() => running.delete(pid)),
      )
      child.on('close', () => reject(new Error(`${file} ended:\n${log}`)))
      for (const output of [child.stdout, child.stderr]) {
        output.on('data', (text) => {
          if (!log.includes(ready)) log += text
          if (log.includes(ready)) resolve(undefined)
        })
      }
    }).catch((error) => stop().then(() => Promise.reject(error)))
  }
  const start = async (): Promise<void> => {
    for (const program of programs) await launch(program)
  }
  await start()
  return { url, killAndRestart: () => killAndWait().then(start), stop }
}

export async function startNats(): Promise<Broker> {
  const port = await freePort()
  const args = ['--addr', HOST, '--port', `${port}`, '--jetstream', '--store_dir', '.']
  return startBroker(`nats://${HOST}:${port}`, [
    { file: inSbin('nats-server'), args, ready: 'Server is ready' },
  ])
}

export async function startMosquitto(): Promise<Broker> {
  const port = await freePort()
  return startBroker(
    `mqtt://${HOST}:${port}`,
    [{ file: inSbin('mosquitto'), args: ['-c', 'settings'], ready: ' running' }],
    { settings: `listener ${port} ${HOST}\nallow_anonymous true\n` },
  )
}

/** With a port mapper of its own, since Erlang would start one on every address, and leave it. A setting reads `'{heartbeat, 5}'`. */
export async function startRabbitMq(settings: string[] = []): Promise<Broker> {
  const [port, mapperPort, distributionPort] = [
    await freePort(),
    await freePort(),
    await freePort(),
  ]
  const mapper = { ERL_EPMD_ADDRESS: HOST, ERL_EPMD_PORT: `${mapperPort}` }
  const listeners = `{tcp_listeners, [{"${HOST}", ${port}}]}`
  const env = {
    ...mapper,
    HOME: './',
    RABBITMQ_NODENAME: 'softstate@localhost',
    RABBITMQ_DIST_PORT: `${distributionPort}`,
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS:
      '-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +S 1',
    RABBITMQ_CONF_ENV_FILE: './none',
    RABBITMQ_CONFIG_FILE: './rabbitmq.config',
    RABBITMQ_ENABLED_PLUGINS_FILE: './plugins',
    RABBITMQ_MNESIA_BASE: './data',
    RABBITMQ_LOG_BASE: './logs',
    RABBITMQ_LOGS: '-',
  }
  return startBroker(
    `amqp://${HOST}:${port}`,
    [
      { file: 'epmd', args: ['-d'], env: mapper, ready: 'epmd running' },
      { file: RABBITMQ, env, ready: 'Server startup complete' },
    ],
    { plugins: '[].', 'rabbitmq.config': `[{rabbit, [${[listeners, ...settings]}]}].` },
  )
}
