//! Whether a node has caught up since its start, so that a rolling restart may go on to the next.
//!
//! Once it has, it stays ready. Otherwise one partition without a quorum would take every node
//! out of a load balancer, and with them all other partitions.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use stamplog_storage::GroupId;
use stamplog_vsr::Role;
use tokio::sync::Mutex;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, timeout_at};

use super::Broker;
use super::glance::Glance;
use crate::shard::Progress;

/// A backup learns of a commit with its primary's next message.
const CATCH_UP: Duration = Duration::from_millis(400);
/// Anyone may ask, so a "no" stands for this long.
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Readiness {
    has_caught_up: AtomicBool,
    last_check: Mutex<Option<Instant>>,
}

impl Broker {
    /// Whether every shard makes progress.
    pub(crate) fn is_alive(&self) -> bool {
        !self.shards.pulses().contains(&false)
    }

    pub(crate) async fn has_caught_up(&self) -> bool {
        let Readiness { has_caught_up, last_check } = &self.readiness;
        if !has_caught_up.load(Relaxed) {
            let mut last_check = last_check.lock().await;
            if !has_caught_up.load(Relaxed) && last_check.is_none_or(|it| it.elapsed() >= PAUSE) {
                *last_check = Some(Instant::now());
                has_caught_up.store(self.check_replicas().await, Relaxed);
                *last_check = Some(Instant::now());
            }
        }
        has_caught_up.load(Relaxed)
    }

    async fn check_replicas(&self) -> bool {
        let glance = self.glance().await;
        let deadline = Instant::now() + CATCH_UP;
        // Only then does the catalog have all replicas that this node is to have.
        if !self.reaches_primary(GroupId::METADATA, &glance, deadline).await {
            return false;
        }
        let (catalog, own) = (self.catalog(), self.context.id());
        let mut groups = self.internal_groups(&catalog);
        for topic in catalog.topics() {
            groups.extend(topic.groups().map(|it| (it, topic.configuration(it.partition))));
        }
        for (group, configuration) in groups {
            consume_budget().await;
            // No quorum counts on a replica that is still on its way here.
            if configuration.voters().contains(&own)
                && !self.reaches_primary(group, &glance, deadline).await
            {
                return false;
            }
        }
        true
    }

    /// Whether the own replica is trusted, and comes to have all that the primary had committed.
    async fn reaches_primary(&self, group: GroupId, glance: &Glance, deadline: Instant) -> bool {
        let Some(((_, primary), mut watch)) =
            glance.primary(group).zip(self.shards.progress(group))
        else {
            return false;
        };
        let has_reached = |own: &Progress| {
            !own.is_suspect
                && !matches!(own.role, Role::Unavailable(_))
                && own.view.0 >= primary.view
                && own.commit.op.0 >= primary.commit
        };
        timeout_at(deadline, watch.wait_for(has_reached)).await.is_ok_and(|it| it.is_ok())
    }
}
