//! Reads of several partitions at once. A reader with too little to read is woken by the next commit.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select_all;
use stamplog_proto::batch::BatchHeader;
use stamplog_proto::v1::{Chunk, Error, ErrorCode, FetchRequest, FetchedPartition, Right};
use stamplog_storage::GroupId;
use stamplog_vsr::{Entry, EntryKind, Offset};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, timeout_at};

use super::access::Flow;
use super::read::{Found, Isolation};
use super::{Broker, Visit};
use crate::machine::{Aborted, AbortedSet};
use crate::memory::Lease;
use crate::shard::Progress;

const DEFAULT_BYTES: usize = 1 << 20;
const MAX_BYTES: usize = 16 << 20;
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(60);
const MAX_POSITIONS: usize = 10_000;

/// What each partition of a waiting read costs.
const HAUL_BYTES: usize = 512;

/// A read that its quota holds up takes at least this long, so that no client spins on it.
const LEAST_PACE: Duration = Duration::from_millis(100);

/// When a read of several partitions ends. Its first batch may be larger than any limit.
pub(crate) struct Appetite {
    pub(crate) min_bytes: usize,
    pub(crate) max_bytes: usize,
    pub(crate) max_wait: Duration,
    pub(crate) isolation: Isolation,
}

/// What is wanted from one partition, and what it has given.
pub(crate) struct Haul {
    group: GroupId,
    next: Offset,
    room: usize,
    /// Batches beyond these records would be cut from the answer, and are not charged for.
    max_records: Option<usize>,
    pub(crate) entries: Vec<Entry>,
    /// The entries that the reader is not to see, by their first offsets.
    pub(crate) aborted: BTreeMap<Offset, Aborted>,
    /// Only if there are no entries.
    pub(crate) error: Option<Error>,
    /// As of the end of the read, and so never behind the entries.
    pub(crate) progress: Option<Progress>,
}

impl Haul {
    pub(crate) fn new(group: GroupId, offset: u64, max_bytes: usize) -> Self {
        let (max_records, entries, aborted, error, progress) = Default::default();
        let (next, room) = (Offset(offset), max_bytes);
        Self { group, next, room, max_records, entries, aborted, error, progress }
    }

    /// How many of `entries` it takes to give the records that are wanted.
    fn wanted_of(&self, entries: &[Entry], aborted: &AbortedSet) -> usize {
        let Some(mut wanted) = self.max_records else { return entries.len() };
        let is_last = |entry: &Entry| {
            let is_shown = entry.kind == EntryKind::Data && aborted.of(entry).is_none();
            let held = BatchHeader::parse(&entry.payload).map_or(0, |it| u64::from(it.records));
            let passed = self.next.0.saturating_sub(entry.base_offset.0);
            let given = if is_shown { held.saturating_sub(passed) } else { 0 };
            wanted = wanted.saturating_sub(given as usize);
            wanted == 0
        };
        entries.iter().position(is_last).map_or(entries.len(), |last| last + 1)
    }

    /// Its records and their bytes. Those that compaction has taken out of a batch still count.
    fn size(&self) -> (u64, usize) {
        let batches =
            self.entries.iter().filter(|it| it.kind == EntryKind::Data && !it.payload.is_empty());
        let records = batches.map(|it| it.end_offset.0 - it.base_offset.0).sum();
        (records, self.entries.iter().map(|entry| entry.payload.len()).sum())
    }

    fn fail(&mut self, error: Error) {
        // The next read will meet it again.
        if self.entries.is_empty() {
            self.error = Some(error);
        }
    }
}

impl Broker {
    pub(crate) async fn fetch(
        &self,
        visit: &Visit,
        request: &FetchRequest,
        max_records: Option<usize>,
    ) -> Result<Vec<FetchedPartition>, Error> {
        let count = request.positions.len();
        if !(1..=MAX_POSITIONS).contains(&count) {
            let why = format!("a fetch names 1 to {MAX_POSITIONS} partitions, not {count}");
            return Err(Error::new(ErrorCode::InvalidArgument, why));
        }
        let highest = request.positions.iter().map(|position| position.partition).max();
        let highest = Self::partition(request.topic_id, highest.unwrap_or(0))?;
        self.learn_of(highest).await?;
        let hauls = request.positions.iter().map(|position| {
            let group = GroupId { partition: position.partition, ..highest };
            Haul { max_records, ..Haul::new(group, position.offset, MAX_BYTES) }
        });
        let mut hauls: Vec<_> = hauls.collect();
        let max_bytes =
            if request.max_bytes == 0 { DEFAULT_BYTES } else { request.max_bytes as usize };
        let max_wait = Duration::from_millis(request.max_wait_ms.into());
        let isolation = Isolation::new(request.read_uncommitted);
        self.haul(visit, &mut hauls, Appetite { min_bytes: 1, max_bytes, max_wait, isolation })
            .await;
        hauls.retain(|haul| !haul.entries.is_empty() || haul.error.is_some());
        Ok(hauls.into_iter().map(|haul| fetched(haul, isolation)).collect())
    }

    /// For a reader that would take an empty answer for the end of the log.
    pub(crate) async fn await_read_quota(&self, visit: &Visit) -> Result<(), Error> {
        self.paced_permit(visit.caller, Flow::Read).await.map(drop)
    }

    /// Fills `hauls`, in their order. Gives how long the user's quota holds up its next read.
    pub(crate) async fn haul(
        &self,
        visit: &Visit,
        hauls: &mut [Haul],
        appetite: Appetite,
    ) -> Duration {
        visit.call.grow(hauls.len() * HAUL_BYTES);
        let (began, max_wait) = (Instant::now(), appetite.max_wait.min(MAX_WAIT));
        let paced = self.paced_permit(visit.caller, Flow::Read);
        if let Ok(Ok(permit)) = timeout_at(began + max_wait.max(LEAST_PACE), paced).await {
            let rate = permit.rate(Flow::Read).map_or(usize::MAX, |rate| rate as usize);
            let max_wait = max_wait.saturating_sub(began.elapsed());
            let appetite =
                Appetite { max_bytes: appetite.max_bytes.min(rate), max_wait, ..appetite };
            self.fill(hauls, appetite, &visit.answer).await;
        }
        // Only now, because the permission may have ended during the wait.
        let (permit, catalog, mut bytes) =
            (self.permit(visit.caller).await, self.latest_catalog(), 0);
        for haul in hauls {
            consume_budget().await;
            let permit = permit.as_ref().map_err(Error::clone);
            match permit.and_then(|it| it.check_topic(Right::Read, haul.group.topic, &catalog)) {
                Ok(()) => {
                    let own = || self.shards.progress(haul.group).map(|it| *it.borrow());
                    haul.progress = self.removed(haul.group).or_else(own);
                }
                Err(error) => *haul = Haul { error: Some(error), ..Haul::new(haul.group, 0, 0) },
            }
            let (records, read) = haul.size();
            if read > 0 {
                self.context.metrics.traffic.on_read(haul.group.topic, records, read);
            }
            bytes += read;
        }
        permit.map_or(Duration::ZERO, |permit| self.charge(&permit, Flow::Read, bytes))
    }

    async fn fill(&self, hauls: &mut [Haul], appetite: Appetite, answer: &Lease) {
        let deadline = Instant::now() + appetite.max_wait;
        let (mut room, mut taken) = (appetite.max_bytes.min(MAX_BYTES), 0);
        loop {
            let (mut idle, mut is_over) = (Vec::new(), hauls.is_empty());
            for haul in hauls.iter_mut() {
                consume_budget().await;
                // It must not wait for memory while it holds some.
                if answer.bytes() > 0 && answer.account.room_for_records().is_none() {
                    return;
                }
                let max_bytes = haul.room.min(room);
                let read = self.read(haul.group, haul.next, max_bytes, appetite.isolation, answer);
                let (entries, aborted) = match read.await {
                    Ok(Found::Entries(mut entries, aborted)) => {
                        entries.truncate(haul.wanted_of(&entries, &aborted));
                        (entries, aborted)
                    }
                    Ok(Found::Nothing(watch)) => {
                        idle.push(watch);
                        continue;
                    }
                    Err(error) => {
                        haul.fail(error);
                        is_over = true;
                        continue;
                    }
                };
                let bytes = entries.iter().map(|entry| entry.payload.len().max(1)).sum();
                let stored = entries.iter().map(|entry| entry.extent().bytes as usize).sum();
                is_over |= entries.is_empty() || bytes >= haul.room;
                if bytes <= haul.room.min(room) || taken == 0 {
                    haul.next = entries.last().map_or(haul.next, |last| last.end_offset);
                    haul.room = haul.room.saturating_sub(bytes);
                    let hidden =
                        entries.iter().filter_map(|it| Some((it.base_offset, aborted.of(it)?)));
                    haul.aborted.extend(hidden);
                    // Compaction could take their markers before the next read.
                    is_over |= !haul.aborted.is_empty();
                    haul.entries.extend(entries);
                    taken += bytes;
                }
                // What did not fit counts too, or one request could have every log read in vain.
                room = room.saturating_sub(stored);
                if room == 0 {
                    return;
                }
            }
            if is_over || taken >= appetite.min_bytes {
                return;
            }
            if idle.len() == hauls.len() {
                let changes = select_all(idle.iter_mut().map(|watch| Box::pin(watch.changed())));
                match timeout_at(deadline, changes).await {
                    Err(_) => return,
                    // The group was deleted, or the node is stopping.
                    Ok((Err(_), index, _)) => {
                        return hauls[index].fail(self.absent(hauls[index].group));
                    }
                    Ok(_) => {}
                }
            } else if Instant::now() >= deadline {
                return;
            }
        }
    }
}

fn fetched(haul: Haul, isolation: Isolation) -> FetchedPartition {
    // A reader that was overtaken may want to go on from the end.
    let tells_end = haul.error.as_ref().is_none_or(|error| error.start_offset.is_some());
    let end = haul.progress.map(|progress| isolation.end(&progress)).unwrap_or(haul.next);
    FetchedPartition {
        partition: haul.group.partition,
        chunks: haul.entries.into_iter().map(|entry| chunk(entry, &haul.aborted)).collect(),
        end_offset: if tells_end { end.0 } else { 0 },
        error: haul.error,
        committed: None,
    }
}

fn chunk(entry: Entry, aborted: &BTreeMap<Offset, Aborted>) -> Chunk {
    let is_hidden = entry.kind == EntryKind::Barrier || aborted.contains_key(&entry.base_offset);
    Chunk {
        base_offset: entry.base_offset.0,
        end_offset: entry.end_offset.0,
        gap: entry.kind == EntryKind::Gap,
        batch: if is_hidden { Bytes::new() } else { entry.payload },
    }
}
