//! When a replica writes, syncs and saves, and what it may acknowledge as a result.

use super::{Replica, Status};
use crate::log::Cut;
use crate::planted::Bug;
use crate::{Durability, Entry, Offset, OpNumber, Output, WriteId};

impl Replica {
    pub(super) fn save(&mut self) -> WriteId {
        self.hard.mark = self.log.synced().op;
        self.hard.commit = self.log.commit().op.min(self.hard.mark);
        self.timers.marked_at = self.timers.now;
        let id = self.next_id();
        self.journal.begin(id, self.hard);
        let configuration = self.setup.configuration.clone();
        self.outputs.push(Output::Save { id, state: self.hard, configuration });
        id
    }

    pub(super) fn append(&mut self, entry: Entry) {
        let id = self.next_id();
        self.log.append(id, &entry);
        self.outputs.push(Output::Append { id, entry });
        self.timers.appended_at = self.timers.now;
        self.timers.dirty_since.get_or_insert(self.timers.now);
        // Raised well before it is reached, so that steady writes never wait for the journal.
        self.raise_ceiling(self.setup.limits.ceiling_step.div_ceil(2));
    }

    fn raise_ceiling(&mut self, headroom: u64) {
        let end = self.log.head().end_offset.0;
        if end + headroom > self.hard.ceiling.0 {
            self.hard.ceiling = Offset(end + self.setup.limits.ceiling_step);
            self.save();
        }
    }

    pub(super) fn on_append_failed(&mut self) {
        self.log.roll_back(self.log.written().op);
        // Undoing a partial write is a cut like any other, and a power cut could revive its bytes.
        self.log.cut = Some(Cut::Unsynced(self.next_id()));
        match &mut self.status {
            Status::Backup(backup) => backup.failed_at = Some(self.timers.now),
            // The backups may have the entry, so its op must not be used again in this view.
            Status::Primary(_) => self.resign("it cannot write its log"),
            Status::Starting(_) => self.withdraw("it cannot write the gap in its log"),
            _ => {}
        }
    }

    /// Drops the entries above `op`: from memory now, and from the disk once that is safe.
    pub(super) fn cut(&mut self, op: OpNumber) {
        self.log.roll_back(op);
        self.hard.log_view_op = self.hard.log_view_op.min(op);
        self.log.cut = Some(Cut::AfterSave(self.save()));
    }

    pub(super) fn commit_through(&mut self, op: OpNumber) -> bool {
        let rose = self.log.commit_through(op);
        if rose {
            self.outputs.push(Output::Commit(self.log.commit().op));
        }
        rose
    }

    /// Whether this replica is trusted and holds the starting log of its view, durably so.
    pub(super) fn is_current(&self) -> bool {
        self.hard.suspicion.is_none()
            && self.hard.log_view == self.hard.view
            && self.journal.backs(&self.hard)
    }

    /// Declares that the log is synced through `start`, where the current view began.
    pub(super) fn adopt_log_view(&mut self, start: OpNumber) {
        assert!(self.log.cut.is_none() && self.log.synced().op >= start, "{:?}", self.log);
        self.hard.log_view = self.hard.view;
        self.hard.log_view_op = start;
        self.end_suspicion();
        // A replica that has just copied entries may have acknowledged them before it forgot.
        self.raise_ceiling(0);
        self.save();
    }

    /// How much of the log this replica may now vouch for. Primary and backups share this rule.
    pub(super) fn acknowledgeable(&self) -> Option<OpNumber> {
        let stored = match self.durability() {
            Durability::Replicated => match self.log.before_barrier() {
                Some(before) if !Bug::UnsyncedBarrier.is_planted() => {
                    before.min(self.log.written())
                }
                _ => self.log.written(),
            },
            Durability::Persisted if Bug::AckBeforeSync.is_planted() => self.log.written(),
            Durability::Persisted => self.log.synced(),
        };
        // A restart trusts a log that reaches the ceiling. Entries that take no offsets could be
        // missing from such a log, so at the ceiling itself only synced ones count.
        let ceiling = self.journal.ceiling();
        let covered = stored.end_offset < ceiling
            || (stored.end_offset == ceiling && stored == self.log.synced())
            || Bug::AckAboveCeiling.is_planted();
        (self.is_current() && covered).then_some(stored.op)
    }

    pub(super) fn flush_durability(&mut self) {
        if let Some(Cut::AfterSave(save)) = self.log.cut
            && self.journal.is_saved(save)
        {
            self.log.cut = Some(Cut::Unsynced(self.next_id()));
            self.outputs.push(Output::Cut(self.log.head().op));
        }
        if self.log.can_sync() && self.wants_sync() {
            let id = self.next_id();
            self.log.begin_sync(id);
            self.timers.sync_began_at = self.timers.now;
            (self.timers.dirty_since, self.is_hastened) = (None, false);
            self.outputs.push(Output::Sync(id));
        }
        self.raise_ceiling(0);

        let limits = self.setup.limits;
        let closed = matches!(self.status, Status::Closed);
        let idle = closed || self.timers.is_due(Some(self.timers.appended_at), limits.idle_ticks);
        let end = self.log.head().end_offset;
        // A suspect keeps its ceiling: it is the only bound on what it has forgotten.
        if idle && self.hard.ceiling > end && self.log.is_synced() && self.hard.suspicion.is_none()
        {
            self.hard.ceiling = end;
            self.save();
        }
        let mark_due = closed || self.timers.is_due(Some(self.timers.marked_at), limits.mark_ticks);
        if mark_due && self.is_mark_stale() && self.journal.is_idle() {
            self.save();
        }
    }

    pub(super) fn is_mark_stale(&self) -> bool {
        let synced = self.log.synced().op;
        (self.hard.mark, self.hard.commit) != (synced, self.log.commit().op.min(synced))
    }

    fn wants_sync(&self) -> bool {
        let limits = self.setup.limits;
        let awaited = match &self.status {
            Status::Primary(_) => false,
            Status::Backup(backup) => self
                .catch_up_goal(backup)
                .is_some_and(|goal| self.log.synced().op < goal && goal <= self.log.written().op),
            // Whoever leads the next view will need this log synced, so start now.
            _ => true,
        };
        awaited
            || self.is_hastened
            || (self.log.before_barrier().is_some() && !Bug::UnsyncedBarrier.is_planted())
            || self.durability() == Durability::Persisted
            || self.log.cut.is_some()
            || self.log.unsynced_bytes() >= limits.sync_bytes
            || self.timers.is_due(self.timers.dirty_since, limits.sync_ticks)
    }

    /// Whether, after [`Input::Close`](crate::Input::Close), nothing is left to make durable.
    pub fn is_closed(&self) -> bool {
        matches!(self.status, Status::Closed)
            && self.log.is_synced()
            && self.journal.is_idle()
            && !self.is_mark_stale()
    }
}
