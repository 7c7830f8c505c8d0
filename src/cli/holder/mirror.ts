import type { MirrorEvent, MirrorOptions } from '../../apps/index.js'
import { mirrorFolder } from '../../apps/mirror/mirror-folder.js'
import type { MirrorSettings } from '../../apps/mirror/types.js'
import { describeHeldBack, describeMissing, describeProgress } from '../../files/sync/progress.js'
import { describeError } from '../../runtime/errors.js'
import { withoutSecrets } from '../../runtime/secret.js'
import { counted, duration, size } from '../../runtime/words.js'
import { mirrorSource } from '../../status/kinds/mirror.js'
import type { HolderFlags } from '../flags.js'
import { printLine, printNote, printWarning } from '../output.js'
import { runCommand } from '../run-command.js'
import { HolderPrinter, holderSettings } from './printer.js'

/** These get a warning, and with `--json` an object too. */
const WARNINGS_IN_JSON = ['set-aside', 'empty-refused', 'stalled', 'held-back', 'update-failed']

export interface MirrorFlags extends HolderFlags, Pick<MirrorOptions, 'modes'> {
  allowEmpty?: true
  adopt?: true
  /** False for `--no-ignore`. */
  ignore?: string[] | false
  once?: true
  dryRun?: true
  timeout: number
  staleAfter: number
}

export interface MirrorCall {
  target: string
  dir: string
  /** Empty if none was given. */
  command: string[]
  flags: MirrorFlags
  signal: AbortSignal
}

export function mirrorSettings({ command, flags }: MirrorCall): MirrorSettings {
  const { allowEmpty, modes, adopt } = flags
  const ignore = flags.ignore === false ? [] : flags.ignore
  const onVersion: MirrorSettings['onVersion'] =
    command.length === 0 ? undefined : ({ root }, run) => runCommand([...command, root], run.signal)
  return { ...holderSettings(flags), allowEmpty, modes, adopt, ignore, onVersion }
}

export async function runMirror(call: MirrorCall): Promise<void> {
  const { target, dir, flags, signal } = call
  const printer: HolderPrinter = new HolderPrinter(flags, () => mirror.status(), printNote)
  /** A busy file is held back from each version, and is warned of once. */
  let heldBack = ''

  function onEvent(event: MirrorEvent): void {
    printer.progress.clear()
    if (event.type === 'ready') {
      const { source, folder, addresses } = mirror.status()
      const lines = [
        `Mirroring ${source} into ${folder.path}`,
        ...addresses.map((address) => `Address: ${address}`),
        `Status page: ${printer.statusUrl}`,
      ]
      printer.ready(event, lines, printLine)
    } else if (event.type === 'mirrored') {
      heldBack = ''
      const { files, bytes } = mirror.status().folder
      const amount = `${counted(files, 'file')}, ${size(bytes)}`
      printer.report(event, [`Mirrored ${event.root}: ${amount}`], printLine)
    } else if (event.type === 'fetching') printer.report(event, [`Fetching ${event.root}`])
    else if (event.type === 'restored') printer.report(event, [`The folder is ${event.root} again`])
    else if (event.type === 'ran') printer.report(event, [`Ran the command for ${event.root}`])
    else if (event.type === 'run-failed') {
      const { error, ...fields } = event
      const failure = { ...fields, reason: withoutSecrets(describeError(error)) }
      const next = `trying again in ${duration(event.retryInMs)}`
      printWarning(`the command failed for ${event.root}: ${failure.reason}; ${next}`)
      printer.report(failure, [])
    } else if (event.type === 'stalled') {
      printWarning(`no holder sends ${describeMissing(event.missing, event.root)}; asking goes on`)
    } else if (event.type === 'held-back') {
      const paths = JSON.stringify(event.missing.entries.map(({ path }) => path))
      if (paths !== heldBack) printWarning(describeHeldBack(event.missing, event.root))
      heldBack = paths
    } else printer.print(event)
    if (WARNINGS_IN_JSON.includes(event.type)) printer.report(event, [])
  }

  const settings = { ...mirrorSettings(call), staleAfterMs: flags.staleAfter }
  const mirror = await mirrorFolder(target, dir, { ...settings, start: false, signal, onEvent })
  await printer.run(mirror, mirrorSource(mirror), () => {
    printNote(`Checking ${mirror.status().folder.path}; progress at ${printer.statusUrl}`)
    if (flags.json) return
    printer.progress.start(() => {
      const { progress } = mirror.status().update
      return progress && describeProgress(progress)
    })
  })
}
