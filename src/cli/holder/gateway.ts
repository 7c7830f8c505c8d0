import { startGateway } from '../../apps/gateway/start-gateway.js'
import type { GatewayEvent } from '../../apps/index.js'
import { gatewaySource } from '../../status/kinds/gateway.js'
import type { HolderFlags } from '../flags.js'
import { printLine, printNote } from '../output.js'
import { HolderPrinter, holderSettings } from './printer.js'

export interface GatewayFlags extends HolderFlags {
  http?: string
  allowHost?: string[]
  cacheSize: number
  timeout: number
}

export async function runGateway(
  target: string,
  flags: GatewayFlags,
  signal: AbortSignal,
): Promise<void> {
  const printer: HolderPrinter = new HolderPrinter(flags, () => gateway.status(), printNote)

  function onEvent(event: GatewayEvent): void {
    if (event.type === 'ready') {
      const { source, addresses } = gateway.status()
      const lines = [
        `Serving ${source} at ${event.url}`,
        ...addresses.map((address) => `Address: ${address}`),
        `Status page: ${printer.statusUrl}`,
      ]
      printer.ready(event, lines, printLine)
    } else if (event.type === 'serving') printer.report(event, [`Version ${event.root}`], printLine)
    else printer.print(event)
  }

  const { http, allowHost: allowHosts, cacheSize: cacheBytes, timeout: timeoutMs } = flags
  const settings = { ...holderSettings(flags), http, allowHosts, cacheBytes, timeoutMs }
  const gateway = await startGateway(target, { ...settings, start: false, signal, onEvent })
  await printer.run(gateway, gatewaySource(gateway), () => {})
}
