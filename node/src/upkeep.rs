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
use stamplog_vsr::{Offset, OpNumber, Role};
use tiering::Errands;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};
pub(crate) use transfer::lend_base;
use visit::{Memo, Visit};

use crate::broker::Broker;
use crate::context::Context;
use crate::machine::Topic;
use crate::shard::Progress;

const CONCURRENT_VISITS: usize = 16;

/// What calls for a visit when it changes. Most partitions' commits do not.
///
/// A visit sees the group as it is later than the round that took these. So none may change and
/// then change back: the visit could find nothing to do, and the next round no change.
#[derive(Clone, Copy, PartialEq)]
struct Signs {
    start: Offset,
    uploaded: Offset,
    order: OpNumber,
    shifts: u64,
    topic_version: Option<u64>,
    commit: Option<OpNumber>,
    /// Nothing counts its changes, so it calls for a visit for as long as it lasts.
    is_damaged: bool,
}

impl Signs {
    fn of(context: &Context, group: GroupId, progress: &Progress, topic: Option<&Topic>) -> Self {
        // The next entry of an empty partition may close a segment that holds only orders.
        let is_empty = progress.commit.end_offset <= progress.start && progress.start > Offset(0);
        let has_policy = topic.is_some_and(|topic| plan::has_policy(&topic.settings));
        let leads = progress.role == Role::Primary;
        let grows = group.is_internal() || is_empty || (leads && has_policy);
        Self {
            start: progress.start,
            uploaded: progress.uploaded,
            order: progress.order,
            shifts: progress.shifts,
            topic_version: topic.map(|topic| topic.version),
            commit: grows.then_some(progress.commit.op),
            is_damaged: context.holes.first_op(group).is_some(),
        }
    }

    fn call_for_visit(&self, seen: &Self) -> bool {
        self != seen || self.is_damaged
    }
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
                    let Some(progress) = broker.shards().progress(group).map(|it| *it.borrow()) else {
                        visited.remove(&group);
                        errands.forget(context, group);
                        continue;
                    };
                    let topic = broker.topic_with_id(group.topic).ok();
                    let signs = Signs::of(context, group, &progress, topic.as_deref());
                    let next = |(seen, memo): &(Signs, Memo)| memo.next_visit(now, signs.call_for_visit(seen));
                    match visited.get(&group).map_or(Some(now), |last| next(last)).filter(|_| progress.is_running()) {
                        Some(at) if at > now => agenda.set(group, at),
                        Some(_) if busy.insert(group) => waiting.push_back((group, signs, topic)),
                        _ => {}
                    }
                }
            }
        }
        while visits.len() < CONCURRENT_VISITS
            && let Some((group, signs, topic)) = waiting.pop_front()
        {
            let memo = visited.remove(&group).map(|last| last.1).unwrap_or_default();
            visits.push(async move {
                let topic = topic.as_deref();
                let visit = Visit { context, broker, compactor, errands, group, topic };
                (group, signs, visit.run(memo).await)
            });
        }
    }
}
