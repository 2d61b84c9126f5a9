//! What a Kafka client knows of the cluster, and whom it asks for more.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rand::seq::IteratorRandom;
use stamplog_client::transport::Environment;
use stamplog_proto::kafka::{Call, Code, MetadataRequest, WantedTopic};
use tokio::time::timeout;

use super::connection::Connection;
use super::{Attempt, NETWORK_EXCEPTION, judge};
use crate::cluster::host::World;
use crate::cluster::plan::{NODE_NAMES, Random};
use crate::cluster::stage::Stage;
use crate::cluster::workload::{TOPIC, choices};

/// How long a request may go unanswered. A node gives up on the controller before that.
pub(super) const PATIENCE: Duration = Duration::from_secs(4);
const CONNECT_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Leader {
    pub(super) address: String,
    pub(super) epoch: i32,
}

pub(super) struct Client {
    world: Arc<World>,
    pub(super) random: Random,
    /// Those of the last Metadata, less those that have failed since.
    brokers: BTreeSet<String>,
    connections: BTreeMap<String, Connection>,
    /// The highest leader epoch that Metadata has given for each partition.
    epochs: BTreeMap<(String, u32), i32>,
}

impl Client {
    pub(super) fn new(stage: &Stage, purpose: u64) -> Self {
        let condition = stage.conditions[stage.plan.clients()].clone();
        let (brokers, connections, epochs) = Default::default();
        let world = World::new(stage.plan.random(purpose), condition);
        Self { world, random: choices(stage, purpose), brokers, connections, epochs }
    }

    pub(super) fn now_ms(&self) -> i64 {
        self.world.now_ms()
    }

    /// A connection of the caller's own, until it is [given back](Self::keep).
    pub(super) async fn take(&mut self, address: &str) -> Attempt<Connection> {
        if let Some(connection) = self.connections.remove(address) {
            return Ok(connection);
        }
        let io = timeout(CONNECT_PATIENCE, self.world.connect(address)).await;
        io.ok().and_then(Result::ok).map(Connection::new).ok_or(NETWORK_EXCEPTION)
    }

    pub(super) fn keep(&mut self, address: &str, connection: Connection) {
        self.connections.insert(address.into(), connection);
    }

    pub(super) async fn call<C: Call>(
        &mut self,
        address: &str,
        request: &C,
        patience: Duration,
    ) -> Attempt<C::Response> {
        let mut connection = self.take(address).await?;
        connection.send(request, patience).await?;
        let response = connection.receive::<C>().await?;
        self.keep(address, connection);
        Ok(response)
    }

    /// Like the Java client, it keeps to the nodes that it is connected to, however useless their
    /// answers. It goes back to the addresses that it was given only when all others have failed.
    pub(super) async fn call_any<C: Call>(
        &mut self,
        stage: &Stage,
        request: &C,
    ) -> Attempt<C::Response> {
        if self.brokers.is_empty() {
            let names = NODE_NAMES[..stage.plan.nodes].iter();
            self.brokers.extend(names.map(|name| format!("{name}:9092")));
        }
        let connected = self.brokers.iter().filter(|it| self.connections.contains_key(*it));
        let address = connected.choose(&mut self.random);
        let address = address.or_else(|| self.brokers.iter().choose(&mut self.random));
        let address = address.expect("it knows some").clone();
        self.call(&address, request, PATIENCE).await.inspect_err(|_| {
            self.brokers.remove(&address);
        })
    }

    pub(super) async fn leader(&mut self, stage: &Stage, partition: u32) -> Attempt<Leader> {
        self.leader_in(stage, TOPIC, partition).await
    }

    pub(super) async fn leader_in(
        &mut self,
        stage: &Stage,
        name: &str,
        partition: u32,
    ) -> Attempt<Leader> {
        let request = MetadataRequest {
            topics: Some(vec![WantedTopic { id: 0, name: Some(name.into()) }]),
            ..MetadataRequest::default()
        };
        let response = self.call_any(stage, &request).await?;
        let brokers = response.brokers.iter();
        let brokers: BTreeMap<_, _> =
            brokers.map(|it| (it.node_id, format!("{}:{}", it.host, it.port))).collect();
        self.brokers = brokers.values().cloned().collect();

        let topic = &response.topics[0];
        judge(stage, "Metadata", topic.error_code, &[Code::LEADER_NOT_AVAILABLE])?;
        let found = &topic.partitions[partition as usize];
        let highest = self.epochs.entry((name.into(), partition)).or_default();
        // Over the budget a view may fall, and the Java client would have to be restarted.
        if found.leader_epoch < *highest && !stage.ledger.borrow().over_budget {
            let epoch = found.leader_epoch;
            tracing::debug!("a Kafka client ignores Metadata of epoch {epoch}, after {highest}");
            return Err(Code::LEADER_NOT_AVAILABLE);
        }
        *highest = found.leader_epoch;
        judge(stage, "Metadata", found.error_code, &[Code::LEADER_NOT_AVAILABLE])?;
        let address = brokers.get(&found.leader_id).expect("a leader is among the brokers").clone();
        Ok(Leader { address, epoch: found.leader_epoch })
    }
}
