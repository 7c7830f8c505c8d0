/** Every number takes eight bytes, so the index has a length before its positions are known. */
const number = (value: number): Buffer => Buffer.from(value.toString(16).padStart(16, '0'), 'hex')

function element(id: string, ...content: Array<Buffer | number | string>): Buffer {
  const parts = content.map((each) => (typeof each === 'number' ? number(each) : Buffer.from(each)))
  const size = number(parts.reduce((sum, part) => sum + part.length, 0)).fill(1, 0, 1)
  return Buffer.concat([Buffer.from(id, 'hex'), size, ...parts])
}

/** A video with an index, which shows each picture for a second. A lossy WebP holds a VP8 key frame. */
export function webm(pictures: Buffer[], width: number, height: number): Buffer {
  const duration = Buffer.alloc(8)
  duration.writeDoubleBE(pictures.length * 1000)
  const video = element('e0', element('b0', width), element('ba', height))
  const track = element(
    'ae',
    element('d7', 1),
    element('73c5', 1),
    element('83', 1),
    element('86', 'V_VP8'),
    video,
  )
  const head = Buffer.concat([
    element('1549a966', element('2ad7b1', 1_000_000), element('4489', duration)),
    element('1654ae6b', track),
  ])
  const clusters = pictures.map((picture, second) => {
    const at = picture.indexOf('VP8 ') + 8
    const frame = picture.subarray(at, at + picture.readUInt32LE(at - 4))
    const block = element('a3', Buffer.from('81000080', 'hex'), frame)
    return element('1f43b675', element('e7', second * 1000), block)
  })
  function index(position: number): Buffer {
    const points = clusters.map(({ length }, second) => {
      const place = element('b7', element('f7', 1), element('f1', position))
      position += length
      return element('bb', element('b3', second * 1000), place)
    })
    return element('1c53bb6b', ...points)
  }
  return Buffer.concat([
    element('1a45dfa3', element('4282', 'webm'), element('4287', 2), element('4285', 2)),
    element('18538067', head, index(head.length + index(0).length), ...clusters),
  ])
}
