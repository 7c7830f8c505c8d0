import type { MirrorEvent, MirrorOnceOptions, MirrorOptions } from '../../apps/index.js'
import { mirrorFolder } from '../../apps/mirror/mirror-folder.js'
import { mirrorOnce, previewMirror } from '../../apps/mirror/mirror-once.js'
import { describeHeldBack, describeMissing, describeProgress } from '../../files/sync/progress.js'
import { describeError } from '../../runtime/errors.js'
import { withoutSecrets } from '../../runtime/secret.js'
import { count, counted, duration, size } from '../../runtime/words.js'
import { mirrorSource } from '../../status/kinds/mirror.js'
import { showFetching } from '../fetching.js'
import type { Flags } from '../flags.js'
import { printJson, printLine, printNote, printWarning } from '../output.js'
import { runCommand } from '../run-command.js'
import { warnOf } from '../warnings.js'
import { HolderPrinter } from './printer.js'

/** These get a warning or a note, and with `--json` an object too. */
const WARNINGS_IN_JSON = [
  'set-aside',
  'empty-refused',
  'stalled',
  'held-back',
  'update-failed',
  'ignored',
  'run-skipped',
  'run-waiting',
]

export interface MirrorFlags extends Flags<Omit<MirrorOptions, 'ignore'>> {
  /** False for `--no-ignore`. */
  ignore?: string[] | false
  once?: true
  dryRun?: true
  timeoutMs: number
}

/** @param command Empty if none was given. */
export function runMirror(target: string, dir: string, command: string[], flags: MirrorFlags) {
  const { json, statusPort, once, dryRun, timeoutMs, ...rest } = flags
  const onVersion: MirrorOptions['onVersion'] =
    command.length === 0 ? undefined : ({ root }, run) => runCommand([...command, root], run.signal)
  const ignore = rest.ignore === false ? [] : rest.ignore
  const options = { ...rest, ignore, onVersion, onVersionId: JSON.stringify(command) }
  if (dryRun) return preview(target, dir, { ...options, timeoutMs }, json)
  if (once) return updateOnce(target, dir, { ...options, timeoutMs }, json)
  return keepInStep(target, dir, options, flags)
}

async function updateOnce(target: string, dir: string, options: MirrorOnceOptions, json?: true) {
  const result = await showFetching(
    json && [
      'fetching',
      'mirrored',
      'held-back',
      'set-aside',
      'ignored',
      'ran',
      'run-skipped',
      'run-waiting',
    ],
    (onEvent) => mirrorOnce(target, dir, { ...options, onEvent }),
  )
  if (json) printJson({ event: 'done', ...result })
  else printLine(`Mirrored ${result.root}: ${counted(result.files, 'file')}, ${size(result.bytes)}`)
}

async function preview(target: string, dir: string, options: MirrorOnceOptions, json?: true) {
  const { root, changes } = await previewMirror(target, dir, { ...options, onEvent: warnOf })
  for (const change of changes) {
    const modes = change.oldMode ? `  (${change.oldMode} -> ${change.newMode})` : ''
    if (json) printJson({ event: 'change', ...change })
    else printLine(`${change.action.padEnd(9)}  ${change.path}${modes}`)
  }
  const setAside = changes.filter(({ action }) => action === 'set-aside').length
  printNote(
    `${root} would make ${counted(changes.length, 'change')}, and set aside ${count(setAside)}. Nothing was changed.`,
  )
}

async function keepInStep(target: string, dir: string, options: MirrorOptions, flags: Flags) {
  const printer: HolderPrinter = new HolderPrinter(flags, () => mirror.status(), printNote)
  /** A busy file is held back from each version, and is warned of once. */
  let heldBack = ''

  function onEvent(event: MirrorEvent): void {
    if (event.type === 'ready') {
      const { source, folder } = mirror.status()
      printer.readyAt(event, `Mirroring ${source} into ${folder.path}`)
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

  const mirror = await mirrorFolder(target, dir, { ...options, start: false, onEvent })
  await printer.run(mirror, mirrorSource(mirror), `Checking ${mirror.status().folder.path}`, () => {
    const { progress } = mirror.status().update
    return flags.json ? undefined : progress && describeProgress(progress)
  })
}
