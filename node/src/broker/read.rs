//! Reads of one partition's committed records.

mod tier;

use std::ops::Range;
use std::time::Duration;

use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::{GroupId, ReadError, Seek};
use stamplog_vsr::planted::Bug;
use stamplog_vsr::{Entry, Offset};
use tokio::sync::{SemaphorePermit, watch};
use tokio::time::{Instant, timeout_at};

use super::Broker;
use crate::host::offload;
use crate::machine::AbortedSet;
use crate::memory::Lease;
use crate::shard::{Command, Progress, Question};

const REPAIR_WAIT: Duration = Duration::from_secs(2);

/// Whether a reader is to see the records of open and aborted transactions.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Isolation {
    Committed,
    Uncommitted,
}

impl Isolation {
    pub(crate) fn new(read_uncommitted: bool) -> Self {
        if read_uncommitted { Self::Uncommitted } else { Self::Committed }
    }

    /// Where the partition ends for such a reader.
    pub(crate) fn end(self, progress: &Progress) -> Offset {
        if self == Self::Committed { progress.stable } else { progress.commit.end_offset }
    }
}

pub(super) enum Found {
    /// With the aborted transactions among them, unless the reader is to see those.
    Entries(Vec<Entry>, AbortedSet),
    Nothing(watch::Receiver<Progress>),
}

impl Broker {
    /// A partition's progress, confirmed by a quorum.
    pub(crate) async fn extent(&self, group: GroupId) -> Result<Progress, Error> {
        self.served(Self::partition(group.topic, group.partition)?)?;
        match self.removed(group) {
            Some(progress) => Ok(progress),
            None => self.confirmed(group).await,
        }
    }

    /// What it reads is charged to `answer`.
    pub(super) async fn read(
        &self,
        group: GroupId,
        offset: Offset,
        max_bytes: usize,
        isolation: Isolation,
        answer: &Lease,
    ) -> Result<Found, Error> {
        loop {
            let (progress, watch) = self.served(group)?;
            let end = isolation.end(&progress);
            let Some(mut entries) =
                self.read_below(group, &progress, offset..end, max_bytes, answer).await?
            else {
                return Ok(Found::Nothing(watch));
            };
            // The log may have grown during the read, by a transaction that is still open.
            if !(Bug::UncommittedRead.is_planted() && end == progress.commit.end_offset) {
                entries.retain(|entry| entry.base_offset < end);
            }
            let may_be_aborted = isolation == Isolation::Committed
                && offset < progress.aborted_end
                && !Bug::ShowAborted.is_planted();
            let Some(last) = entries.last().filter(|_| may_be_aborted) else {
                return Ok(Found::Entries(entries, AbortedSet::default()));
            };
            let question = |reply| Question::Aborted(offset..last.end_offset, progress.base, reply);
            if let Some(aborted) = self.question(group, question).await? {
                return Ok(Found::Entries(entries, aborted));
            }
        }
    }

    /// `None` if there is nothing to read among `offsets`.
    async fn read_below(
        &self,
        group: GroupId,
        progress: &Progress,
        offsets: Range<Offset>,
        max_bytes: usize,
        answer: &Lease,
    ) -> Result<Option<Vec<Entry>>, Error> {
        let offset = offsets.start;
        self.check_start(group, offset, progress.start)?;
        let mut end = progress.commit.end_offset;
        if offset > end {
            end = self.extent(group).await?.commit.end_offset;
        }
        if offset > end {
            let what = self.context.describe(group);
            let why = format!("offset {offset} is out of range: {what} ends at {end}");
            return Err(Error::new(ErrorCode::OffsetOutOfRange, why));
        }
        if offsets.is_empty() {
            self.context.recent.follow(group);
            return Ok(None);
        }
        let led = (progress.view, progress.base.op..=progress.commit.op);
        let recent = self.context.recent.read(group, led, offset, max_bytes);
        if let Some(entries) = recent.filter(|entries| fits(answer, entries)) {
            answer.grow(weight(&entries));
            tracing::debug!(%group, "a read is served from memory");
            return Ok(Some(entries));
        }
        let entries = self.read_log(group, Seek::Offset(offset), Some((max_bytes, answer))).await?;
        if entries.last().is_some_and(|last| last.end_offset >= offsets.end) {
            self.context.recent.follow(group);
        }
        Ok(Some(entries))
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

    /// The one entry that a search looks at, unless it takes no offsets.
    pub(super) async fn read_entry(&self, group: GroupId, from: Seek) -> Result<Vec<Entry>, Error> {
        self.read_log(group, from, None).await
    }

    /// With how much there is memory for. The turns bound what is read and not yet charged.
    async fn turn_to_read(&self, wanted: Option<(usize, &Lease)>) -> (SemaphorePermit<'_>, usize) {
        loop {
            let turn = self.reads.acquire().await.expect("it is never closed");
            let Some((max_bytes, answer)) = wanted else { return (turn, 0) };
            match answer.account.room_for_records() {
                Some(room) => return (turn, max_bytes.min(room)),
                // Others have taken the room since this answer's last read, and it must not wait.
                None if answer.bytes() > 0 => return (turn, 0),
                None => drop(turn),
            }
            answer.account.wait_for_records().await;
        }
    }

    async fn read_log(
        &self,
        group: GroupId,
        mut from: Seek,
        wanted: Option<(usize, &Lease)>,
    ) -> Result<Vec<Entry>, Error> {
        let (deadline, mut may_be_small) = (Instant::now() + REPAIR_WAIT, true);
        loop {
            if let Some(entries) = self.read_tier(group, &mut from, wanted).await? {
                return Ok(entries);
            }
            // Only the read shows whether a batch is small enough to pass a full pool.
            let on_trial = wanted.filter(|(_, answer)| {
                std::mem::take(&mut may_be_small)
                    && answer.bytes() == 0
                    && answer.account.is_within_allowance(0)
            });
            let (turn, max_bytes) = match on_trial {
                Some((max_bytes, answer)) => {
                    let turn = self.reads.acquire().await.expect("it is never closed");
                    (turn, max_bytes.min(answer.account.room_for_records().unwrap_or(0)))
                }
                None => self.turn_to_read(wanted).await,
            };
            let job =
                self.shards.ask(group, |reply| Command::Read { from, max_bytes, reply }).await;
            let job = job.ok_or_else(|| self.absent(group))?;
            // Compacted records pass silently over what lies below the start, which may have moved.
            if let (Seek::Offset(offset), Some(watch)) = (from, self.shards.progress(group)) {
                let start = watch.borrow().start;
                self.check_start(group, offset, start)?;
            }
            if self.is_remote(group, from) {
                continue;
            }
            let error = match offload(&*self.context.host, move || job.run()).await {
                Ok(entries)
                    if max_bytes == 0 && on_trial.is_some_and(|(_, it)| !fits(it, &entries)) =>
                {
                    continue;
                }
                Ok(mut entries) => {
                    wanted.inspect(|(_, answer)| answer.grow(weight(&entries)));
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
            self.await_repair(group, &error, deadline).await?;
        }
    }

    /// A reader that meets a hole waits a moment for its repair, and so usually never hears of it.
    async fn await_repair(
        &self,
        group: GroupId,
        error: &ReadError,
        deadline: Instant,
    ) -> Result<(), Error> {
        let holes = &self.context.holes;
        let failed =
            |code, more| Error::new(code, format!("node {}: {error}{more}", self.context.id()));
        let Some(op) = holes.report_read(group, error) else {
            return Err(failed(ErrorCode::Unavailable, ""));
        };
        if self
            .topic_with_id(group.topic)
            .is_ok_and(|topic| topic.configuration(group.partition).nodes().len() == 1)
        {
            let remedy = "; it has no other replica, so restore the file, or read on after the \
                              damage, whose offsets `stamplog inspect` gives";
            return Err(failed(ErrorCode::Damaged, remedy));
        }
        if Instant::now() >= deadline || timeout_at(deadline, holes.gone(group, op)).await.is_err()
        {
            return Err(failed(
                ErrorCode::Unavailable,
                "; no other replica has supplied a good copy yet",
            ));
        }
        Ok(())
    }
}

fn fits(Lease { account, .. }: &Lease, entries: &[Entry]) -> bool {
    account.room_for_records().is_some() || account.is_within_allowance(weight(entries))
}

/// The memory that they take until they are sent.
fn weight(entries: &[Entry]) -> usize {
    entries.iter().map(|entry| entry.extent().bytes as usize + 2 * size_of::<Entry>()).sum()
}
