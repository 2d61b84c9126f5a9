//! A shard's redo log, through which small appends to many logs share one sync.
//!
//! A record is a copy of bytes that have been written to a segment. It is *needed* until that
//! segment is synced, which *settles* it. Two files take frames in turn, and one is reused only
//! once a durable frame in the other says that none of its frames is needed.
//!
//! A record counts only while its epoch is the one in its group's [`GroupRecord`], and a cut waits
//! for a new epoch (see [`Log::redone_above`](crate::Log::redone_above)). So whatever counts is
//! true of its log, needed or not, and no damage to these files can bring a cut entry back. They
//! lie in the journal's generation, so a start voids them all by beginning the next.

mod frame;
mod inspect;
mod overlay;
mod read;
mod replay;
mod writer;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use stamplog_vsr::planted::Bug;

use self::frame::{FIRST_FRAME, HEADER_BYTES, Header, Owner};
pub(crate) use self::inspect::inspect;
pub use self::replay::replay_redo;
use self::writer::{Place, Work, Writer};
pub use self::writer::{RedoOutcome, RedoWrite};
#[cfg(doc)]
use crate::GroupRecord;
use crate::log::RedoJob;
use crate::open_files::KeptFile;
use crate::{FileSync, GroupId, Journal, SyncJob, WriteError};

/// How many files one job settles. More would save few wake-ups, and delay a stop.
const SETTLE_FILES: usize = 8;

/// Syncs that the redo log has not done, and that must be run as they are.
pub type Refused<T> = Vec<(T, SyncJob)>;

/// One shard's redo log. It has no files until its first frame. `T` tells its jobs apart.
pub struct RedoLog<T> {
    /// The size at which a file is full.
    half_bytes: u64,
    /// Away while a job is out.
    writer: Option<Writer>,
    has_files: bool,
    /// Where the next frame goes, once the one that is out has been written.
    place: Place,
    /// The last frame that is durable, and the last that is in the other file.
    last: u64,
    last_in_other: u64,
    /// A failed write may have left a frame here, and no other place may get its number.
    must_stay: bool,
    /// The first frame that is needed, and what the last durable frame says of that.
    needed_from: u64,
    stated: u64,
    buffered: Vec<(T, RedoJob)>,
    buffered_bytes: u64,
    /// The segments of the needed frames that no settlement has taken on.
    unsettled: BTreeMap<GroupId, Vec<Arc<KeptFile>>>,
    settlement: Option<Settlement>,
    is_settlement_due: bool,
}

/// The syncs after which the frames up to `through` are not needed.
struct Settlement {
    through: u64,
    waiting: Vec<Arc<KeptFile>>,
    running: usize,
}

impl<T> RedoLog<T> {
    /// The one redo log of the journal's shard, of up to `bytes`. No client may be able to guess `salt`.
    ///
    /// # Panics
    ///
    /// During a commit of the journal.
    pub fn new(journal: &Journal, bytes: u64, salt: u64) -> Self {
        let (dir, directory, (generation, shard)) = journal.home();
        let half_bytes = bytes / 2;
        // Zeros would be found everywhere.
        let owner = Owner { salt: salt | 1, generation, shard };
        Self {
            half_bytes,
            writer: Some(Writer::new(dir, directory.into(), owner, half_bytes)),
            has_files: false,
            place: Place { half: 0, position: FIRST_FRAME },
            last: 0,
            last_in_other: 0,
            must_stay: false,
            needed_from: 1,
            stated: 1,
            buffered: Vec::new(),
            buffered_bytes: 0,
            unsettled: BTreeMap::new(),
            settlement: None,
            is_settlement_due: false,
        }
    }

    /// Buffers a job for the next frame. If there is no room, gives back the sync to run instead.
    pub fn push(&mut self, tag: T, job: RedoJob) -> Option<SyncJob> {
        let bytes = self.buffered_bytes + job.record.stored_bytes();
        let start = if self.may_turn() { FIRST_FRAME } else { self.place.position };
        if !self.fits(start, bytes) {
            self.settle();
            return Some(job.sync);
        }
        self.buffered_bytes = bytes;
        self.buffered.push((tag, job));
        None
    }

    fn fits(&self, position: u64, bytes: u64) -> bool {
        position + HEADER_BYTES as u64 + bytes <= self.half_bytes
    }

    fn may_turn(&self) -> bool {
        self.stated > self.last_in_other && !self.must_stay
    }

    /// Takes all that is buffered. A frame without records only says what is no longer needed.
    /// `None` if there is nothing to write, or if the last job has yet to be finished.
    pub fn begin_write(&mut self) -> Option<RedoWrite<T>> {
        if self.buffered.is_empty() && self.stated == self.needed_from && !self.must_stay {
            return None;
        }
        let writer = self.writer.take()?;
        let (jobs, bytes) = (mem::take(&mut self.buffered), mem::take(&mut self.buffered_bytes));
        // Turning before the file is full keeps the files of a slow writer small.
        let is_partly_settled = self.needed_from > self.last_in_other + 1;
        let wants_turn = is_partly_settled || !self.fits(self.place.position, bytes);
        if wants_turn && self.may_turn() && !jobs.is_empty() {
            self.place = Place { half: 1 - self.place.half, position: FIRST_FRAME };
            self.last_in_other = self.last;
            self.settle();
        }
        let (place, header) =
            (self.place, Header { number: self.last + 1, needed_from: self.needed_from });
        self.place.position += HEADER_BYTES as u64 + bytes;
        self.has_files = true;
        Some(RedoWrite { writer, work: Work::Frame { place, header }, jobs, result: Ok(()) })
    }

    /// Gives the jobs that are durable now. After an error it has none left: all are refused.
    pub fn finish_write(
        &mut self,
        outcome: RedoOutcome<T>,
    ) -> Result<Vec<T>, (WriteError, Refused<T>)> {
        let RedoWrite { writer, work, jobs, result } = outcome.0;
        self.writer = Some(writer);
        match (work, result) {
            (Work::Frame { header, .. }, Ok(())) => {
                (self.last, self.stated, self.must_stay) =
                    (header.number, header.needed_from, false);
            }
            (Work::Removal { .. }, Ok(())) => {
                (self.has_files, self.must_stay, self.place.position) = (false, false, FIRST_FRAME);
                (self.last_in_other, self.needed_from, self.stated) =
                    (self.last, self.last + 1, self.last + 1);
            }
            (work, Err(error)) => {
                if let Work::Frame { place, .. } = work {
                    (self.place, self.must_stay) = (place, true);
                }
                self.buffered_bytes = 0;
                let all = jobs.into_iter().chain(self.buffered.drain(..));
                return Err((error, all.map(|(tag, job)| (tag, job.sync)).collect()));
            }
        }
        let note = |(tag, RedoJob { record, file, .. })| {
            let files = self.unsettled.entry(record.row.group).or_default();
            if files.last().is_none_or(|last| !Arc::ptr_eq(last, &file)) {
                files.push(file);
            }
            tag
        };
        Ok(jobs.into_iter().map(note).collect())
    }

    /// Whether it has records that no settlement has taken on.
    pub fn has_unsettled(&self) -> bool {
        !self.unsettled.is_empty()
    }

    /// Has all records settled, without waiting for the file to fill.
    pub fn settle(&mut self) {
        self.is_settlement_due = true;
    }

    /// The next syncs of segments. Any number of these jobs may run at once.
    pub fn begin_settling(&mut self) -> Option<FileSync> {
        if self.settlement.is_none()
            && mem::take(&mut self.is_settlement_due)
            && self.has_unsettled()
        {
            let waiting = mem::take(&mut self.unsettled).into_values().flatten().collect();
            self.settlement = Some(Settlement { through: self.last, waiting, running: 0 });
        }
        let settlement = self.settlement.as_mut().filter(|it| !it.waiting.is_empty())?;
        settlement.running += 1;
        let mut files =
            settlement.waiting.split_off(settlement.waiting.len().saturating_sub(SETTLE_FILES));
        files.retain(|_| !Bug::RedoReusedEarly.is_planted());
        Some(FileSync(files))
    }

    /// One of those jobs has succeeded.
    pub fn finish_settling(&mut self) {
        self.settlement.as_mut().expect("a job was out").running -= 1;
        if let Some(done) = self.settlement.take_if(|it| it.running == 0 && it.waiting.is_empty()) {
            self.needed_from = done.through + 1;
        }
    }

    /// Whether no record is buffered, being written, or needed.
    fn is_settled(&self) -> bool {
        self.writer.is_some()
            && self.buffered.is_empty()
            && !self.has_unsettled()
            && self.settlement.is_none()
    }

    /// The removal of its files, once their last frame says that none is needed. A later frame
    /// makes them again.
    pub fn begin_removal(&mut self) -> Option<RedoWrite<T>> {
        if !self.has_files || !self.is_settled() || self.stated != self.needed_from {
            return None;
        }
        let (writer, work) = (self.writer.take()?, Work::Removal { last_half: self.place.half });
        Some(RedoWrite { writer, work, jobs: Vec::new(), result: Ok(()) })
    }
}
