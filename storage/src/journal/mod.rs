//! A shard's journal: the records of all its groups, committed together and kept in two copies.
//!
//! A commit is confirmed only when both copies have synced it, so either copy alone holds all that
//! was confirmed. A commit that failed or was interrupted may or may not be found after a restart.

mod frame;
mod generation;
mod inspect;
mod recovery;
mod start;
mod writer;

use std::collections::BTreeMap;
use std::mem;
use std::path::Path;

pub(crate) use self::generation::{latest, redo_path, redo_shard_in};
pub(crate) use self::inspect::inspect;
use self::writer::Writer;
use crate::{DataDir, GroupId, GroupRecord, WriteError};

/// What the journals of a node hold.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JournalState {
    /// The latest record of each group.
    pub groups: BTreeMap<GroupId, GroupRecord>,
    /// The highest offset of the metadata at which a deletion was noted, and at least the id of
    /// every topic that was put with `deleting` set. It outlives the record, so that a creation
    /// replayed from old metadata is not taken for a new one.
    pub deleted_through: u64,
}

/// The next record of some groups; `None` removes the group.
type Changes = BTreeMap<GroupId, Option<GroupRecord>>;

impl JournalState {
    fn apply(&mut self, changes: Changes, deleted_through: u64) {
        self.deleted_through = self.deleted_through.max(deleted_through);
        for (group, record) in changes {
            match record {
                Some(record) => self.groups.insert(group, record),
                None => self.groups.remove(&group),
            };
        }
    }
}

/// One shard's journal. Made by [`Journal::start`].
pub struct Journal {
    /// At most one change for each group, which bounds it.
    buffered: Changes,
    deleted_through: u64,
    /// Away while a job is out.
    writer: Option<Writer>,
}

impl Journal {
    /// Where it lies, with its generation and shard. It must not be in a commit.
    pub(crate) fn home(&self) -> (&DataDir, &Path, (u64, u32)) {
        self.writer.as_ref().expect("no commit is running").home()
    }

    /// Buffers a group's record for the next commit, in place of any that is waiting.
    pub fn put(&mut self, group: GroupId, record: GroupRecord) {
        if record.deleting {
            self.deleted_through = self.deleted_through.max(group.topic);
        }
        self.buffered.insert(group, Some(record));
    }

    /// Raises [`JournalState::deleted_through`] with the next commit.
    pub fn note_deletion(&mut self, metadata_offset: u64) {
        self.deleted_through = self.deleted_through.max(metadata_offset);
    }

    /// Buffers the removal of a group's record.
    pub fn remove(&mut self, group: GroupId) {
        self.buffered.insert(group, None);
    }

    /// Takes all that is buffered. `None` if that is nothing, or if the last job's outcome has
    /// not reached [`finish_commit`](Self::finish_commit).
    pub fn begin_commit(&mut self) -> Option<CommitJob> {
        if self.buffered.is_empty() {
            return None;
        }
        let writer = self.writer.take()?;
        let changes = mem::take(&mut self.buffered);
        Some(CommitJob { writer, changes, deleted_through: self.deleted_through })
    }

    /// `Ok` if the job's records are durable. Otherwise they are buffered again, except where a
    /// newer one is waiting.
    pub fn finish_commit(&mut self, outcome: CommitOutcome) -> Result<(), WriteError> {
        let CommitOutcome { job, result } = outcome;
        assert!(self.writer.is_none(), "the outcome is from another journal");
        self.writer = Some(job.writer);
        if result.is_err() {
            for (group, record) in job.changes {
                self.buffered.entry(group).or_insert(record);
            }
        }
        result
    }
}

/// The blocking part of a commit.
#[must_use = "the journal commits nothing more until this job's outcome is given back"]
pub struct CommitJob {
    writer: Writer,
    changes: Changes,
    deleted_through: u64,
}

impl CommitJob {
    /// Writes one frame to both copies and syncs them.
    pub fn run(mut self) -> CommitOutcome {
        let result = self.writer.commit(&self.changes, self.deleted_through);
        CommitOutcome { job: self, result }
    }
}

/// What a [`CommitJob`] gives back to [`Journal::finish_commit`].
#[must_use = "the journal commits nothing more until this is given back"]
pub struct CommitOutcome {
    job: CommitJob,
    result: Result<(), WriteError>,
}
