import { execFileSync } from 'node:child_process'
import { type Browser, chromium } from 'playwright-core'

/** Headless Chromium, from CHROMIUM_BIN or PATH, that resolves no name but loopback's. */
export function launchChromium(): Promise<Browser> {
  const executablePath =
    process.env.CHROMIUM_BIN ?? execFileSync('which', ['chromium'], { encoding: 'utf8' }).trim()
  return chromium.launch({
    executablePath,
    args: [
      '--disable-gpu',
      '--disable-quic',
      '--no-first-run',
      '--disable-background-networking',
      '--disable-component-update',
      '--disable-sync',
      '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
    ],
  })
}
