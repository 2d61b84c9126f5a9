//! Reads of committed records. A reader with nothing to read is woken by the next commit.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::select_all;
use stamplog_proto::v1::{Chunk, Error, ErrorCode, FetchRequest, FetchedPartition};
use stamplog_storage::{GroupId, ReadError, Seek};
use stamplog_vsr::{Entry, EntryKind, Offset};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::Broker;
use crate::host::offload;
use crate::shard::{Command, Progress};

const DEFAULT_BYTES: usize = 1 << 20;
const MAX_BYTES: usize = 16 << 20;
const MAX_WAIT: Duration = Duration::from_secs(60);
const REPAIR_WAIT: Duration = Duration::from_secs(2);
const MAX_POSITIONS: usize = 10_000;

enum Found {
    Entries { entries: Vec<Entry>, end: Offset },
    Nothing(watch::Receiver<Progress>),
}

impl Broker {
    pub(crate) async fn offsets(&self, topic: u64, partition: u32) -> Result<Range<u64>, Error> {
        let progress = self.confirmed(Self::partition(topic, partition)?).await?;
        Ok(progress.start.0..progress.commit.end_offset.0)
    }

    pub(crate) async fn fetch(
        &self,
        request: &FetchRequest,
    ) -> Result<Vec<FetchedPartition>, Error> {
        let count = request.positions.len();
        if !(1..=MAX_POSITIONS).contains(&count) {
            let why = format!("a fetch names 1 to {MAX_POSITIONS} partitions, not {count}");
            return Err(Error::new(ErrorCode::InvalidArgument, why));
        }
        let highest = request.positions.iter().map(|position| position.partition).max();
        self.learn_of(Self::partition(request.topic_id, highest.unwrap_or(0))?).await?;
        let wait = Duration::from_millis(request.max_wait_ms.into()).min(MAX_WAIT);
        let deadline = Instant::now() + wait;
        let mut room = match request.max_bytes {
            0 => DEFAULT_BYTES,
            bytes => (bytes as usize).min(MAX_BYTES),
        };
        loop {
            let (mut fetched, mut idle) = (Vec::new(), Vec::new());
            for position in &request.positions {
                let partition = position.partition;
                let group = Self::partition(request.topic_id, partition)?;
                match self.read(group, Offset(position.offset), room).await {
                    Ok(Found::Nothing(watch)) => idle.push(watch),
                    Ok(Found::Entries { entries, end }) => {
                        let bytes: u64 = entries.iter().map(|entry| entry.extent().bytes).sum();
                        // Only the first batch of a response may be larger than its room.
                        if bytes as usize > room && fetched.iter().any(has_chunks) {
                            break;
                        }
                        room = room.saturating_sub(bytes as usize);
                        let chunks = entries.into_iter().map(chunk).collect();
                        fetched.push(FetchedPartition {
                            partition,
                            chunks,
                            end_offset: end.0,
                            ..Default::default()
                        });
                        if room == 0 {
                            break;
                        }
                    }
                    Err(error) => {
                        // A reader that was overtaken may want to go on from the end.
                        let watch = error.start_offset.and_then(|_| self.shards.progress(group));
                        fetched.push(FetchedPartition {
                            partition,
                            end_offset: watch.map_or(0, |it| it.borrow().commit.end_offset.0),
                            error: Some(error),
                            ..Default::default()
                        });
                    }
                }
            }
            if !fetched.is_empty() {
                return Ok(fetched);
            }
            let changes = select_all(idle.iter_mut().map(|watch| Box::pin(watch.changed())));
            match timeout_at(deadline, changes).await {
                Err(_) => return Ok(fetched),
                // The group was deleted, or the node is stopping.
                Ok((Err(_), index, _)) => {
                    let partition = request.positions[index].partition;
                    let error = Some(self.absent(Self::partition(request.topic_id, partition)?));
                    return Ok(vec![FetchedPartition { partition, error, ..Default::default() }]);
                }
                Ok(_) => {}
            }
        }
    }

    async fn read(&self, group: GroupId, offset: Offset, max_bytes: usize) -> Result<Found, Error> {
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
            return Ok(Found::Nothing(watch));
        }

        let entries = self.read_entries(group, Seek::Offset(offset), max_bytes).await?;
        Ok(Found::Entries { entries, end })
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
                    self.led(group)?;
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

fn has_chunks(partition: &FetchedPartition) -> bool {
    !partition.chunks.is_empty()
}

fn chunk(entry: Entry) -> Chunk {
    Chunk {
        base_offset: entry.base_offset.0,
        end_offset: entry.end_offset.0,
        gap: entry.kind == EntryKind::Gap,
        batch: entry.payload,
    }
}
