//! Takes a step of a transaction or a scale event to a partition's primary, wherever that is.

use stamplog_proto::direct::Channel;
use stamplog_proto::peer::peer_client::PeerClient;
use stamplog_proto::peer::settle_request::Step;
use stamplog_proto::peer::{SettleRequest, SettleResponse};
use stamplog_proto::v1::Error;
use stamplog_storage::GroupId;
use stamplog_vsr::{Configuration, NodeId};
use tokio::time::{Instant, timeout};

use crate::broker::Broker;
use crate::broker::metadata::PATIENCE;
use crate::cluster::group_to_wire;

impl Broker {
    /// Goes through another node if no replica in reach leads, and one is out of reach.
    pub(in crate::broker) async fn settle_at_primary(
        &self,
        group: GroupId,
        step: Step,
    ) -> Result<SettleResponse, Error> {
        let mut answer = self.settle_within_reach(group, step).await;
        let all_are_up = |it: Configuration| it.nodes().iter().all(|&node| self.is_up(node));
        if answer.is_ok() || self.catalog().configuration(group).is_none_or(all_are_up) {
            return answer;
        }
        // The callers try again, and so come to each node in time.
        if let Some(via) = self.go_between(self.context.environment.random() as usize) {
            answer = self.settle_at((via, true), group, step).await.or(answer);
        }
        answer
    }

    /// Asks no replica twice.
    pub(crate) async fn settle_within_reach(
        &self,
        group: GroupId,
        step: Step,
    ) -> Result<SettleResponse, Error> {
        let (own, configuration) = (self.context.id(), self.catalog().configuration(group));
        // Any node answers for a partition that has been removed.
        let mut unasked = configuration.map_or(vec![own], |it| it.nodes().to_vec());
        let mut hint = self.shards.live_progress(group).and_then(|it| it.primary(own));
        loop {
            let node = unasked.remove(unasked.iter().position(|&it| Some(it) == hint).unwrap_or(0));
            match self.settle_at((node, false), group, step).await {
                Err(error) if !unasked.is_empty() => hint = error.primary.map(|it| NodeId(it.id)),
                answer => return answer,
            }
        }
    }

    async fn settle_at(
        &self,
        (node, passes_on): (NodeId, bool),
        group: GroupId,
        step: Step,
    ) -> Result<SettleResponse, Error> {
        if node == self.context.id() {
            let settled = timeout(PATIENCE, self.settle(group, step)).await;
            return settled.unwrap_or_else(|_| Err(self.absent(group)));
        }
        let (sender, step) = (Some(self.context.roster.sender()), Some(step));
        let request = SettleRequest { sender, group: Some(group_to_wire(group)), step, passes_on };
        let send = |mut client: PeerClient<Channel>| async move { client.settle(request).await };
        self.call_peer(node, group, Instant::now() + PATIENCE, send).await
    }
}
