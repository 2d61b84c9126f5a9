//! What a client asks first: the versions, the nodes, and who leads each partition.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use stamplog_proto::kafka::{
    APIS, ApiVersion, ApiVersionsResponse, Call, ClusterBroker, Code, DescribeClusterRequest,
    DescribeClusterResponse, Head, MetadataBroker, MetadataPartition, MetadataRequest,
    MetadataResponse, MetadataTopic, ProduceRequest, WantedTopic,
};
use stamplog_proto::v1::{CreateTopicRequest, Error, ErrorCode, Right};
use stamplog_storage::GroupId;
use stamplog_vsr::NodeId;
use tokio::task::coop::consume_budget;

use super::names::{Names, leader_epoch};
use super::{Session, errors};
use crate::broker::{KafkaNode, Lead};
use crate::machine::{Object, Topic};

/// Further ones are created when the client asks again.
const CREATIONS_AT_ONCE: usize = 32;

/// The bits of all operations that Kafka has for a topic, and for the cluster.
const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

const BROKER_ENDPOINT: i8 = 1;

pub(super) fn api_versions() -> ApiVersionsResponse {
    let apis = APIS.iter().map(|api| ApiVersion {
        key: api.key,
        // librdkafka compresses only for a broker that offers Produce 0, and never sends it.
        min_version: if api == ProduceRequest::API { 0 } else { *api.versions.start() },
        max_version: *api.versions.end(),
    });
    ApiVersionsResponse { apis: apis.collect(), ..Default::default() }
}

/// Tells a client whose own request was too new which version to use.
pub(super) fn downgrade() -> ApiVersionsResponse {
    ApiVersionsResponse { error_code: Code::UNSUPPORTED_VERSION, ..api_versions() }
}

impl Session {
    pub(super) async fn metadata(&self, head: &Head, request: MetadataRequest) -> MetadataResponse {
        let wanted = request.topics.filter(|topics| head.version > 0 || !topics.is_empty());
        let (topics, failed) = match wanted {
            Some(wanted) if wanted.is_empty() => Default::default(),
            Some(wanted) => self.find_topics(head, wanted, request.allow_auto_topic_creation).await,
            None => {
                let catalog = self.names().await.catalog;
                let own = catalog.topics().filter(|topic| self.shows(topic));
                (own.cloned().collect(), Vec::new())
            }
        };
        let leads = self.broker.leads(&topics).await;
        let nodes = self.broker.kafka_nodes();
        let describe = |topic: &Arc<Topic>| {
            let partitions =
                topic.all_groups().map(|group| partition(topic, group, &leads, &nodes));
            let mut described = MetadataTopic {
                name: Some(topic.name.topic().to_owned()),
                id: self.topic_uuid(topic),
                partitions: partitions.collect(),
                ..Default::default()
            };
            if request.include_topic_authorized_operations {
                described.authorized_operations = self
                    .operations(TOPIC_OPERATIONS, Object::topic(&self.stream, topic.name.topic()));
            }
            described
        };
        let mut response = MetadataResponse {
            cluster_id: Some(self.cluster_id()),
            controller_id: self.controller_id(&nodes),
            topics: topics.iter().map(describe).chain(failed).collect(),
            ..Default::default()
        };
        response.brokers.extend(nodes.into_iter().map(|KafkaNode { id, host, port, rack }| {
            MetadataBroker { node_id: id.0 as i32, host, port: port.into(), rack }
        }));
        if request.include_cluster_authorized_operations {
            response.cluster_authorized_operations =
                self.operations(CLUSTER_OPERATIONS, Object::CLUSTER);
        }
        response
    }

    /// Each topic once, however often it is named, and the answers for those that there are not.
    async fn find_topics(
        &self,
        head: &Head,
        wanted: Vec<WantedTopic>,
        may_create: bool,
    ) -> (Vec<Arc<Topic>>, Vec<MetadataTopic>) {
        let mut names = self.names().await;
        let may_create = may_create && self.broker.config().auto_create_topics;
        let named = wanted.iter().filter(|it| may_create && it.id == 0).flat_map(|it| &it.name);
        let refusals = self.create_missing(&mut names, named.collect()).await;

        let (mut found, mut failed, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
        for WantedTopic { id, name } in wanted {
            consume_budget().await;
            let topic = match name.as_deref().filter(|_| id == 0) {
                Some(name) => names.last_named(name).map_err(|error| {
                    match (error.code(), refusals.get(name)) {
                        (ErrorCode::InvalidArgument, _) => Code::INVALID_TOPIC_EXCEPTION,
                        (ErrorCode::PermissionDenied, _) => errors::code(&error),
                        (_, Some(refusal)) => *refusal,
                        (ErrorCode::UnknownTopic, _) if !may_create => errors::code(&error),
                        _ => Code::LEADER_NOT_AVAILABLE,
                    }
                }),
                None => names.with_uuid(id).ok_or(match names.doubt() {
                    Some(_) => Code::LEADER_NOT_AVAILABLE,
                    None => Code::UNKNOWN_TOPIC_ID,
                }),
            };
            match topic {
                Ok(topic) if seen.insert(topic.id) => found.push(topic.clone()),
                Ok(_) => {}
                Err(error_code) => {
                    let name = name.or_else(|| (head.version < 12).then(String::new));
                    failed.push(MetadataTopic { error_code, name, id, ..Default::default() });
                }
            }
        }
        (found, failed)
    }

    /// Gives the refusals that asking again would not change.
    async fn create_missing<'a>(
        &'a self,
        names: &mut Names<'a>,
        wanted: Vec<&String>,
    ) -> BTreeMap<String, Code> {
        let is_missing = |error: Error| error.code() == ErrorCode::UnknownTopic;
        let (mut missing, mut refusals) = (BTreeSet::new(), BTreeMap::new());
        for name in wanted {
            consume_budget().await;
            if missing.len() < CREATIONS_AT_ONCE && names.last_named(name).is_err_and(is_missing) {
                match self.check_topic(Right::Create, name) {
                    Ok(()) => drop(missing.insert(name)),
                    Err(error) => drop(refusals.insert(name.clone(), errors::code(&error))),
                }
            }
        }
        if missing.is_empty() {
            return refusals;
        }
        for name in missing {
            let topic = format!("{}/{name}", self.stream);
            match self.broker.create_topic(CreateTopicRequest { topic, ..Default::default() }).await
            {
                Ok(_) => tracing::info!(client = %self.peer, "created {name} for a Kafka client"),
                Err(error) => match error.code() {
                    ErrorCode::TopicExists => {}
                    ErrorCode::Unavailable | ErrorCode::OutcomeUnknown => break,
                    _ => drop(refusals.insert(name.clone(), errors::code(&error))),
                },
            }
        }
        *names = self.names().await;
        refusals
    }

    pub(super) async fn describe_cluster(
        &self,
        _: &Head,
        request: DescribeClusterRequest,
    ) -> DescribeClusterResponse {
        let mut response = DescribeClusterResponse::default();
        if request.endpoint_type != BROKER_ENDPOINT {
            let why = "any node takes the controller's requests; use --bootstrap-server";
            (response.error_code, response.error_message) =
                (Code::MISMATCHED_ENDPOINT_TYPE, Some(why.into()));
            return response;
        }
        let nodes = self.broker.kafka_nodes();
        (response.cluster_id, response.controller_id) =
            (self.cluster_id(), self.controller_id(&nodes));
        response.brokers.extend(nodes.into_iter().map(|KafkaNode { id, host, port, rack }| {
            ClusterBroker { node_id: id.0 as i32, host, port: port.into(), rack }
        }));
        if request.include_cluster_authorized_operations {
            response.cluster_authorized_operations =
                self.operations(CLUSTER_OPERATIONS, Object::CLUSTER);
        }
        response
    }

    fn cluster_id(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.broker.cluster_id().to_be_bytes())
    }

    /// Any node passes a change on, so this one stands in while there is no controller.
    fn controller_id(&self, nodes: &[KafkaNode]) -> i32 {
        let controller = self.broker.controller().filter(|&node| is_among(node, nodes));
        controller.map_or(self.broker.config().id, |node| node.0) as i32
    }
}

fn is_among(node: NodeId, nodes: &[KafkaNode]) -> bool {
    nodes.iter().any(|known| known.id == node)
}

/// Quorums have no set of replicas in sync, so the voters that are up stand for it.
fn partition(
    topic: &Topic,
    group: GroupId,
    leads: &BTreeMap<GroupId, Lead>,
    nodes: &[KafkaNode],
) -> MetadataPartition {
    let (Lead { view, primary }, replicas) = (leads[&group], topic.configuration(group.partition));
    let leader = primary.filter(|&node| is_among(node, nodes));
    let ids = |keep: &dyn Fn(NodeId) -> bool| {
        replicas.nodes().iter().filter(|&&node| keep(node)).map(|node| node.0 as i32).collect()
    };
    MetadataPartition {
        error_code: if leader.is_some() { Code::NONE } else { Code::LEADER_NOT_AVAILABLE },
        index: group.partition as i32,
        leader_id: leader.map_or(-1, |node| node.0 as i32),
        leader_epoch: leader_epoch(view),
        replicas: ids(&|_| true),
        in_sync_replicas: ids(&|node| is_among(node, nodes) && replicas.voters().contains(&node)),
        offline_replicas: ids(&|node| !is_among(node, nodes)),
    }
}
