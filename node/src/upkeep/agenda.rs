//! Which groups the upkeep must look at, so that a round costs nothing for those that sleep.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::{replace, take};
use std::sync::Arc;

use stamplog_storage::GroupId;
use tokio::time::Instant;

use crate::broker::Broker;
use crate::context::Context;
use crate::machine::Catalog;

/// The date may drift from the steady clock by this much before the deadlines are reckoned again.
const DRIFT_MS: u64 = 1_000;

pub(super) struct Agenda {
    next_round: BTreeSet<GroupId>,
    deadlines: BTreeSet<(Instant, GroupId)>,
    deadline_of: BTreeMap<GroupId, Instant>,
    catalog: Arc<Catalog>,
    /// One moment, by both clocks.
    anchor: (Instant, i64),
}

impl Agenda {
    pub(super) fn new(context: &Context) -> Self {
        let (next_round, deadlines, deadline_of, catalog) = Default::default();
        let anchor = (Instant::now(), context.environment.now_ms());
        Self { next_round, deadlines, deadline_of, catalog, anchor }
    }

    pub(super) fn add(&mut self, group: GroupId) {
        self.next_round.insert(group);
    }

    /// For a group that this round has taken.
    pub(super) fn set(&mut self, group: GroupId, deadline: Instant) {
        self.deadline_of.insert(group, deadline);
        self.deadlines.insert((deadline, group));
    }

    pub(super) fn has_date_jumped(&mut self, context: &Context, now: Instant) -> bool {
        let (now_ms, (then, then_ms)) = (context.environment.now_ms(), self.anchor);
        let has_jumped = now_ms.abs_diff(then_ms + (now - then).as_millis() as i64) > DRIFT_MS;
        if has_jumped {
            self.anchor = (now, now_ms);
        }
        has_jumped
    }

    /// The groups whose progress, damage or topic may have changed, or whose time has come.
    pub(super) fn take(
        &mut self,
        context: &Context,
        broker: &Broker,
        now: Instant,
    ) -> BTreeSet<GroupId> {
        let mut groups = broker.shards().take_news();
        groups.extend(take(&mut self.next_round));
        // Damage that has gone by the next round is a change too.
        self.next_round.extend(context.holes.list().into_iter().map(|(group, _)| group));
        groups.extend(&self.next_round);
        let before = replace(&mut self.catalog, context.catalog.borrow().clone());
        for topic in self.catalog.changed_since(&before) {
            groups.extend(broker.shards().groups_of(topic));
        }
        groups
            .extend(self.deadlines.iter().take_while(|(at, _)| *at <= now).map(|(_, group)| group));
        for &group in &groups {
            if let Some(deadline) = self.deadline_of.remove(&group) {
                self.deadlines.remove(&(deadline, group));
            }
        }
        groups
    }
}
