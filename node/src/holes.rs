//! The damage that is known in this node's logs. Whoever meets some reports it here.

use std::collections::BTreeMap;

use stamplog_storage::{GroupId, ReadError};
use stamplog_vsr::OpNumber;
use tokio::sync::watch;

/// Further holes in one log are found again once these are filled.
const HOLES_PER_GROUP: usize = 64;

type Known = BTreeMap<GroupId, BTreeMap<OpNumber, String>>;

#[derive(Default)]
pub(crate) struct Holes(watch::Sender<Known>);

impl Holes {
    /// Notes that `damage` keeps entry `op` from being read.
    pub(crate) fn report(&self, group: GroupId, op: OpNumber, damage: &str) {
        self.0.send_if_modified(|known| {
            let holes = known.entry(group).or_default();
            let is_news = holes.len() < HOLES_PER_GROUP && !holes.contains_key(&op);
            if is_news {
                tracing::error!(%group, "found damage: {damage}");
                holes.insert(op, damage.to_owned());
            }
            is_news
        });
    }

    /// Reports the hole that a read met, and gives its entry. `None` if it failed for another reason.
    pub(crate) fn report_read(&self, group: GroupId, error: &ReadError) -> Option<OpNumber> {
        let ReadError::Damaged { hole, .. } = error else { return None };
        self.report(group, hole.op(), &error.to_string());
        Some(hole.op())
    }

    pub(crate) fn forget(&self, group: GroupId, op: OpNumber) {
        self.0.send_if_modified(|known| {
            let was_known = known.get_mut(&group).is_some_and(|holes| holes.remove(&op).is_some());
            known.retain(|_, holes| !holes.is_empty());
            was_known
        });
    }

    /// For a new base, which replaces whatever lay below it.
    pub(crate) fn forget_through(&self, group: GroupId, base: OpNumber) {
        self.0.send_if_modified(|known| {
            let Some(holes) = known.get_mut(&group) else { return false };
            let gone = holes.extract_if(..=base, |_, _| true).count();
            known.retain(|_, holes| !holes.is_empty());
            gone > 0
        });
    }

    pub(crate) fn forget_all(&self, group: GroupId) {
        self.0.send_if_modified(|known| known.remove(&group).is_some());
    }

    /// The first damage in a group's log.
    pub(crate) fn first(&self, group: GroupId) -> Option<String> {
        self.0.borrow().get(&group)?.values().next().cloned()
    }

    pub(crate) fn first_op(&self, group: GroupId) -> Option<OpNumber> {
        self.0.borrow().get(&group)?.keys().next().copied()
    }

    pub(crate) fn list(&self) -> Vec<(GroupId, OpNumber)> {
        let known = self.0.borrow();
        known.iter().flat_map(|(&group, holes)| holes.keys().map(move |&op| (group, op))).collect()
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Known> {
        self.0.subscribe()
    }

    /// Waits until a hole has been filled, or has gone with its log.
    pub(crate) async fn gone(&self, group: GroupId, op: OpNumber) {
        let is_gone =
            |known: &Known| known.get(&group).is_none_or(|holes| !holes.contains_key(&op));
        let _ = self.0.subscribe().wait_for(is_gone).await;
    }
}
