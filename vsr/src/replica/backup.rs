//! A backup: it makes its log a prefix of the primary's, extends it, and says how far it is.

use super::{Replica, Status};
use crate::planted::Bug;
use crate::{Body, Durability, NodeId, OpNumber, Prepare, PrepareOk, StartView, Trust, ViewTable};

#[derive(Debug)]
pub(super) struct Backup {
    /// The last op of the view's starting log.
    start: OpNumber,
    /// The view of every entry that the primary has or will make.
    pub(super) views: ViewTable,
    pub(super) heard_at: u64,
    /// The last `Prepare` [was calm](Prepare::is_calm).
    pub(super) is_calm: bool,
    /// When an append last failed. Entries are ignored for a while, or the primary would resend
    /// them as fast as they fail.
    pub(super) failed_at: Option<u64>,
    pub(super) commit: OpNumber,
    /// The primary's.
    pub(super) base: OpNumber,
    round: u64,
    missed: bool,
    /// The last `Prepare` was a lull at the end of this log, and nothing has happened since.
    pub(super) is_lulled: bool,
    /// The last answer and its time. `None` when another is owed.
    answered: Option<(PrepareOk, u64)>,
}

impl Replica {
    pub(super) fn on_start_view(&mut self, from: NodeId, message: StartView) {
        let StartView { start, mut views, pardon } = message;
        let consistent = views
            .rows()
            .last()
            .map_or(start == OpNumber(0), |last| last.op <= start && last.view <= self.hard.view);
        if from != self.primary_id() || !consistent {
            return self.violation(from, "its StartView describes no log of this view");
        }
        if let Status::ViewChange(_) = self.status {
            views.push(start.next(), self.hard.view);
            // Only what is shown to differ is cut. The rest may be committed, and this may be one
            // of its last copies if the view ends before the transfer does.
            let head = self.log.head().op;
            let common = self.log.views.common_prefix(head, &views);
            if common < self.log.commit().op {
                return self.violation(from, "its StartView lacks committed entries");
            }
            let kept =
                if Bug::TruncateOnTransfer.is_planted() { self.log.commit().op } else { common };
            if kept < head && !Bug::KeepDivergedTail.is_planted() {
                self.cut(kept);
            }
            self.forget_pre_votes();
            self.timers.withdrew_at = None;
            self.sleep.has_lulled = false;
            self.status = Status::Backup(Backup {
                start,
                views,
                heard_at: self.timers.now,
                is_calm: false,
                failed_at: None,
                commit: OpNumber(0),
                base: OpNumber(0),
                round: 0,
                missed: false,
                is_lulled: false,
                answered: None,
            });
        }
        let Status::Backup(backup) = &mut self.status else { return };
        backup.heard_at = self.timers.now;
        backup.answered = None;
        if self.hard.suspicion.is_some() && pardon == Some(self.setup.nonce) {
            self.recovery.target = Some(backup.start);
        }
    }

    pub(super) fn on_prepare(&mut self, from: NodeId, prepare: Prepare) {
        if from != self.primary_id() {
            return self.violation(from, "it sends entries but is not the primary");
        }
        let Status::Backup(backup) = &mut self.status else { return };
        backup.heard_at = self.timers.now;
        backup.is_calm = prepare.is_calm();
        backup.commit = backup.commit.max(prepare.commit);
        backup.base = backup.base.max(prepare.base);
        backup.round = backup.round.max(prepare.round);
        backup.is_lulled = prepare.lull && prepare.after == self.log.head().op;
        if prepare.entries.is_empty() {
            backup.answered = None;
        }
        // An entry must not reach the disk before the view that it belongs to.
        let ready = self.log.cut.is_none() && self.journal.has_view(self.hard.view);
        if !ready || !self.timers.is_due(backup.failed_at, self.setup.limits.heartbeat_ticks) {
            return;
        }
        let head = self.log.head();
        if prepare.after > head.op {
            backup.missed = !Bug::NoResend.is_planted();
            return;
        }

        let mut entries = prepare.entries;
        entries.retain(|entry| entry.op > head.op);
        let continues = entries.iter().try_fold(head, |last, entry| {
            let follows = (entry.op, entry.base_offset) == (last.op.next(), last.end_offset)
                && entry.end_offset >= entry.base_offset;
            let belongs = backup.views.view_of(entry.op) == Some(entry.view);
            (follows && belongs).then_some(entry.position())
        });
        if continues.is_none() {
            return self.violation(from, "its entries do not continue the view's log");
        }
        for entry in entries {
            self.append(entry);
        }
    }

    /// The op to sync before this backup counts in its view. `None` if it counts already, or is a
    /// suspect that does not know yet.
    pub(super) fn catch_up_goal(&self, backup: &Backup) -> Option<OpNumber> {
        match self.hard.suspicion {
            Some(_) if Bug::TrustBeforeCopy.is_planted() => {
                self.recovery.target.and(Some(backup.start))
            }
            Some(_) => self.recovery.target.map(|target| target.max(backup.start)),
            None => (self.hard.log_view < self.hard.view).then_some(backup.start),
        }
    }

    pub(super) fn flush_backup(&mut self) {
        let Status::Backup(backup) = &self.status else { return };
        if self.log.cut.is_some() {
            return;
        }
        let (start, commit) = (backup.start, backup.commit);
        if self.catch_up_goal(backup).is_some_and(|goal| self.log.synced().op >= goal) {
            self.adopt_log_view(start);
        }
        self.commit_through(commit);
        self.answer_primary();
    }

    fn answer_primary(&mut self) {
        let acknowledged = self.acknowledgeable();
        let is_persisted = self.durability() == Durability::Persisted;
        let asleep = matches!(&self.status, Status::Backup(backup) if self.backup_rests(backup));
        let willing = self.would_lead();
        let Status::Backup(backup) = &mut self.status else { return };
        let ok = PrepareOk {
            received: self.log.written().op,
            acknowledged,
            round: backup.round,
            missed: backup.missed,
            trust: match (self.hard.suspicion, self.recovery.target) {
                (None, _) => Trust::Trusted,
                (Some(_), Some(_)) => Trust::Copying,
                (Some(_), None) => Trust::Suspect,
            },
            willing,
            full: self.full,
            asleep,
        };
        if let Some((last, at)) = backup.answered {
            // Where a sync is under way, its acknowledgement can carry the receipt too.
            let syncing = is_persisted && acknowledged.is_some();
            let recent = !self.timers.is_due(Some(at), self.setup.limits.heartbeat_ticks);
            let received = if syncing && recent { ok.received } else { last.received };
            if ok == (PrepareOk { received, missed: false, ..last }) {
                return;
            }
        }
        backup.answered = Some((ok, self.timers.now));
        backup.missed = false;
        self.send(self.primary_id(), Body::PrepareOk(ok));
    }
}
