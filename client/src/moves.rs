//! Spreading replicas over the nodes, and taking them off one.

use stamplog_proto::v1;

use crate::call::Call;
use crate::{Client, Error};

/// How far a rebalance, decommissions and changes of topics' replicas are.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Moves {
    /// Those under way, and the first of those that wait for their turn.
    pub moves: Vec<Move>,
    /// How many logs have a move under way or to come. Some may need a further one.
    pub remaining: u32,
    /// The nodes that are being decommissioned.
    pub draining: Vec<u32>,
    /// Whether a rebalance is under way.
    pub rebalancing: bool,
}

/// A replica on its way. With neither node, only the preferred primary changes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Move {
    /// `STREAM/TOPIC`. Empty for the metadata (partition 0) and the coordinators.
    pub topic: String,
    /// The partition.
    pub partition: u32,
    /// The node that loses its replica.
    pub from_node: Option<u32>,
    /// The node that gets one.
    pub to_node: Option<u32>,
    /// False while it waits for its turn.
    pub has_begun: bool,
    /// How many offsets `to_node` has yet to copy. `None` without one, or without a primary.
    pub lag: Option<u64>,
    /// Why it cannot go on, if it cannot.
    pub obstacle: Option<String>,
}

impl Client {
    /// Starts to spread replicas and preferred primaries evenly over the nodes and their racks.
    /// [`Self::moves`] shows when that is done.
    pub async fn rebalance(&self) -> Result<(), Error> {
        self.set_rebalance(false).await
    }

    /// Lets the moves under way finish, and starts no more.
    pub async fn cancel_rebalance(&self) -> Result<(), Error> {
        self.set_rebalance(true).await
    }

    /// Starts to move every replica off a node, which then leaves the cluster. It may be down.
    /// [`Self::moves`] lists it until then.
    pub async fn decommission(&self, node: u32) -> Result<(), Error> {
        self.set_draining(node, false).await
    }

    /// Keeps a node that has not left yet, with the replicas that it still has.
    pub async fn cancel_decommission(&self, node: u32) -> Result<(), Error> {
        self.set_draining(node, true).await
    }

    /// The replicas that are on their way.
    pub async fn moves(&self) -> Result<Moves, Error> {
        let answer = Call::read("could not list the moves".into())
            .run(
                &self.pool,
                |mut stub| async move { stub.list_moves(v1::ListMovesRequest {}).await },
            )
            .await?;
        let v1::ListMovesResponse { moves, remaining, draining, rebalancing } = answer;
        let moves = moves.into_iter().map(|it| {
            let v1::Move { topic, partition, from_node, to_node, has_begun, lag, obstacle } = it;
            let obstacle = Some(obstacle).filter(|why| !why.is_empty());
            Move { topic, partition, from_node, to_node, has_begun, lag, obstacle }
        });
        Ok(Moves { moves: moves.collect(), remaining, draining, rebalancing })
    }

    async fn set_rebalance(&self, cancel: bool) -> Result<(), Error> {
        let request = v1::RebalanceRequest { cancel, request_id: self.request_id() };
        let call = Call::write("could not change the rebalance".into());
        call.run(&self.pool, |mut stub| async move { stub.rebalance(request).await })
            .await
            .map(drop)
    }

    async fn set_draining(&self, node: u32, cancel: bool) -> Result<(), Error> {
        // The node may be the only one that this client knows.
        self.cluster_status().await?;
        let request = v1::DecommissionRequest { node, cancel, request_id: self.request_id() };
        let call = Call::write(format!("could not change the decommission of node {node}"));
        call.run(&self.pool, |mut stub| async move { stub.decommission(request).await })
            .await
            .map(drop)
    }
}
