//! The state of a node as its metrics show it, looked up when they are asked for.

use std::cmp::Reverse;
use std::sync::Arc;

use stamplog_proto::peer::{GroupLag, Traffic};
use stamplog_storage::GroupId;
use stamplog_vsr::{NodeId, Role};
use tokio::task::coop::consume_budget;

use super::Broker;
use super::glance::Glance;
use crate::machine::{Catalog, Topic};

/// Each has four series.
const MAX_TOPICS: usize = 200;

/// The counts are of this node's replicas, the cluster's own logs included.
#[derive(Default)]
pub(crate) struct Vitals {
    pub(crate) peers: Vec<(NodeId, bool)>,
    pub(crate) is_controller: bool,
    /// The cluster's logs whose replicas are moving.
    pub(crate) moves: u64,
    /// The cluster's partitions without a primary, which may have no replica here.
    pub(crate) unavailable_partitions: u64,
    pub(crate) replicas: u64,
    pub(crate) primaries: u64,
    /// They know of no primary.
    pub(crate) unavailable: u64,
    pub(crate) suspect: u64,
    /// Primaries with a backup that is down, suspect or out of touch.
    pub(crate) under_replicated: u64,
    /// Records that their primaries have committed, and they have not.
    pub(crate) lag: u64,
    pub(crate) max_lag: u64,
    pub(crate) gaps: u64,
    /// On primaries.
    pub(crate) tier_backlog: u64,
    pub(crate) tier_problems: u64,
    /// The busiest, by their bytes since the node started.
    pub(crate) topics: Vec<(Arc<Topic>, Traffic)>,
    pub(crate) omitted_topics: usize,
    pub(crate) lags: Vec<GroupLag>,
    pub(crate) omitted_lags: usize,
}

impl Broker {
    pub(crate) async fn vitals(&self) -> Vitals {
        let (glance, catalog, own) = (self.glance().await, self.catalog(), self.context.id());
        let (lags, omitted_lags) = self.own_lags(&glance).await;
        let topics = self.context.metrics.traffic.topics(|id| catalog.is_deleted(id)).into_iter();
        let mut topics: Vec<_> =
            topics.filter_map(|(id, it)| Some((catalog.with_id(id).ok()?.clone(), it))).collect();
        topics.sort_by_key(|(_, it)| Reverse(it.written_bytes + it.read_bytes));
        let peers = glance.nodes.keys().filter(|&&node| node != own);
        let mut vitals = Vitals {
            peers: peers.map(|&node| (node, self.is_up(node))).collect(),
            is_controller: self.controller() == Some(own),
            moves: self.count_moves(&catalog) as u64,
            unavailable_partitions: glance.unavailable(&catalog) as u64,
            omitted_topics: topics.drain(MAX_TOPICS.min(topics.len())..).count(),
            topics,
            lags,
            omitted_lags,
            ..Vitals::default()
        };
        for group in self.shards.groups() {
            consume_budget().await;
            self.add_replica(&mut vitals, group, &glance, &catalog);
        }
        vitals
    }

    fn add_replica(&self, vitals: &mut Vitals, group: GroupId, glance: &Glance, catalog: &Catalog) {
        let Some(progress) = self.shards.progress(group).map(|it| *it.borrow()) else { return };
        vitals.replicas += 1;
        let configuration = match group {
            GroupId::METADATA => Some(self.metadata_configuration(catalog)),
            _ => catalog.configuration(group),
        };
        let voters = configuration.map(|it| it.voters()).unwrap_or_default();
        // One that is moving here or away is behind, and that is no cause for alarm.
        if group != GroupId::METADATA && !voters.contains(&self.context.id()) {
            return;
        }
        vitals.unavailable += u64::from(matches!(progress.role, Role::Unavailable(_)));
        vitals.suspect += u64::from(progress.is_suspect);
        vitals.gaps += progress.gaps as u64;
        vitals.tier_problems += u64::from(self.context.tier.problem(group).is_some());
        if progress.role != Role::Primary {
            let end = glance.primary(group).map_or(0, |(_, primary)| primary.end_offset);
            let lag = end.saturating_sub(progress.commit.end_offset.0);
            (vitals.lag, vitals.max_lag) =
                (vitals.lag.saturating_add(lag), vitals.max_lag.max(lag));
            return;
        }
        vitals.primaries += 1;
        let topic = catalog.with_id(group.topic);
        if topic.is_ok_and(|topic| topic.settings.tiered) {
            vitals.tier_backlog +=
                progress.stable.0.saturating_sub(progress.uploaded.max(progress.start).0);
        }
        vitals.under_replicated += u64::from(voters.iter().any(|&it| !glance.is_sound(group, it)));
    }
}
