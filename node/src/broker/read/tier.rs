//! Reads of the records that only the object store has.

use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::{GroupId, Seek};
use stamplog_vsr::Entry;

use super::weight;
use crate::broker::Broker;
use crate::memory::Lease;
use crate::shard::Command;
use crate::tier::names::partition_folder;

impl Broker {
    /// Whether the records at which `from` begins are only in the object store.
    pub(super) fn is_remote(&self, group: GroupId, from: Seek) -> bool {
        let (Seek::Offset(offset) | Seek::Time(_, offset)) = from else { return false };
        let progress = self.shards.progress(group).map(|watch| *watch.borrow());
        progress.is_some_and(|it| offset.max(it.start) < it.local)
    }

    /// `None` if the log is to be read, from what `from` is then.
    pub(super) async fn read_tier(
        &self,
        group: GroupId,
        from: &mut Seek,
        wanted: Option<(usize, &Lease)>,
    ) -> Result<Option<Vec<Entry>>, Error> {
        let (offset, since) = match *from {
            _ if !self.is_remote(group, *from) => return Ok(None),
            Seek::Offset(offset) => (offset, None),
            Seek::Time(time_ms, offset) => (offset, Some(time_ms)),
            Seek::Op(_) => return Ok(None),
        };
        let history =
            self.shards.ask(group, Command::History).await.ok_or_else(|| self.absent(group))?;
        let check_start = || match since {
            None => self.check_start(group, offset, self.led(group)?.0.start),
            Some(_) => Ok(()),
        };
        check_start()?;
        let (folder, uploads) =
            (partition_folder(self.cluster_id(), group), history.uploads_from(offset));
        let local = self.led(group)?.0.local;
        let uploads = &uploads[..uploads.partition_point(|upload| upload.start_offset < local.0)];
        let found = self.context.tier.find(group, &folder, uploads, offset, since).await;
        // Retention may have deleted the object under the read.
        check_start()?;
        let (block, first) = match (found?, since) {
            (Some(found), _) => found,
            (None, Some(time_ms)) if history.uploaded >= local => {
                *from = Seek::Time(time_ms, local);
                return Ok(None);
            }
            (None, _) => {
                let why = format!(
                    "no object is known to have offset {offset} of {}",
                    self.context.describe(group)
                );
                return Err(Error::new(ErrorCode::Unavailable, why));
            }
        };
        let (_turn, max_bytes) = self.turn_to_read(wanted).await;
        tracing::debug!(%group, "a read is served from the object store");
        let entries = share_of(&block, first, max_bytes);
        wanted.inspect(|(_, answer)| answer.grow(weight(&entries)));
        Ok(Some(entries))
    }
}

/// The entry at `first`, and those after it that fit. A small share is copied, since it would keep
/// the whole block in memory for as long as its reader takes.
fn share_of(block: &[Entry], first: usize, max_bytes: usize) -> Vec<Entry> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    for entry in &block[first..] {
        bytes += entry.extent().bytes as usize;
        if bytes > max_bytes && !entries.is_empty() {
            break;
        }
        entries.push(entry.clone());
    }
    if 8 * weight(&entries) < weight(block) {
        entries.iter_mut().for_each(|entry| entry.payload = entry.payload.to_vec().into());
    }
    entries
}
