import { join } from 'node:path'
import { Inbox } from '@softstate/core'
import { datastoreStore } from '../../stores/datastore/index.js'
import { openStateDatastore } from '../../stores/state-datastore.js'
import type { Announcement } from '../feed/announcement.js'
import { loadAnnouncement, saveAnnouncement } from '../feed/announcement-file.js'

/** What a follower remembers of one publisher. */
interface FollowMemory {
  inbox: Inbox
  latest: Announcement | undefined
  saveLatest(latest: Announcement): Promise<void>
  close(): Promise<void>
}

/** Both parts carry the publisher's id, so a state folder that is used for another hides nothing. */
export async function openMemory(stateDir: string, publisher: string): Promise<FollowMemory> {
  const datastore = await openStateDatastore(stateDir)
  try {
    const path = join(stateDir, `latest-${publisher}.json`)
    const latest = await loadAnnouncement(path)
    const inbox = await Inbox.open({
      retentionMs: Infinity,
      store: datastoreStore(datastore, { namespace: `follow-${publisher}` }),
    })
    return {
      inbox,
      latest,
      saveLatest: (announcement) => saveAnnouncement(path, announcement),
      close: () => inbox.close().finally(() => datastore.close()),
    }
  } catch (error) {
    await datastore.close()
    throw error
  }
}
