//! Group commit for a shard's journal: whatever is saved during one commit shares the next.

use std::collections::BTreeMap;

use stamplog_storage::{CommitOutcome, GroupId, GroupRecord, Journal, WriteError};
use stamplog_vsr::WriteId;

use super::jobs::{Done, Jobs};

/// What waits for a record to be durable.
#[derive(Clone, Copy)]
pub(super) enum Awaiting {
    Save(WriteId),
    /// A stalled replica's log may be opened, which destroys the evidence for this record.
    Verdict,
    /// The group's files may go only once a restart would finish the job.
    Removal,
}

/// What waits for one commit.
#[derive(Default)]
pub(super) struct Waiting {
    pub(super) records: BTreeMap<GroupId, Awaiting>,
    /// Cuts wait for these redo epochs.
    pub(super) epochs: BTreeMap<GroupId, u64>,
}

pub(super) struct JournalWriter {
    journal: Journal,
    buffered: Waiting,
    committing: Waiting,
    /// The last commit failed, and the next waits for a tick.
    paused: bool,
    /// No commit has succeeded since one failed.
    pub(super) is_failing: bool,
}

impl JournalWriter {
    pub(super) fn new(journal: Journal) -> Self {
        Self {
            journal,
            buffered: Waiting::default(),
            committing: Waiting::default(),
            paused: false,
            is_failing: false,
        }
    }

    pub(super) fn put(&mut self, group: GroupId, record: GroupRecord, awaiting: Awaiting) {
        self.journal.put(group, record);
        self.buffered.records.insert(group, awaiting);
    }

    pub(super) fn put_epoch(&mut self, group: GroupId, record: GroupRecord) {
        self.buffered.epochs.insert(group, record.redo_epoch);
        self.journal.put(group, record);
    }

    pub(super) fn note_deletion(&mut self, metadata_offset: u64) {
        self.journal.note_deletion(metadata_offset);
    }

    pub(super) fn remove(&mut self, group: GroupId) {
        self.journal.remove(group);
    }

    pub(super) fn on_tick(&mut self) {
        self.paused = false;
    }

    pub(super) fn commit(&mut self, jobs: &mut Jobs) {
        if !self.paused
            && let Some(job) = self.journal.begin_commit()
        {
            self.committing = std::mem::take(&mut self.buffered);
            jobs.start(move || Done::Journal(job.run()));
        }
    }

    /// Gives what is durable now.
    pub(super) fn on_committed(&mut self, outcome: CommitOutcome) -> Result<Waiting, WriteError> {
        let mut committed = std::mem::take(&mut self.committing);
        if let Err(error) = self.journal.finish_commit(outcome) {
            committed.records.append(&mut self.buffered.records);
            committed.epochs.append(&mut self.buffered.epochs);
            self.buffered = committed;
            (self.paused, self.is_failing) = (true, true);
            return Err(error);
        }
        self.is_failing = false;
        Ok(committed)
    }
}
