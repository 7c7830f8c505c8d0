const REFRESH_MS = 2000
const ANSWER_TIMEOUT_MS = 10_000
const COPIED_MS = 1500

const byId = (id) => document.getElementById(id)

/** Strings among the children become text nodes. Nothing on this page is parsed as markup. */
function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className })
  node.append(...children)
  return node
}

/** Leaves equal text alone, so that a screen reader does not repeat it. */
function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text
}

/** Changes what is there in place, so that the focus, a selection or a scroll outlasts a refresh. */
function setChildren(parent, children) {
  while (parent.childNodes.length > children.length) parent.lastChild.remove()
  for (const [index, child] of children.entries()) {
    const old = parent.childNodes[index]
    if (old === undefined) parent.append(child)
    else if (old.nodeName !== child.nodeName) old.replaceWith(child)
    else if (!old.isEqualNode(child)) makeLike(old, child)
  }
}

function makeLike(old, node) {
  if (old instanceof Text) return old.replaceData(0, old.length, node.data)
  for (const name of old.getAttributeNames())
    if (!node.hasAttribute(name)) old.removeAttribute(name)
  for (const { name, value } of node.attributes) {
    // The page's policy forbids setting the style as an attribute.
    if (name === 'style') old.style.cssText = value
    else old.setAttribute(name, value)
  }
  // A button says for itself when it has copied.
  if (old.nodeName !== 'BUTTON') setChildren(old, [...node.childNodes])
}

function drawVerdict({ level, headline, detail, next = '' }) {
  document.body.dataset.level = level
  document.title = `${headline} · softstate`
  setText('headline', headline)
  setText('detail', detail)
  setText('next', next)
}

function drawName([label, value]) {
  const text = element('span', '', value)
  const button = element('button', '', 'Copy')
  Object.assign(button, { type: 'button', ariaLabel: `Copy the ${label.toLowerCase()}` })
  button.addEventListener('click', () => copy(text, button))
  return element('div', '', element('dt', '', label), element('dd', '', text, button))
}

async function copy(text, button) {
  // If the browser refuses, the text is at least ready for Ctrl-C.
  getSelection().selectAllChildren(text)
  await navigator.clipboard.writeText(text.textContent)
  button.textContent = 'Copied'
  setTimeout(() => button.replaceChildren('Copy'), COPIED_MS)
}

/** No element, or one. */
function drawMeter(fraction, ariaLabel) {
  if (fraction === undefined) return []
  const meter = element('span', 'meter')
  meter.style.setProperty('--filled', `${fraction * 100}%`)
  return [
    Object.assign(meter, { role: 'meter', ariaLabel, ariaValueNow: Math.floor(fraction * 100) }),
  ]
}

function drawFigure({ label, value, note, fraction }) {
  const reading = element('dd', 'value', value, ...drawMeter(fraction, label))
  return element('div', 'figure', element('dt', '', label), reading, element('dd', 'note', note))
}

const sum = (values) => values.reduce((total, value) => total + value, 0)
const count = (value) => value.toLocaleString('en-US')
const tone = ({ isFailure }) => (isFailure ? 'failed' : 'succeeded')

function drawBar(series, index, peak) {
  const parts = series.map((each) => {
    const part = element('span', tone(each))
    // A lone failure stays visible beside a million successes.
    if (each.values[index] > 0)
      part.style.height = `max(2px, ${(each.values[index] / peak) * 100}%)`
    return part
  })
  const title = series.map(({ label, values }) => `${count(values[index])} ${label}`).join(', ')
  return Object.assign(element('div', '', ...parts), { title })
}

function drawPlot({ title, from, to, slice, series }) {
  const heights = series[0].values.map((_, index) => sum(series.map(({ values }) => values[index])))
  const peak = Math.max(...heights)
  const scale = `peak ${count(peak)} in ${slice}`
  const bars = element('div', 'bars', ...heights.map((_, index) => drawBar(series, index, peak)))
  Object.assign(bars, { role: 'img', ariaLabel: `${title}, ${from} to ${to}, ${scale}` })
  const keys = series.map((each) =>
    element('span', `key ${tone(each)}`, `${count(sum(each.values))} ${each.label}`),
  )
  return element(
    'section',
    'card',
    element('div', 'spread', element('h2', '', title), element('p', 'note', ...keys)),
    bars,
    element('p', 'spread note', ...[from, scale, to].map((text) => element('span', '', text))),
  )
}

function drawTable({ title, columns, rows, note = '' }) {
  const drawCell = ({ value, fraction }, at) =>
    element('td', '', value, ...drawMeter(fraction, columns[at]))
  const head = element('tr', '', ...columns.map((name) => element('th', '', name)))
  const body = rows.map((cells) => element('tr', '', ...cells.map(drawCell)))
  const table = element('table', '', element('thead', '', head), element('tbody', '', ...body))
  return element(
    'section',
    'card',
    element('h2', '', title),
    element('div', 'scrolling', table),
    element('p', 'note', note),
  )
}

function drawDetail([label, value]) {
  return element('div', '', element('dt', '', label), element('dd', '', value))
}

async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(ANSWER_TIMEOUT_MS) })
  return response.json()
}

async function refresh() {
  const view = await get('view.json').catch(() => ({ error: 'The process may have stopped.' }))
  setTimeout(refresh, REFRESH_MS)
  document.querySelector('main').classList.toggle('stale', 'error' in view)
  if ('error' in view) {
    const next = 'Look at its terminal or log, and start it again if it has ended.'
    drawVerdict({
      level: 'bad',
      headline: 'No answer',
      detail: `${view.error} Trying again.`,
      next,
    })
    return
  }
  setText('command', view.command)
  setText('subject', view.subject)
  drawVerdict(view.verdict)
  setChildren(byId('names'), view.names.map(drawName))
  setChildren(byId('figures'), view.figures.map(drawFigure))
  setChildren(byId('plots'), view.plots.map(drawPlot))
  setChildren(byId('tables'), view.tables.map(drawTable))
  setChildren(byId('details'), view.details.map(drawDetail))
  byId('look-up').hidden = !view.canLookUp
  if (lookedUp !== undefined) await lookUp(lookedUp)
}

let lookedUp

function drawAnswer({ file = '', summary, error, cid = '' }) {
  setText('cid-file', file)
  setText('cid-summary', summary ?? error)
  setText('cid-found', cid === lookedUp ? '' : cid)
}

async function lookUp(text) {
  const answer = await get(`cid/${encodeURIComponent(text)}`).catch(() => ({ error: 'No answer.' }))
  if (text === lookedUp) drawAnswer(answer)
}

byId('look-up').addEventListener('submit', (event) => {
  event.preventDefault()
  lookedUp = byId('cid').value.trim()
  // The last answer would read as this one's.
  drawAnswer({ summary: 'Looking it up…' })
  lookUp(lookedUp)
})

refresh()
