//! A primary that is answered but cannot commit makes way for another.
//!
//! Its heartbeats hold the backups that it reaches, and those may make a working quorum with
//! replicas that it does not. Those may also be dead, so making way must not keep a slow quorum
//! from ever finishing: catching up counts as progress, and each try waits longer than the last.

use super::follower::Follower;
use super::primary::Primary;
use super::{Replica, Status};
use crate::{NodeId, OpNumber, PrepareOk, Trust};

/// How many silences a primary stays without progress. It is generous, since a read for a backup
/// also waits for its turn on a link that other groups are using.
const PATIENCE: u64 = 4;
/// As for the timeout of a view change.
const MAX_DOUBLINGS: u32 = 3;

impl Replica {
    pub(super) fn check_progress(&mut self) {
        let Status::Primary(primary) = &self.status else { return };
        let awaits_commit = !primary.established || self.log.commit().op < self.log.head().op;
        let full = self.full_backups_in_the_way();
        let is_in_the_way = |f: &&Follower| full.contains(&f.node) || self.is_held_up(primary, f);
        let in_the_way = primary.followers.iter().filter(is_in_the_way).map(|f| f.bit).sum::<u64>();
        // If the rest make no quorum, a view change would only stop the readers too.
        let others_may_do_better = self.quorums().is_met(!(primary.bit | in_the_way));
        let patience = self.patience() << self.timers.stalls;

        let Status::Primary(primary) = &mut self.status else { return };
        if !others_may_do_better || !awaits_commit {
            primary.progressed_at = self.timers.now;
        }
        // Records are refused while full backups are in the way. Control entries still commit, from
        // the reserve, so commits say nothing here.
        if !others_may_do_better || full.is_empty() {
            primary.had_room_at = self.timers.now;
        }
        if self.timers.is_due(Some(primary.progressed_at), patience) {
            self.timers.stalls = MAX_DOUBLINGS.min(self.timers.stalls + 1);
            self.withdraw("its entries do not commit");
        } else if self.timers.is_due(Some(primary.had_room_at), patience) {
            self.timers.made_way_at = Some(self.timers.now);
            self.resign("the replicas that it reaches have no room");
        }
    }

    /// One that has made way for lack of room still votes, since readers need it if the others are
    /// dead. But a full backup must not choose it again, nor hand the group back to it.
    pub(super) fn would_lead(&self) -> bool {
        self.willing && self.timers.is_due(self.timers.made_way_at, self.patience())
    }

    /// Called before the answer is taken in. Entries beyond the awaited one do not count, or a
    /// trickle of writes to a backup whose syncs hang would pass for progress.
    pub(super) fn note_catching_up(&mut self, from: NodeId, ok: &PrepareOk) {
        let Status::Primary(primary) = &self.status else { return };
        let (counts, awaited) = (self.counts(from), self.awaited(primary));
        let Status::Primary(primary) = &mut self.status else { return };
        let stream = primary.follower(from).and_then(|follower| follower.stream.as_ref());
        if counts && stream.is_some_and(|stream| stream.received < ok.received.min(awaited)) {
            primary.progressed_at = self.timers.now;
        }
    }

    /// Called when a quorum has come further, before the commit number follows.
    pub(super) fn note_commit(&mut self) {
        let patience = self.patience();
        let Status::Primary(primary) = &mut self.status else { return };
        // The starting log may have been synced during the election, and so shows no speed.
        let is_write = self.log.commit().op >= primary.start && self.log.head().op > primary.start;
        if is_write && !self.timers.is_due(Some(primary.progressed_at), patience) {
            self.timers.stalls = 0;
        }
        primary.progressed_at = self.timers.now;
    }

    /// Commits may go on without a backup that cannot catch up, but it would never be a spare again.
    /// With the metadata, its node could not even make new partitions.
    pub(super) fn strands_a_backup(&self, primary: &Primary) -> bool {
        let mut failures =
            primary.followers.iter().filter_map(|it| it.stream.as_ref()?.failed_load);
        failures.any(|failure| failure.at - failure.since >= self.patience())
    }

    fn patience(&self) -> u64 {
        PATIENCE * self.setup.limits.silence_ticks
    }

    /// The op that a quorum must acknowledge next.
    fn awaited(&self, primary: &Primary) -> OpNumber {
        if primary.established { self.log.commit().op.next() } else { primary.start }
    }

    /// Whether a backup waits only for its own disk, as it would under any primary. One that has
    /// fallen silent may have acknowledged long ago.
    fn is_held_up(&self, primary: &Primary, follower: &Follower) -> bool {
        let awaited = self.awaited(primary);
        let stream = follower.stream.as_ref();
        stream.is_some_and(|stream| stream.trust == Trust::Trusted && stream.received >= awaited)
            && follower.acknowledged < Some(awaited)
            && !self.timers.is_due(Some(follower.counted_at), self.setup.limits.silence_ticks)
    }
}
