//! Keeps logs bounded: retention, compaction, tiering, snapshots, and the transfer of a base to a replica
//! that has been left behind.
//!
//! A primary only *orders* a partition to move its start or to be compacted, by an entry in its log.
//! Each replica then does the work by itself, off its shard, and ends it by moving its log's base.
//! One task at a time visits a group, so at most one base of a log is ever under way.

mod agenda;
mod compact;
mod failure;
mod heal;
mod keys;
mod manifests;
mod orphans;
mod plan;
mod rounds;
mod stretches;
mod tiering;
mod transfer;
mod visit;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::pin::pin;
use std::sync::Arc;

use agenda::Agenda;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
pub(crate) use manifests::tend_store;
use stamplog_storage::GroupId;
use stamplog_vsr::{Offset, OpNumber, Role, View};
use tiering::Errands;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};
pub(crate) use transfer::lend_base;
use visit::{Memo, Visit};

use crate::broker::Broker;
use crate::context::Context;
use crate::machine::TopicSettings;

const CONCURRENT_VISITS: usize = 16;

/// What calls for a visit when it changes. Most partitions' commits do not.
#[derive(Clone, Copy, Default, PartialEq)]
struct Signs {
    start: Offset,
    uploaded: Offset,
    order: OpNumber,
    is_behind: bool,
    is_damaged: bool,
    is_running: bool,
    /// A visit may have fallen into the election between two views that this node leads.
    led_view: Option<View>,
    leads_transactions: bool,
    owes_sweep: bool,
    settings: Option<TopicSettings>,
    commit: Option<OpNumber>,
}

impl Signs {
    /// A need calls for a visit for as long as it lasts. A view change can hide it from one visit
    /// and bring it back before the next round, which would then see no change.
    fn call_for_visit(&self, seen: &Self) -> bool {
        self != seen || self.is_behind || self.is_damaged || self.owes_sweep
    }
}

fn signs(context: &Context, broker: &Broker, group: GroupId) -> Option<Signs> {
    let progress = *broker.shards().progress(group)?.borrow();
    let settings = broker.topic_with_id(group.topic).ok().map(|topic| topic.settings);
    let leads = progress.role == Role::Primary;
    // The next entry of an empty partition may close a segment that holds only orders.
    let is_empty = progress.commit.end_offset <= progress.start && progress.start > Offset(0);
    let has_policy = settings.as_ref().is_some_and(plan::has_policy);
    let grows = group.is_internal() || is_empty || (leads && has_policy);
    Some(Signs {
        start: progress.start,
        uploaded: progress.uploaded,
        order: progress.order,
        is_behind: progress.needs_base,
        is_damaged: context.holes.first_op(group).is_some(),
        is_running: progress.is_running(),
        led_view: leads.then_some(progress.view),
        leads_transactions: leads && progress.has_open,
        owes_sweep: progress.owes_sweep,
        settings,
        commit: grows.then_some(progress.commit.op),
    })
}

pub(crate) async fn run(context: Arc<Context>, broker: Arc<Broker>) {
    let errands = Arc::new(Errands::new(context.config.shares().tier()));
    context.spawn(errands.clone().run(context.clone(), broker.clone()));
    let (context, broker, compactor, errands) =
        (&*context, &*broker, &Semaphore::new(1), &*errands);
    let mut agenda = Agenda::new(context);
    let mut visited = BTreeMap::<GroupId, Box<(Signs, Memo)>>::new();
    let (mut busy, mut waiting) = (BTreeSet::new(), VecDeque::new());
    let mut visits = FuturesUnordered::new();
    // Once a beat, which is how late retention can be.
    let mut round = pin!(sleep_until(Instant::now()));
    loop {
        tokio::select! {
            biased;
            Some((group, signs, memo)) = visits.next() => {
                busy.remove(&group);
                visited.insert(group, Box::new((signs, memo)));
                // What changed during the visit was passed over.
                agenda.add(group);
            }
            () = &mut round => {
                round.as_mut().reset(context.next_beat());
                let now = Instant::now();
                if agenda.has_date_jumped(context, now) {
                    for (&group, last) in &mut visited {
                        last.1.hasten(now);
                        agenda.add(group);
                    }
                }
                for group in agenda.take(context, broker, now) {
                    let Some(signs) = signs(context, broker, group) else {
                        visited.remove(&group);
                        errands.forget(context, group);
                        continue;
                    };
                    let next = |(seen, memo): &(Signs, Memo)| memo.next_visit(now, signs.call_for_visit(seen));
                    match visited.get(&group).map_or(Some(now), |last| next(last)).filter(|_| signs.is_running) {
                        Some(at) if at > now => agenda.set(group, at),
                        Some(_) if busy.insert(group) => waiting.push_back((group, signs)),
                        _ => {}
                    }
                }
            }
        }
        while visits.len() < CONCURRENT_VISITS
            && let Some((group, signs)) = waiting.pop_front()
        {
            let memo = visited.remove(&group).map(|last| last.1).unwrap_or_default();
            let visit = Visit { context, broker, compactor, errands, group };
            visits.push(async move { (group, signs, visit.run(memo).await) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_need_that_a_visit_has_missed_gets_another() {
        let (well, now) = (Signs::default(), Instant::now());
        let next = |signs: Signs| Memo::default().next_visit(now, signs.call_for_visit(&signs));
        assert_eq!(next(well), None);
        assert_eq!(next(Signs { is_behind: true, ..well }), Some(now));
        assert_eq!(next(Signs { is_damaged: true, ..well }), Some(now));
        assert_eq!(next(Signs { owes_sweep: true, ..well }), Some(now));
    }
}
