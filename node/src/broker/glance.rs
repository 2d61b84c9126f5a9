//! The whole cluster at a glance. Unlike a report, it asks no quorum and wakes no group, so it can
//! be taken every second. What it shows may be a moment old, or a deposed primary's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use stamplog_proto::direct::Channel;
use stamplog_proto::peer::peer_client::PeerClient;
use stamplog_proto::peer::{GlanceRequest, GlanceResponse, ReplicaGlance, Traffic};
use stamplog_storage::GroupId;
use stamplog_vsr::{NodeId, OpNumber, Role};
use tokio::sync::Mutex;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, timeout};

use super::{Broker, gap_to_wire};
use crate::machine::Catalog;
use crate::peer::SILENCE;
use crate::shard::Command;

/// Callers within this time share one glance.
const FRESH: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Glances(Mutex<Option<Arc<Glance>>>);

pub(crate) struct Glance {
    pub(crate) taken_at: Instant,
    /// `None` for a node that did not answer.
    pub(crate) nodes: BTreeMap<NodeId, Option<Traffic>>,
    replicas: BTreeMap<(GroupId, NodeId), ReplicaGlance>,
}

impl Glance {
    pub(crate) fn replicas(
        &self,
        group: GroupId,
    ) -> impl Iterator<Item = (NodeId, &ReplicaGlance)> {
        let all = (group, NodeId(0))..=(group, NodeId(u32::MAX));
        self.replicas.range(all).map(|((_, node), replica)| (*node, replica))
    }

    /// Of two that claim to be, the one with the later view.
    pub(crate) fn primary(&self, group: GroupId) -> Option<(NodeId, &ReplicaGlance)> {
        self.replicas(group).filter(|(_, it)| it.leads).max_by_key(|(_, it)| it.view)
    }

    /// How many partitions of the topics have no primary.
    pub(crate) fn unavailable(&self, catalog: &Catalog) -> usize {
        let all = catalog.topics().flat_map(|topic| topic.groups());
        all.filter(|&group| self.primary(group).is_none()).count()
    }

    pub(crate) fn is_sound(&self, group: GroupId, node: NodeId) -> bool {
        self.replicas.get(&(group, node)).is_some_and(|it| it.sound)
    }
}

impl Broker {
    pub(crate) async fn glance(&self) -> Arc<Glance> {
        let mut last = self.glances.0.lock().await;
        if let Some(glance) = last.as_ref().filter(|it| it.taken_at.elapsed() < FRESH) {
            return glance.clone();
        }
        let mut answers = self.glance_at_others(false).await;
        // Last, so that what was committed meanwhile is not taken for this node's lag.
        answers.push((self.context.id(), Some(self.own_glance().await)));
        let mut glance =
            Glance { taken_at: Instant::now(), nodes: BTreeMap::new(), replicas: BTreeMap::new() };
        for (node, answer) in answers {
            glance.nodes.insert(node, answer.as_ref().map(|it| it.traffic.unwrap_or_default()));
            for replica in answer.into_iter().flat_map(|it| it.replicas) {
                consume_budget().await;
                let group = GroupId { topic: replica.topic, partition: replica.partition };
                glance.replicas.insert((group, node), replica);
            }
        }
        last.insert(Arc::new(glance)).clone()
    }

    pub(super) async fn glance_at_others(
        &self,
        lags: bool,
    ) -> Vec<(NodeId, Option<GlanceResponse>)> {
        let deadline = Instant::now() + SILENCE * if lags { 2 } else { 1 };
        let ask = async |node| {
            let request = GlanceRequest { sender: Some(self.context.roster.sender()), lags };
            let send =
                |mut client: PeerClient<Channel>| async move { client.glance(request).await };
            (node, self.call_peer(node, GroupId::METADATA, deadline, send).await.ok())
        };
        join_all(self.context.roster.others().map(ask).collect::<Vec<_>>()).await
    }

    pub(crate) async fn answer_glance(&self, lags: bool) -> GlanceResponse {
        if !lags {
            return self.own_glance().await;
        }
        GlanceResponse { lags: self.own_lags(&*self.glance().await).await.0, ..Default::default() }
    }

    async fn own_glance(&self) -> GlanceResponse {
        let mut replicas = Vec::new();
        for group in self.shards.groups() {
            consume_budget().await;
            let Some(progress) = self.shards.live_progress(group) else { continue };
            let leads = progress.role == Role::Primary;
            let mut gaps = Vec::new();
            if leads && progress.gaps > 0 {
                let inspect = |reply| Command::Inspect { through: OpNumber(0), reply };
                let inspection = timeout(SILENCE, self.shards.ask(group, inspect)).await;
                gaps.extend(inspection.iter().flatten().flat_map(|it| &it.gaps).map(gap_to_wire));
            }
            replicas.push(ReplicaGlance {
                topic: group.topic,
                partition: group.partition,
                view: progress.view.0,
                leads,
                sound: !progress.is_suspect && !matches!(progress.role, Role::Unavailable(_)),
                commit: progress.commit.op.0,
                start_offset: progress.start.0,
                end_offset: progress.commit.end_offset.0,
                gaps,
            });
        }
        let traffic = Some(self.context.metrics.traffic.total());
        GlanceResponse { replicas, traffic, lags: Vec::new() }
    }
}
