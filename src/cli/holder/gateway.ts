import { startGateway } from '../../apps/gateway/start-gateway.js'
import type { GatewayEvent, GatewayOptions } from '../../apps/index.js'
import { gatewaySource } from '../../status/kinds/gateway.js'
import type { Flags } from '../flags.js'
import { printLine, printNote } from '../output.js'
import { HolderPrinter } from './printer.js'

export async function runGateway(target: string, flags: Flags<GatewayOptions>): Promise<void> {
  const { json, statusPort, ...options } = flags
  const printer: HolderPrinter = new HolderPrinter(flags, () => gateway.status(), printNote)

  function onEvent(event: GatewayEvent): void {
    if (event.type === 'ready') {
      printer.readyAt(event, `Serving ${gateway.status().source} at ${event.url}`)
    } else if (event.type === 'serving') printer.report(event, [`Version ${event.root}`], printLine)
    else printer.print(event)
    if (event.type === 'path-missing' || event.type === 'behind') printer.report(event, [])
  }

  const gateway = await startGateway(target, { ...options, start: false, onEvent })
  await printer.run(gateway, gatewaySource(gateway))
}
