//! One pass of compaction: the old compacted records and the next entries of the log become the
//! compacted records of a new base. Nothing is changed in place, so a crash only loses the work.
//!
//! A pass takes as many entries as their keys fit in memory. An order may need several.

use bytes::Bytes;
use stamplog_proto::batch::{self, BatchHeader, Record};
use stamplog_proto::peer::Stretch;
use stamplog_storage::entry_format::checksum;
use stamplog_storage::{Compacted, CompactedWriter, LogView, ReadError, Seek};
use stamplog_vsr::{Entry, EntryKind, Offset, OpNumber, Position, View};

use super::failure::Failure;
use super::keys::{Keys, LastOffsets};
use super::plan;
use super::stretches::{self, Stretches};
use super::visit::{Draft, Memo, Visit};
use crate::machine::{AbortedSet, Order};
use crate::shard::{Chore, Question, Survey};

/// How much one job reads.
const STEP_BYTES: usize = 1 << 20;

impl Survey {
    /// The order to compact that this replica has yet to carry out.
    pub(super) fn pending_order(&self) -> Option<Order> {
        self.order.filter(|order| match self.log.compacted() {
            Some(_) => order.op > Stretches::of(&self.log).order(),
            None => order.through > self.log.base().op,
        })
    }
}

impl Visit<'_> {
    /// A pass that takes in nothing new, if the compacted records hold waste. No primary could order
    /// it, since a tombstone's time runs from each replica's own pass.
    pub(super) async fn own_order(
        self,
        survey: &Survey,
        memo: &mut Memo,
    ) -> Result<Option<Order>, Failure> {
        let Some(topic) = self.topic else { return Ok(None) };
        let (stretches, now_ms) = (Stretches::of(&survey.log), self.context.environment.now_ms());
        let waste = |settings: &_| plan::waste(&stretches, survey.start, settings, now_ms);
        let mut settings = topic.settings;
        if waste(&settings).is_ok() {
            // This node's copy of the metadata may show settings that have since been relaxed.
            settings =
                self.broker.current_topic(topic.id).await.map_err(|_| Failure::Later)?.settings;
        }
        let (op, through) = (stretches.order(), survey.log.base().op);
        let waste = waste(&settings).map_err(|due_ms| memo.come_back_at(due_ms, now_ms));
        Ok(waste.ok().map(|tombstone_ms| Order { op, through, tombstone_ms }))
    }

    pub(super) async fn compact(
        self,
        survey: &Survey,
        order: Order,
        memo: &mut Memo,
    ) -> Result<(), Failure> {
        let (environment, reserve) = (&self.context.environment, self.context.config.reserve_bytes);
        let log = survey.log.clone();
        self.check_space(reserve)?;
        tracing::debug!(group = %self.group, "compacting through op {}", order.through);
        let seed = (environment.random(), environment.random());
        let keys = Keys::new(seed, self.context.config.compaction_bytes);
        // The order leaves open transactions alone, so the fate of all that it takes in is known.
        let offsets = survey.start.max(log.base().end_offset)..survey.commit.end_offset;
        let aborted =
            self.broker.question(self.group, |it| Question::Aborted(offsets, log.base(), it));
        let aborted = aborted.await.ok().flatten().ok_or(Failure::Later)?;
        let (end, through) = (log.base(), order.through);
        let mut census = Census { log: log.clone(), keys, aborted, end, through };
        while census.end.op < census.through {
            census = self.offload(move || census.step().map(|()| census)).await?;
        }

        let (end, old, now_ms) = (census.end, Stretches::of(&log), environment.now_ms());
        let sieve = Sieve::new(&old, end.end_offset, survey.start, order.tombstone_ms, now_ms);
        memo.owes_sweep = true;
        let mut rewrite = self.offload(move || Rewrite::new(census, sieve)).await?;
        while !rewrite.is_done() {
            self.check_space(reserve)?;
            // The log is closed once its group is deleted, and the work then has no use.
            self.broker.shards().progress(self.group).ok_or(Failure::Later)?;
            rewrite = self.offload(move || rewrite.step().map(|()| rewrite)).await?;
        }

        let done = if end.op >= order.through { order.op } else { old.order() };
        let now_ms = environment.now_ms();
        let compacted = self.offload(move || rewrite.finish(done, now_ms)).await?;
        let capture = self.ask(|reply| Chore::Capture { at: Some(end), reply }).await?;
        self.rebase(log, Draft { compacted, ..capture.into() }, memo).await?;
        let is_partial = done != order.op;
        tracing::debug!(group = %self.group, is_partial, "compacted up to offset {}", end.end_offset);
        Ok(())
    }
}

/// The log's next entries after `after`, of which there are some up to `through`.
fn read(log: &LogView, after: OpNumber, through: OpNumber) -> Result<Vec<Entry>, ReadError> {
    let entries = log.read_job(Seek::Op(after.next()), through, STEP_BYTES).run()?;
    // A replica that is cut at a hole gives up even committed entries.
    if entries.is_empty() { Err(ReadError::Trimmed) } else { Ok(entries) }
}

/// The first half: finds the last offset of each key among the new entries.
struct Census {
    log: LogView,
    keys: Keys,
    aborted: AbortedSet,
    end: Position,
    through: OpNumber,
}

impl Census {
    fn step(&mut self) -> Result<(), ReadError> {
        for entry in read(&self.log, self.end.op, self.through)? {
            if entry.kind == EntryKind::Data && self.aborted.of(&entry).is_none() {
                if !self.keys.reserve((entry.end_offset.0 - entry.base_offset.0) as usize) {
                    self.through = self.end.op;
                    break;
                }
                let records = batch::records(&entry.payload).into_iter().flatten();
                for (delta, record) in records.map_while(Result::ok) {
                    let offset = Offset(entry.base_offset.0 + u64::from(delta));
                    record.key.into_iter().for_each(|key| self.keys.insert(&key, offset));
                }
            }
            self.end = entry.position();
        }
        Ok(())
    }
}

/// Decides what stays of each entry, and keeps the account of it.
struct Sieve {
    start: Offset,
    /// Each with whether its tombstones may go. The last is the new entries'.
    stretches: Vec<(Stretch, bool)>,
}

impl Sieve {
    fn new(old: &Stretches, end: Offset, start: Offset, tombstone_ms: u64, now_ms: i64) -> Self {
        // The delay runs from the pass that removed a tombstone's older values, so a reader who
        // saw one of those has that long to reach it.
        let emptied = |&stretch: &Stretch| {
            let has_waited = stretch.compacted_ms.saturating_add_unsigned(tombstone_ms) <= now_ms;
            (Stretch { bytes: 0, has_tombstones: false, ..stretch }, has_waited)
        };
        let new = (Stretch { end_offset: end.0, ..Stretch::default() }, false);
        Self { start, stretches: old.iter().map(emptied).chain([new]).collect() }
    }

    fn sift(&mut self, entry: Entry, last: &LastOffsets) -> Option<Entry> {
        match entry.kind {
            _ if entry.end_offset <= self.start => return None,
            EntryKind::Gap => return Some(entry),
            EntryKind::Data if !entry.payload.is_empty() => {}
            _ => return None,
        }
        let at = self.stretches.partition_point(|(s, _)| s.end_offset <= entry.base_offset.0);
        let at = at.min(self.stretches.len() - 1);
        let (stretch, drops_tombstones) = &mut self.stretches[at];
        let keep = |delta: u32, record: &Record| {
            let offset = Offset(entry.base_offset.0 + u64::from(delta));
            // A record from before the topic was compacted may have no key, and stays.
            let Some(key) = &record.key else { return offset >= self.start };
            let is_tombstone = record.value.is_none();
            let is_spent = offset < self.start || (is_tombstone && *drops_tombstones);
            let stays = !is_spent && !last.supersedes(key, offset);
            stretch.has_tombstones |= stays && is_tombstone;
            stays
        };
        let entry = match batch::retain(&entry.payload, keep) {
            Ok(None) => return None,
            Ok(Some(payload)) if payload != entry.payload => {
                let header = BatchHeader::parse(&payload);
                let max_timestamp_ms =
                    header.map_or(entry.max_timestamp_ms, |h| h.max_timestamp_ms);
                Entry { checksum: checksum(&payload), payload, max_timestamp_ms, ..entry }
            }
            // What cannot be decoded cannot be shown to be superseded.
            Ok(Some(_)) | Err(_) => entry,
        };
        stretch.bytes += entry.extent().bytes;
        stretch.appended_ms = stretch.appended_ms.max(entry.append_time_ms);
        Some(entry)
    }
}

/// The second half: writes what stays.
struct Rewrite {
    log: LogView,
    last: LastOffsets,
    aborted: AbortedSet,
    sieve: Sieve,
    /// Where the old compacted records go on. Damage below the start is thus never met.
    old: Option<Offset>,
    read: OpNumber,
    end: Position,
    writer: CompactedWriter,
}

impl Rewrite {
    fn new(Census { log, keys, aborted, end, .. }: Census, sieve: Sieve) -> Result<Self, Failure> {
        let (old, writer) = (log.compacted().map(|_| sieve.start), log.begin_compacted()?);
        Ok(Self { last: keys.finish(), aborted, sieve, old, read: log.base().op, end, writer, log })
    }

    fn is_done(&self) -> bool {
        self.old.is_none() && self.read == self.end.op
    }

    fn step(&mut self) -> Result<(), Failure> {
        let base = self.log.base();
        let entries = match self.old {
            Some(next) if next < base.end_offset => {
                let entries = self.log.read_job(Seek::Offset(next), base.op, STEP_BYTES).run()?;
                self.old = Some(entries.last().ok_or(Failure::Later)?.end_offset);
                entries
            }
            Some(_) => {
                self.old = None;
                Vec::new()
            }
            None => {
                let entries = read(&self.log, self.read, self.end.op)?;
                self.read = entries[entries.len() - 1].op;
                entries
            }
        };
        let (mut kept, mut end) = (Vec::new(), self.writer.end_offset());
        let entries = entries.into_iter().filter(|entry| self.aborted.of(entry).is_none());
        for entry in entries.filter_map(|entry| self.sieve.sift(entry, &self.last)) {
            kept.extend(removed(end, entry.base_offset));
            end = entry.end_offset;
            kept.push(entry);
        }
        Ok(self.writer.append(kept)?)
    }

    fn finish(mut self, order: OpNumber, now_ms: i64) -> Result<Option<Compacted>, Failure> {
        let rest = removed(self.writer.end_offset(), self.end.end_offset);
        self.writer.append(rest.into_iter().collect())?;
        let mut stretches: Vec<_> = self.sieve.stretches.into_iter().map(|(s, _)| s).collect();
        stretches.last_mut().expect("the new entries have a stretch").compacted_ms = now_ms;
        Ok(self.writer.finish(stretches::encode(stretches, order, self.sieve.start, now_ms))?)
    }
}

/// The entry that spans offsets whose records are all gone. Unlike a gap, it is no loss.
fn removed(base_offset: Offset, end_offset: Offset) -> Option<Entry> {
    (base_offset < end_offset).then(|| Entry {
        op: OpNumber(0),
        view: View(0),
        kind: EntryKind::Data,
        base_offset,
        end_offset,
        append_time_ms: 0,
        max_timestamp_ms: -1,
        checksum: 0,
        payload: Bytes::new(),
    })
}
