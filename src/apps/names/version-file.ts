import { readRecordFile, writeRecordFile } from '../../runtime/record-file.js'
import { VersionedJson } from '../../runtime/versioned-json.js'
import { type Announcement, toAnnouncement } from '../feed/announcement.js'

const FORMAT = new VersionedJson({
  version: 1,
  versionField: 'format',
  // A name that Kubo publishes starts at 0.
  parse: (fields) => toAnnouncement(fields, 0),
})

/** @throws If the file is damaged or newer. Starting afresh could let a version go back. */
export function loadAnnouncement(path: string): Promise<Announcement | undefined> {
  return readRecordFile(path, FORMAT)
}

export function saveAnnouncement(path: string, announcement: Announcement): Promise<void> {
  return writeRecordFile(path, FORMAT, announcement)
}
