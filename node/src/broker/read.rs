//! Reads of one partition's committed records.

use std::ops::Range;
use std::time::Duration;

use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::{GroupId, ReadError, Seek};
use stamplog_vsr::{Entry, Offset};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::Broker;
use crate::host::offload;
use crate::shard::{Command, Progress};

const REPAIR_WAIT: Duration = Duration::from_secs(2);

pub(super) enum Found {
    Entries(Vec<Entry>),
    Nothing(watch::Receiver<Progress>),
}

impl Broker {
    pub(crate) async fn offsets(&self, topic: u64, partition: u32) -> Result<Range<u64>, Error> {
        let progress = self.confirmed(Self::partition(topic, partition)?).await?;
        Ok(progress.start.0..progress.commit.end_offset.0)
    }

    pub(super) async fn read(
        &self,
        group: GroupId,
        offset: Offset,
        max_bytes: usize,
    ) -> Result<Found, Error> {
        let (progress, watch) = self.led(group)?;
        self.check_start(group, offset, progress.start)?;
        let mut end = progress.commit.end_offset;
        if offset > end {
            end = self.confirmed(group).await?.commit.end_offset;
        }
        if offset > end {
            let what = self.context.describe(group);
            let why = format!("offset {offset} is out of range: {what} ends at {end}");
            return Err(Error::new(ErrorCode::OffsetOutOfRange, why));
        }
        if offset == end {
            self.context.recent.follow(group);
            return Ok(Found::Nothing(watch));
        }
        if let Some(entries) = self.context.recent.read(group, &progress, offset, max_bytes) {
            tracing::debug!(%group, "a read is served from memory");
            return Ok(Found::Entries(entries));
        }
        let entries = self.read_entries(group, Seek::Offset(offset), max_bytes).await?;
        if entries.last().is_some_and(|last| last.end_offset >= end) {
            self.context.recent.follow(group);
        }
        Ok(Found::Entries(entries))
    }

    /// The start only rises, so this needs no quorum.
    fn check_start(&self, group: GroupId, offset: Offset, start: Offset) -> Result<(), Error> {
        if offset >= start {
            return Ok(());
        }
        let what = self.context.describe(group);
        let why = format!("offset {offset} has been deleted: {what} now starts at {start}");
        Err(Error { start_offset: Some(start.0), ..Error::new(ErrorCode::OffsetOutOfRange, why) })
    }

    /// A reader that meets a hole waits a moment for its repair, and so usually never hears of it.
    pub(super) async fn read_entries(
        &self,
        group: GroupId,
        from: Seek,
        max_bytes: usize,
    ) -> Result<Vec<Entry>, Error> {
        let deadline = Instant::now() + REPAIR_WAIT;
        loop {
            let turn = self.reads.acquire().await;
            let job =
                self.shards.ask(group, |reply| Command::Read { from, max_bytes, reply }).await;
            let job = job.ok_or_else(|| self.absent(group))?;
            // Compacted records pass silently over what lies below the start, which may have moved.
            if let (Seek::Offset(offset), Some(watch)) = (from, self.shards.progress(group)) {
                let start = watch.borrow().start;
                self.check_start(group, offset, start)?;
            }
            let error = match offload(&*self.context.host, move || job.run()).await {
                Ok(mut entries) => {
                    entries.retain(|entry| entry.end_offset > entry.base_offset);
                    return Ok(entries);
                }
                Err(ReadError::Trimmed) => {
                    let (progress, _) = self.led(group)?;
                    if matches!(from, Seek::Op(op) if op <= progress.base.op) {
                        return Ok(Vec::new());
                    }
                    continue;
                }
                // A deletion may have taken the files away under the read.
                Err(_) if self.shards.progress(group).is_none() => return Err(self.absent(group)),
                Err(error) => error,
            };
            drop(turn);

            let holes = &self.context.holes;
            let failed =
                |code, more| Error::new(code, format!("node {}: {error}{more}", self.context.id()));
            let Some(op) = holes.report_read(group, &error) else {
                return Err(failed(ErrorCode::Unavailable, ""));
            };
            if self.topic_with_id(group.topic).is_ok_and(|topic| topic.replicas == 1) {
                let remedy = "; it has no other replica, so restore the file, or read on after the \
                              damage, whose offsets `stamplog inspect` gives";
                return Err(failed(ErrorCode::Damaged, remedy));
            }
            if Instant::now() >= deadline
                || timeout_at(deadline, holes.gone(group, op)).await.is_err()
            {
                return Err(failed(
                    ErrorCode::Unavailable,
                    "; no other replica has supplied a good copy yet",
                ));
            }
        }
    }
}
