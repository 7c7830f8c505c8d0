import { type FigureResult, formatValue, meetsGoal } from './results.js'

const WIDTH = 900
const PLOT_LEFT = 510
const PLOT_RIGHT = 830
const TOP = 70
const LINE_HEIGHT = 24
const COLORS = { met: '#2a78b5', short: '#d9822b', text: '#1f2328', faint: '#656d76' }

/** Each ratio as a bar from 1×, on a logarithmic axis, with a tick at its goal. */
export function drawChart(allFigures: FigureResult[]): string {
  const figures = allFigures.filter(({ unit, atLeast }) => unit === '×' && atLeast !== undefined)
  const ratios = figures.flatMap(({ median, atLeast = 1 }) => [median, atLeast])
  const least = Math.min(1, ...ratios) / 1.15
  const most = Math.max(3, ...ratios)
  const x = (ratio: number) =>
    Math.round(
      PLOT_LEFT + ((PLOT_RIGHT - PLOT_LEFT) * Math.log(ratio / least)) / Math.log(most / least),
    )
  const bottom = TOP + figures.length * LINE_HEIGHT

  const axis = [0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000]
    .filter((ratio) => ratio >= least && ratio <= most)
    .flatMap((ratio) => [
      `<path d="M${x(ratio)} ${TOP - 4}V${bottom}" stroke="${ratio === 1 ? COLORS.faint : '#e1e4e8'}"/>`,
      text(x(ratio), bottom + 18, `${ratio}×`, `text-anchor="middle" fill="${COLORS.faint}"`),
    ])
  const bars = figures.flatMap((figure, at) => {
    const y = TOP + at * LINE_HEIGHT
    const [start, end, goal] = [x(1), x(figure.median), x(figure.atLeast ?? 1)]
    const color = meetsGoal(figure) ? COLORS.met : COLORS.short
    return [
      text(PLOT_LEFT - 10, y + 15, figure.label, 'text-anchor="end"'),
      `<path d="M${start} ${y + 11}H${end}" stroke="${color}" stroke-width="14"/>`,
      `<path d="M${goal} ${y + 1}v20" stroke="${COLORS.text}" stroke-width="2"/>`,
      text(
        Math.max(start, end, goal) + 8,
        y + 15,
        formatValue(figure.median, '×'),
        'font-weight="600"',
      ),
    ]
  })
  const key =
    'Median ratio, on a logarithmic scale. A tick marks the goal; an orange bar is short of it.'
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${WIDTH} ${bottom + 34}" font-family="system-ui, sans-serif" font-size="13" fill="${COLORS.text}">`,
    '<title>softstate beside its peers</title>',
    '<rect width="100%" height="100%" fill="#fff"/>',
    text(
      20,
      28,
      'softstate beside its peers: further right is better',
      'font-size="17" font-weight="600"',
    ),
    text(20, 48, key, `fill="${COLORS.faint}"`),
    ...axis,
    ...bars,
    '</svg>\n',
  ].join('\n')
}

function text(x: number, y: number, content: string, attributes: string): string {
  const escaped = content.replaceAll('`', '').replaceAll('&', '&amp;').replaceAll('<', '&lt;')
  return `<text x="${x}" y="${y}" ${attributes}>${escaped}</text>`
}
