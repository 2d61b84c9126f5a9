//! Adding and decommissioning nodes, and keeping this node's roster up with the catalog.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use stamplog_proto::peer::command::Change;
use stamplog_proto::peer::{
    self, Drain, GroupStep, MemberChange, Steps, group_step, member_change,
};
use stamplog_proto::v1::{DecommissionRequest, Error, ErrorCode, RebalanceRequest};
use stamplog_storage::{Card, GroupId, Member};
use stamplog_vsr::{Configuration, NodeId, OpNumber};
use tokio::time::{sleep, timeout};

use super::Broker;
use super::metadata::PATIENCE;
use crate::cluster::{
    NO_DIRECTORY, configuration_to_wire, group_to_wire, member_from_wire, member_to_wire,
};
use crate::config::TICK;
use crate::machine::Catalog;
use crate::peer::SILENCE;
use crate::shard::Command;

/// A replica may enter a lost epoch at any time, on the word of one that has been away.
const RECALL_INTERVAL: Duration = Duration::from_secs(10);
/// Keeps a command small.
const RECALLS_AT_ONCE: usize = 256;

impl Broker {
    /// The nodes that new replicas may go to.
    pub(crate) fn usable_nodes(&self) -> Vec<NodeId> {
        let (catalog, mut nodes) = (self.catalog(), self.context.roster.nodes());
        nodes.retain(|it| {
            !self.context.roster.is_written_off(*it) && !catalog.members().draining.contains(it)
        });
        nodes
    }

    /// Its members are the nodes of the cluster.
    pub(super) fn metadata_configuration(&self, catalog: &Catalog) -> Configuration {
        let (own, _) = self.context.roster.metadata().expect("a node that serves has joined");
        catalog
            .configuration(GroupId::METADATA)
            .filter(|it| it.epoch() >= own.epoch())
            .unwrap_or(own)
    }

    pub(super) async fn change_members(
        &self,
        request_id: u64,
        change: member_change::Change,
    ) -> Result<(), Error> {
        let metadata = Some(configuration_to_wire(&self.metadata_configuration(&self.catalog())));
        let change = Change::Members(MemberChange { metadata, change: Some(change) });
        self.change(request_id, change).await.map(drop)
    }

    /// Makes room for a node, unless it has a place.
    pub(crate) async fn add_node(&self, told: peer::Member) -> Result<(), Error> {
        let malformed =
            || Error::new(ErrorCode::InvalidArgument, "the node's account of itself is malformed");
        let told = member_from_wire(&told).ok_or_else(malformed)?;
        if self
            .metadata_configuration(&*self.current_catalog(PATIENCE).await?)
            .member(told.node)
            .is_some()
        {
            return Ok(());
        }
        let incarnation = self.context.roster.incarnation(told.node).next();
        // As one that has moved, since `peers` may have an address for an earlier node with this id.
        let card = Card { revision: 1, ..told.card.clone() };
        let place = Member { directory: NO_DIRECTORY, incarnation, is_gone: false, card, ..told };
        self.change_members(0, member_change::Change::Add(member_to_wire(&place))).await?;
        tracing::info!("added node {}, at {}", place.node, place.card.address);
        Ok(())
    }

    pub(crate) async fn decommission(&self, request: DecommissionRequest) -> Result<(), Error> {
        let DecommissionRequest { node, cancel, request_id } = request;
        self.change_members(request_id, member_change::Change::Drain(Drain { node, cancel })).await
    }

    pub(crate) async fn rebalance(&self, request: RebalanceRequest) -> Result<(), Error> {
        let change = member_change::Change::Rebalance(!request.cancel);
        self.change_members(request.request_id, change).await
    }

    /// Runs for as long as the node.
    pub(crate) async fn follow_members(self: Arc<Self>) {
        let confirm = async {
            while self.current_catalog(PATIENCE).await.is_err() {
                sleep(TICK).await;
            }
            self.context.was_catalog_confirmed.store(true, Ordering::Release);
        };
        futures_util::future::join(confirm, self.follow_catalog()).await;
    }

    async fn follow_catalog(&self) {
        let mut changes = self.context.catalog.subscribe();
        loop {
            let catalog = changes.borrow_and_update().clone();
            let nodes: Vec<_> = catalog.members().nodes.values().map(member_to_wire).collect();
            let stored = self.context.roster.learn(&nodes).await;
            let failed = stored.map_err(|error| self.context.refuse_unstored(error)).is_err();
            if catalog.has_gaps() {
                self.recall_lost_epochs(&catalog).await;
                sleep(SILENCE).await;
                let _ = timeout(RECALL_INTERVAL, changes.changed()).await;
            } else if failed {
                let _ = timeout(SILENCE, changes.changed()).await;
            } else {
                let _ = changes.changed().await;
            }
        }
    }

    /// After a recovery of the metadata, replicas may be in epochs that it has forgotten. The next
    /// steps must start from those.
    async fn recall_lost_epochs(&self, catalog: &Catalog) {
        let mut steps = Vec::new();
        for group in self.shards.groups() {
            let epoch = self.shards.live_progress(group).map_or(0, |progress| progress.epoch);
            if epoch > 0
                && steps.len() < RECALLS_AT_ONCE
                && catalog.has_lost(group, epoch)
                && let Some(found) = self
                    .shards
                    .ask(group, |reply| Command::Inspect { through: OpNumber(0), reply })
                    .await
            {
                let step = group_step::Step::Recall(configuration_to_wire(&found.configuration));
                steps.push(GroupStep {
                    group: Some(group_to_wire(group)),
                    epoch,
                    step: Some(step),
                });
            }
        }
        if !steps.is_empty() {
            let _ = self.change_members(0, member_change::Change::Steps(Steps { steps })).await;
        }
    }
}
