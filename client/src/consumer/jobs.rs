//! The calls that a consumer makes beside its fetches. They run as tasks, so that none holds up
//! another partition, and dropping a call of `next` interrupts none.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use stamplog_proto::v1::{
    Assignment, CommitRequest, ConfirmCheckpointRequest, GroupState, PartitionLag, Session,
};
use tokio::time::{Instant, sleep};

use super::ConsumerOptions;
use super::coordinator::{Coordinator, Membership, harmless};
use super::state::Claim;
use crate::growth::Watch;
use crate::locate::{Located, deleted};
use crate::reader::{Span, spans};
use crate::{Error, ErrorKind, Start};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A topic that was subscribed to.
#[derive(Clone)]
pub(super) struct Subscription {
    pub(super) topic: Arc<Located>,
    /// How many partitions it had when the consumer opened, or when its name first knew the topic.
    /// Later ones start at their beginning.
    pub(super) first_partitions: u32,
}

pub(super) enum Job {
    /// Joins the group, in place of a membership that is over.
    Join {
        topics: Vec<String>,
        old: Option<Session>,
    },
    /// Takes a lone consumer's partitions as soon as the topic has more, or tells of other ranges.
    Attach {
        topic: Arc<Located>,
    },
    /// Finds where these partitions of one topic start, and stores that where nothing was.
    Start {
        subscription: Subscription,
        session: Session,
        claims: Vec<Claim>,
    },
    Release {
        requests: Vec<CommitRequest>,
    },
    Confirm {
        request: ConfirmCheckpointRequest,
    },
    /// Waits until a member that has read all it owns may end.
    Settle {
        member: u64,
        joined: Instant,
    },
}

pub(super) enum Done {
    Joined(Membership),
    Attached(Arc<Located>, Membership),
    Scaled(Arc<Located>),
    Started(Arc<Located>, Vec<(Claim, Span)>),
    Released,
    Confirmed(u64),
    /// The member's assignment at that moment.
    Settled(u64, Assignment),
}

impl Job {
    /// It may run again after an error.
    pub(super) async fn run(
        &self,
        coordinator: &Coordinator,
        options: &ConsumerOptions,
    ) -> Result<Done, Error> {
        match self {
            Self::Join { topics, old } => {
                if let Some(old) = old {
                    coordinator.leave(old).await?;
                }
                coordinator.join(topics.clone(), options).await.map(Done::Joined)
            }
            Self::Attach { topic } => attach(coordinator, topic).await,
            Self::Start { subscription, session, claims } => {
                start(coordinator, options, subscription, session, claims).await
            }
            Self::Release { requests } => {
                coordinator.offer(requests).await.map(|()| Done::Released)
            }
            Self::Confirm { request } => {
                coordinator.confirm(request).await.map(|()| Done::Confirmed(request.checkpoint_id))
            }
            Self::Settle { member, joined } => settle(coordinator, *member, *joined).await,
        }
        .map_err(harmless)
    }
}

async fn attach(coordinator: &Coordinator, topic: &Located) -> Result<Done, Error> {
    let mut news = Watch::new(coordinator.client.pool.clone(), topic);
    while matches!(news.next(false).await, news if news.added.is_empty() && news.ranges.is_none()) {
    }
    let grown = relocate(coordinator, topic).await?;
    let added: Vec<_> = (topic.partitions()..grown.partitions()).collect();
    if added.is_empty() && grown.version() > topic.version() {
        return Ok(Done::Scaled(grown));
    } else if added.is_empty() {
        // No partitions would mean all of them.
        let cause = format!("a node has yet to learn of the partitions added to {}", topic.name);
        return Err(Error::new(ErrorKind::Retry, cause));
    }
    Ok(Done::Attached(grown, coordinator.attach(&topic.name, added, true).await?))
}

async fn relocate(coordinator: &Coordinator, topic: &Located) -> Result<Arc<Located>, Error> {
    let found = Located::find(&coordinator.client.pool, topic.name.clone()).await?;
    if found.id == topic.id { Ok(Arc::new(found)) } else { Err(deleted(&topic.name)) }
}

async fn start(
    coordinator: &Coordinator,
    options: &ConsumerOptions,
    subscription: &Subscription,
    session: &Session,
    claims: &[Claim],
) -> Result<Done, Error> {
    let mut topic = subscription.topic.clone();
    let is_known = |topic: &Located| claims.iter().all(|claim| claim.key.1 < topic.partitions());
    while !is_known(&topic) {
        topic = relocate(coordinator, &topic).await?;
        if !is_known(&topic) {
            // That node is cut off from the controller.
            sleep(POLL_INTERVAL).await;
        }
    }

    let (mut started, mut unsure, mut starts) = (Vec::new(), Vec::new(), Vec::new());
    for &claim in claims {
        let from = match claim.stored {
            // Its first fetch shows whether the position is in range.
            Some(stored) if !options.reading.until_end => {
                started.push((claim, Span { offsets: stored..u64::MAX, floats: false }));
                continue;
            }
            Some(stored) => Start::Offset(stored),
            None if claim.key.1 >= subscription.first_partitions => Start::Beginning,
            None => options.reading.start,
        };
        unsure.push(claim);
        starts.push((claim.key.1, from));
    }
    let found = spans(&coordinator.client.pool, &topic, &starts, &options.reading).await?;
    started.extend(unsure.into_iter().zip(found));

    // Otherwise the next owner would find a later "end", and skip the records in between.
    let unstored = started.iter().filter(|(claim, _)| claim.stored.is_none());
    let commits: Vec<_> =
        unstored.map(|(claim, span)| claim.commit(Some(span.offsets.start), false)).collect();
    let sessions = BTreeMap::from([(session.member_id, session.clone())]);
    // A refusal may be for a partition that was released meanwhile. Any other cause shows again.
    coordinator.offer(&coordinator.prepare(&sessions, &commits)).await?;
    Ok(Done::Started(topic, started))
}

/// A member that starts after another has died owns less than its share, or nothing, until that
/// one's session is over. To end then would leave records unread. So it leaves a partition only to
/// a member that has been heard from since it `joined`.
async fn settle(coordinator: &Coordinator, member_id: u64, joined: Instant) -> Result<Done, Error> {
    let mut ends = BTreeMap::new();
    loop {
        let age_ms = joined.elapsed().as_millis();
        let mut group = coordinator.describe().await?;
        let others = group.members.iter().filter(|it| it.member_id != member_id);
        let doubtful = others.filter(|it| it.silent_ms.is_none_or(|ms| u128::from(ms) >= age_ms));
        let doubtful: BTreeSet<_> = doubtful.map(|it| Some(it.member_id)).collect();
        let is_stable = group.group.is_some_and(|group| group.state() == GroupState::Stable);
        // If it is gone, its heartbeat will say so.
        let member = group.members.into_iter().find(|member| member.member_id == member_id);
        if let Some(member) = member.filter(|_| is_stable) {
            group.partitions.retain(|partition| member.topics.contains(&partition.topic));
            let mut is_read = |it: &PartitionLag| {
                let end = ends.entry((it.topic.clone(), it.partition)).or_insert(None);
                *end = end.or(it.end_offset);
                it.lag == Some(0) || end.is_some_and(|end| it.committed >= Some(end))
            };
            group.partitions.retain(|partition| !is_read(partition));
            let assignment = member.assignment.unwrap_or_default();
            let is_left_to_others = |it: &PartitionLag| {
                !assignment.topics.is_empty() && !doubtful.contains(&it.member_id)
            };
            if group.partitions.iter().all(is_left_to_others) {
                return Ok(Done::Settled(member_id, assignment));
            }
        }
        sleep(POLL_INTERVAL).await;
    }
}
