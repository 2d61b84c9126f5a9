//! An idle group stops its clocks and its heartbeats.
//!
//! The primary marks its heartbeats as a *lull*. A backup with nothing left to do answers that it is
//! asleep, and the primary sleeps once all that it reaches have said so.
//!
//! Sleep only stops time, so no promise of safety depends on it. Progress depends on one rule:
//! whoever is awake and needs another replica keeps saying so. Then no message about sleep matters
//! if it is lost, late or repeated.

use super::backup::Backup;
use super::primary::Primary;
use super::{Replica, Status};
use crate::{Message, NodeId, Output, Trust};

#[derive(Debug, Default)]
pub(super) struct Sleep {
    /// As of the last flush, if no input has come since.
    pub(super) is_asleep: bool,
    /// Backups may be asleep on this replica's word, and have not yet heard of a later primary.
    pub(super) has_lulled: bool,
    /// When it last called, or had no need to.
    called_at: u64,
}

impl Replica {
    /// Whether this replica needs no [`Input::Tick`](crate::Input::Tick), and ignores any. Ask after
    /// a flush. Its log is then synced, and its journal has the mark and the lowered ceiling.
    pub fn is_asleep(&self) -> bool {
        self.sleep.is_asleep
    }

    /// Something has changed, so the primary and its backups must agree to sleep once more.
    pub(super) fn wake(&mut self) {
        match &mut self.status {
            Status::Backup(backup) => backup.is_lulled = false,
            Status::Primary(primary) => {
                for follower in &mut primary.followers {
                    if follower.asleep_at.take().is_some() {
                        follower.sent_at = None;
                    }
                }
            }
            _ => {}
        }
    }

    pub(super) fn on_wake(&mut self, from: NodeId) {
        if from == self.primary_id() || self.setup.id == self.primary_id() {
            self.wake();
        }
    }

    pub(super) fn flush_sleep(&mut self) {
        self.call_sleepers();
        self.sleep.is_asleep = match &self.status {
            Status::Backup(backup) => self.backup_rests(backup),
            Status::Primary(primary) => self.primary_rests(primary),
            _ => false,
        };
        if self.sleep.is_asleep {
            self.held.shrink_to_fit();
            self.journal.shrink();
            self.log.shrink();
        }
    }

    /// Whether the disk has all there is, and no timer has anything left to do.
    fn is_settled(&self) -> bool {
        let head = self.log.head();
        self.hard.ceiling <= head.end_offset
            && self.log.commit() == head
            && self.log.is_synced()
            && !self.log.is_syncing()
            && self.journal.is_idle()
            && !self.is_mark_stale()
            && self.is_current()
            && !self.hard.waiver.is_open()
            && self.pre_votes.is_empty()
            && self.upcoming.is_none()
    }

    pub(super) fn backup_rests(&self, backup: &Backup) -> bool {
        backup.is_lulled && self.is_settled() && !self.wants_view_change()
    }

    /// Whether a primary's heartbeats should invite its backups to sleep.
    pub(super) fn lulls(&self) -> bool {
        let Status::Primary(primary) = &self.status else { return false };
        let head = Some(self.log.head().op);
        let mut reachable = primary.followers.iter().filter(|f| self.reachable.contains(&f.node));
        primary.established
            && self.is_settled()
            && reachable.all(|follower| {
                let stream = follower.stream.as_ref();
                follower.acknowledged == head && stream.is_some_and(|s| s.trust == Trust::Trusted)
            })
            && !self.awaits_handover(primary)
            // No write would wake it to hear that they have room again, since writes are refused.
            && self.full_backups_in_the_way().is_empty()
    }

    fn primary_rests(&self, primary: &Primary) -> bool {
        let head = Some(self.log.head().op);
        let mut reachable = primary.followers.iter().filter(|f| self.reachable.contains(&f.node));
        reachable.all(|follower| follower.asleep_at == head)
            && !primary.is_confirming()
            && self.reaches_quorum()
            && self.lulls()
    }

    /// Wakes those who would take this replica's silence for sleep.
    fn call_sleepers(&mut self) {
        let heartbeat = self.setup.limits.heartbeat_ticks;
        let is_mute = || {
            matches!(self.status, Status::Closed)
                || !self.journal.backs(&self.hard)
                || self.abstains()
        };
        let primary = self.primary_id();
        let must_call = match &self.status {
            // Its primary may have slept on an answer that no longer holds.
            Status::Backup(backup) => {
                let pace = if backup.is_calm { self.setup.limits.calm_ticks() } else { heartbeat };
                self.timers.is_due(Some(backup.heard_at), pace + 1) && !self.backup_rests(backup)
            }
            // Otherwise its heartbeats, pre-votes or votes do the waking.
            _ => self.sleep.has_lulled && is_mute(),
        };
        if must_call && !self.timers.is_due(Some(self.sleep.called_at), heartbeat) {
            return;
        }
        self.sleep.called_at = self.timers.now;
        let is_backup = matches!(self.status, Status::Backup(_));
        for &to in self.setup.configuration.nodes().iter().filter(|_| must_call) {
            if to != self.setup.id && (to == primary || !is_backup) {
                self.outputs.push(Output::Send { to, message: Message::wake() });
            }
        }
    }
}
