import type { MirrorEvent, MirrorOptions } from '../../apps/index.js'
import { mirrorFolder } from '../../apps/mirror/mirror-folder.js'
import { describeHeldBack, describeMissing, describeProgress } from '../../files/sync/progress.js'
import { counted, size } from '../../runtime/words.js'
import { mirrorSource } from '../../status/kinds/mirror.js'
import type { HolderFlags } from '../flags.js'
import { printLine, printNote, printWarning } from '../output.js'
import { HolderPrinter, holderSettings } from './printer.js'

/** These get a warning, and with `--json` an object too. */
const WARNINGS_IN_JSON = ['set-aside', 'empty-refused', 'stalled', 'held-back', 'update-failed']

export interface MirrorFlags extends HolderFlags, Pick<MirrorOptions, 'modes'> {
  allowEmpty?: true
}

export async function runMirror(
  target: string,
  dir: string,
  flags: MirrorFlags,
  signal: AbortSignal,
): Promise<void> {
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
    else if (event.type === 'stalled') {
      printWarning(`no holder sends ${describeMissing(event.missing, event.root)}; asking goes on`)
    } else if (event.type === 'held-back') {
      const paths = JSON.stringify(event.missing.entries.map(({ path }) => path))
      if (paths !== heldBack) printWarning(describeHeldBack(event.missing, event.root))
      heldBack = paths
    } else printer.print(event)
    if (WARNINGS_IN_JSON.includes(event.type)) printer.report(event, [])
  }

  const settings = { ...holderSettings(flags), allowEmpty: flags.allowEmpty, modes: flags.modes }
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
