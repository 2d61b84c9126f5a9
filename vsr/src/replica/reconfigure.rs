//! Going from one configuration to a later one.
//!
//! A replica enters an epoch together with a new view. So a view that starts in it is higher than
//! any that a quorum of the epoch before has voted for, and no two epochs share a primary's view.
//!
//! The primary goes first, once its entries have committed, so that no client is left with an
//! unknown outcome. Its backups follow it, or go by themselves if it takes too long.

use super::{Replica, Status};
use crate::{Configuration, Incarnation, Message, NodeId, Output, Quorums, Suspicion};

/// A later configuration, which the replica has not entered.
#[derive(Debug)]
pub(super) struct Upcoming {
    configuration: Configuration,
    known_at: u64,
    /// The primary has gone there.
    is_led: bool,
}

impl Replica {
    pub(super) fn on_configuration(&mut self, from: Option<NodeId>, configuration: Configuration) {
        let (epoch, own) = (configuration.epoch(), self.setup.configuration.epoch());
        if epoch <= own {
            return from
                .filter(|_| epoch < own)
                .into_iter()
                .for_each(|to| self.show_configuration(to));
        }
        self.wake();
        let (known_at, is_led) = (self.timers.now, from == Some(self.primary_id()));
        let upcoming = Upcoming { configuration: configuration.clone(), known_at, is_led };
        let upcoming = self.upcoming.get_or_insert(upcoming);
        upcoming.is_led |= is_led;
        if epoch > upcoming.configuration.epoch() {
            upcoming.configuration = configuration;
        }
    }

    /// A sender that is ahead answers ours with its own.
    pub(super) fn on_other_epoch(&mut self, from: NodeId, epoch: u64) {
        let is_awaited = epoch > self.setup.configuration.epoch() && self.upcoming.is_some();
        if !is_awaited || from == self.primary_id() {
            self.show_configuration(from);
        }
    }

    fn show_configuration(&mut self, to: NodeId) {
        let message = Message::configuration(&self.setup.configuration);
        self.outputs.push(Output::Send { to, message });
    }

    /// Whether the group has gone on to a configuration without this replica.
    pub fn is_retired(&self) -> bool {
        let (own, id) = (&self.setup.configuration, self.setup.id);
        matches!(self.status, Status::Closed)
            && self.upcoming.as_ref().is_some_and(|it| !it.configuration.keeps(own, id))
    }

    /// Says whether it has entered one.
    pub(super) fn enter_due_epoch(&mut self) -> bool {
        let Some(upcoming) = &self.upcoming else { return false };
        let patience = self.setup.limits.handover_ticks;
        let has_waited = |ticks| self.timers.is_due(Some(upcoming.known_at), ticks);
        let is_due = match &self.status {
            Status::Closed => false,
            Status::Primary(_) => self.log.commit() == self.log.head() || has_waited(patience),
            Status::Backup(_) => {
                upcoming.is_led || self.wants_view_change() || has_waited(2 * patience)
            }
            _ => true,
        };
        if !is_due {
            return false;
        }
        let (old, new) = (self.setup.configuration.clone(), upcoming.configuration.clone());
        let joined = new.nodes().iter().filter(|node| !old.nodes().contains(node));
        for &to in old.nodes().iter().chain(joined).filter(|&&to| to != self.setup.id) {
            self.outputs.push(Output::Send { to, message: Message::configuration(&new) });
        }
        if !new.keeps(&old, self.setup.id) {
            self.status = Status::Closed;
            return false;
        }

        let known =
            |&node: &NodeId| self.index_of(node).map_or(Incarnation(1), |at| self.incarnations[at]);
        self.incarnations = new.nodes().iter().map(known).collect();
        self.reachable.retain(|node| new.nodes().contains(node));
        match self.hard.waiver.carried(&old, &new) {
            Some(waiver) => self.hard.waiver = waiver,
            // Those who were left may have committed what nobody here has.
            None => (self.hard.waiver.excused, self.hard.suspicion) = (0, Some(Suspicion::Wiped)),
        }
        let voters = Quorums::new(&new, self.hard.waiver).voters();
        let mut candidates = [self.primary_id()].into_iter().chain(new.nodes().iter().copied());
        let candidate =
            candidates.find(|&it| new.set_of([it]) & voters != 0 && self.reachable.contains(&it));
        let view = new.next_view_of(candidate.unwrap_or(new.nodes()[0]), self.hard.view);
        (self.setup.configuration, self.upcoming) = (new, None);
        self.enter_view_change(view);
        true
    }
}
