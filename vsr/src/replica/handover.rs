//! A planned change of primary: before a stop, back to the preferred replica, or for the sake of a
//! backup for which this one cannot read its log.
//!
//! The primary takes no requests until its successor has the whole log, so the successor wins the
//! view change and no client is left with an unknown outcome.

use super::follower::Follower;
use super::primary::{Handover, Primary};
use super::{Replica, Status};
use crate::NodeId;

impl Replica {
    pub(super) fn flush_handover(&mut self) {
        let Status::Primary(primary) = &self.status else { return };
        let begun = || Some(Handover { to: self.successor(primary)?, began_at: self.timers.now });
        let Some(handover) = primary.handover.or_else(begun) else { return };

        let head = self.log.head().op;
        let Status::Primary(primary) = &mut self.status else { return };
        primary.handover = Some(handover);
        let expired = self.timers.is_due(Some(handover.began_at), self.setup.limits.handover_ticks);
        let stream = primary.follower(handover.to).and_then(|follower| follower.stream.as_mut());
        match stream.filter(|stream| stream.fit_since.is_some()) {
            Some(stream) if stream.received == head && self.log.commit().op == head => {
                let view = self.setup.configuration.next_view_of(handover.to, self.hard.view);
                self.enter_view_change(view);
            }
            Some(stream) if expired => {
                stream.fit_since = None;
                primary.handover = None;
            }
            Some(_) => {}
            None => primary.handover = None,
        }
    }

    /// The backup that should take over now, if any.
    fn successor(&self, primary: &Primary) -> Option<NodeId> {
        let preferred = self.setup.configuration.nodes()[0];
        let willing = self.willing && self.counts(self.setup.id) && !self.strands_a_backup(primary);
        if !primary.established || (willing && preferred == self.setup.id) {
            return None;
        }
        let patience = if willing { self.setup.limits.return_ticks } else { 0 };
        let is_fit = |follower: &&Follower| {
            follower.stream.as_ref().is_some_and(|stream| {
                let steady =
                    stream.fit_since.is_some() && self.timers.is_due(stream.fit_since, patience);
                let keeps_up = stream.sent == self.log.head().op && follower.acknowledged.is_some();
                steady
                    && keeps_up
                    && self.reachable.contains(&follower.node)
                    && self.counts(follower.node)
            })
        };
        let mut fit = primary.followers.iter().filter(is_fit).map(|follower| follower.node);
        match willing {
            true => fit.find(|&node| node == preferred && self.is_preferred_steady),
            false => fit.min_by_key(|&node| node == preferred && !self.is_preferred_steady),
        }
    }

    /// Whether a handover is under way, or only waits for its time.
    pub(super) fn awaits_handover(&self, primary: &Primary) -> bool {
        let preferred = self.setup.configuration.nodes()[0];
        let returns = self.setup.limits.return_ticks < u64::MAX && self.is_preferred_steady;
        let may_succeed = |follower: &Follower| {
            ((returns && follower.node == preferred)
                || !self.willing
                || !self.counts(self.setup.id))
                && self.counts(follower.node)
                && self.reachable.contains(&follower.node)
                && follower.stream.as_ref().is_some_and(|stream| stream.fit_since.is_some())
        };
        primary.handover.is_some() || primary.followers.iter().any(may_succeed)
    }

    /// Whether an unwilling replica still has a part to play in finding its successor.
    pub fn is_handing_over(&self) -> bool {
        match &self.status {
            Status::Primary(primary) => primary.followers.iter().any(|follower| {
                self.counts(follower.node)
                    && follower.stream.as_ref().is_some_and(|stream| stream.fit_since.is_some())
            }),
            Status::ViewChange(_) | Status::Starting(_) => !self.wants_view_change(),
            Status::Backup(_) | Status::Resigned | Status::Closed => false,
        }
    }
}
