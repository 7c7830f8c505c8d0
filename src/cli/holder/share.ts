import { setTimeout as sleep } from 'node:timers/promises'
import type { ShareEvent, ShareOptions, ShareStatus } from '../../apps/index.js'
import { previewShare, shareFolder } from '../../apps/share/share-folder.js'
import { cureForAbsence } from '../../apps/share/verdict.js'
import { count, counted, size } from '../../runtime/words.js'
import { shareSource } from '../../status/kinds/share.js'
import type { Flags } from '../flags.js'
import { printEvent, printLine, printNote, printWarning } from '../output.js'
import { warnOf } from '../warnings.js'
import { HolderPrinter } from './printer.js'

const SECONDS_TO_CANCEL = 5

type ShareFlags = Flags<ShareOptions> & { dryRun?: true }

export async function runShare(path: string, flags: ShareFlags): Promise<void> {
  const { json, statusPort, dryRun, signal, ...settings } = flags
  if (dryRun) return preview(path, settings, flags)
  const printer: HolderPrinter = new HolderPrinter(flags, () => share.status(), printLine)

  function onEvent(event: ShareEvent): void {
    if (event.type === 'ready')
      printer.ready(event, welcome(share.status(), event.root, flags, printer.statusUrl))
    else if (event.type === 'changed') printer.report(event, [`Changed. Root: ${event.root}`])
    else if (event.type === 'named') {
      const { servers, ...named } = event
      printer.report(named, [])
    } else if (event.type === 'fault' && event.source === 'folder') {
      const status = share.status()
      printWarning(
        `cannot read ${status.folder.path} (${status.goneBecause}); nothing is served until it is back. ${cureForAbsence(status)}`,
      )
    } else printer.print(event)
    if (event.type === 'unreadable' || event.type === 'busy') printer.report(event, [])
  }

  const sayItBecomesPublic: ShareOptions['beforeJoining'] = async ({ files, bytes }, stop) => {
    const amount = `${counted(files, 'file')} (${size(bytes)})`
    printNote(`${amount} will become public, names and contents, as will whatever is added.`)
    if (!process.stderr.isTTY) return
    printNote(`Press Ctrl-C within ${SECONDS_TO_CANCEL} seconds to cancel. --dry-run lists them.`)
    await sleep(SECONDS_TO_CANCEL * 1000, undefined, stop)
  }

  const beforeJoining = flags.public ? sayItBecomesPublic : undefined
  const options = { ...settings, start: false, signal, onEvent, beforeJoining }
  const share = await shareFolder(path, options)
  const doing = `Importing ${share.status().folder.path}`
  await printer.run(share, shareSource(share), doing, () => describeProgress(share.status()))
}

async function preview(
  path: string,
  settings: ShareOptions,
  { json, signal }: Flags,
): Promise<void> {
  let files = 0
  let bytes = 0
  for await (const entry of previewShare(path, settings)) {
    signal.throwIfAborted()
    if (entry.type !== 'file' && entry.type !== 'directory' && entry.type !== 'symlink') {
      warnOf(entry)
    } else if (json) printEvent(entry)
    else if (entry.type === 'symlink') printLine(`${entry.path} -> ${entry.target}`)
    else printLine(entry.type === 'directory' ? `${entry.path}/` : entry.path)
    if (entry.type === 'file' || entry.type === 'symlink') files++
    if (entry.type === 'file') bytes += entry.bytes
  }
  printNote(`Would share ${counted(files, 'file')}, ${size(bytes)}.`)
}

function welcome(
  status: ShareStatus,
  root: string,
  flags: ShareFlags,
  statusUrl: string,
): string[] {
  const { folder, addresses, confined, closedGroup } = status
  // Started through npm, the bin is usually not on the user's PATH.
  const softstate = process.env.npm_execpath ? 'npx softstate' : 'softstate'
  const address = addresses[0]
  return [
    `Sharing ${folder.path}: ${counted(folder.files, 'file')}, ${size(folder.bytes)}`,
    `Root: ${root}`,
    `Name: /ipns/${status.name}`,
    `Network: ${describeNetwork(status)}.${confined ? ' Nothing leaves this machine.' : ''}`,
    ...(closedGroup
      ? ['Closed: only those who have the secret in these addresses can fetch.']
      : []),
    `Status page: ${statusUrl}`,
    '',
    'Find it, fetch it, or follow its changes:',
    `  ${softstate} find ${root} ${flagsToJoin(status, flags).join(' ')}`,
    `  ${softstate} get ${address}`,
    ...(closedGroup ? [] : [`  ipfs swarm connect ${address}`, `  ipfs get ${root}`]),
    `  ${softstate} follow ${address}`,
    '',
  ]
}

/** One server of the embedded network leads to the rest. */
function flagsToJoin({ network, entryPeers }: ShareStatus, flags: ShareFlags): string[] {
  const { peers: given, public: isPublic, protocol } = flags
  const peers = network === 'embedded' ? entryPeers.slice(0, 1) : given ? entryPeers : []
  return [
    ...(isPublic ? ['--public'] : []),
    ...peers.flatMap((address) => ['--peer', address]),
    ...(protocol ? ['--protocol', protocol] : []),
  ]
}

function describeNetwork({ network, protocol, entryPeers: { length } }: ShareStatus): string {
  if (network === 'embedded') return `${counted(length, 'DHT server')} inside this process`
  if (network === 'public') return 'the public IPFS DHT'
  return `${protocol}, through ${counted(length, 'peer')}`
}

function describeProgress(status: ShareStatus): string | undefined {
  const { folder, provide, scan, announcing, republisher } = status
  // A rescan or a small edit is over before anyone could read the line.
  if (scan && (!folder.root || scan.hashedFiles > 500 || scan.hashedBytes > 50e6)) {
    return `Importing: ${counted(scan.files, 'file')} seen, ${size(scan.hashedBytes)} hashed`
  }
  if (!announcing) return undefined
  const blocks = provide === 'all' ? folder.blocks : republisher.held
  const text = `Announcing: ${count(republisher.announced)} of ${counted(blocks, 'block')}`
  if (status.refusedBy) return `${text}; the rest are refused`
  return republisher.offline ? `${text}; waiting for a DHT server` : text
}
