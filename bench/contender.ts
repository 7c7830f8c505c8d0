// The process in which one contender runs once.
import '../src/cli/polyfill.js'
import { rows } from './rows/index.js'

const [rowName, contender, json] = process.argv.slice(2)
const row = rows.find(({ name }) => name === rowName)
if (row === undefined) throw new Error(`No row is named ${rowName}`)
const measurement = await row.contenders[contender](JSON.parse(json).context)
if (process.send) process.send(measurement, () => process.exit())
else console.log(measurement)
