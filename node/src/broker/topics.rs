//! Creating, altering, deleting and finding topics.

use std::sync::Arc;
use std::time::Duration;

use stamplog_proto::name::DEFAULT_STREAM;
use stamplog_proto::peer::command::Change;
use stamplog_proto::peer::{AlterTopic, CreateTopic, DeleteTopic, Placement};
use stamplog_proto::v1::{
    self, AlterTopicRequest, CreateTopicRequest, Error, ErrorCode, ListTopicsRequest,
    LocateResponse, Node, Route,
};
use stamplog_storage::GroupId;
use stamplog_vsr::NodeId;

use super::metadata::{PATIENCE, reused_request_id};
use super::{Broker, Permit};
use crate::machine::{Catalog, Notes, PARTITIONS, Topic, notes_to_wire};

const DEFAULT_REPLICAS: usize = 3;

/// How long a report waits for the controller when this node already knows such a topic.
const BRIEF_PATIENCE: Duration = Duration::from_millis(300);

/// What a creation or an alteration can say beyond the client API's request.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    /// They replace all of the topic's.
    pub(crate) notes: Option<Notes>,
    /// The nodes of each new partition, its preferred primary first. Empty leaves that open.
    pub(crate) assignment: Vec<Vec<u32>>,
    /// An alteration is refused as `Fenced` unless the topic still has this version.
    pub(crate) version: Option<u64>,
    /// Only tells what would happen.
    pub(crate) is_rehearsal: bool,
}

impl Broker {
    pub(crate) async fn create_topic(
        &self,
        request: CreateTopicRequest,
    ) -> Result<v1::Topic, Error> {
        self.create_topic_with(request, Extras::default()).await
    }

    pub(crate) async fn create_topic_with(
        &self,
        request: CreateTopicRequest,
        extras: Extras,
    ) -> Result<v1::Topic, Error> {
        let durability = v1::Durability::try_from(request.durability).map_err(|_| {
            let why = format!("there is no durability {}", request.durability);
            Error::new(ErrorCode::InvalidArgument, why)
        })?;
        self.learn_of_nodes(request.replicas).await?;
        let replicas = request.replicas.unwrap_or_else(|| self.default_replicas());
        self.check_tiering(request.settings).await?;
        let least = request.settings.and_then(|settings| settings.min_partitions);
        let create = CreateTopic {
            name: request.topic,
            partitions: request
                .partitions
                .or(least)
                .unwrap_or(1)
                .max(u32::from(request.partitions.is_none())),
            replicas,
            persisted: durability == v1::Durability::Persisted,
            settings: request.settings,
            nodes: self.place(&extras.assignment, replicas as usize)?,
            assigned: !extras.assignment.is_empty(),
            notes: extras.notes.map(notes_to_wire),
            origin: None,
            elastic: None,
        };
        Catalog::check_creation(&create)?;
        if extras.is_rehearsal {
            return Ok(self.confirmed_catalog().await?.rehearse_creation(&create)?.to_wire());
        }
        self.change_topic(request.request_id, Change::CreateTopic(create)).await
    }

    /// Catches up with the controller if this node may not know which nodes there are.
    async fn learn_of_nodes(&self, replicas: Option<u32>) -> Result<(), Error> {
        let metadata = self.metadata_configuration(&self.catalog());
        if metadata.epoch() > 0 || replicas > Some(metadata.nodes().len() as u32) {
            self.current_catalog(PATIENCE).await?;
        }
        Ok(())
    }

    async fn check_tiering(&self, settings: Option<v1::TopicSettings>) -> Result<(), Error> {
        match settings.is_some_and(|settings| settings.tiered()) {
            true => self.anchor_store().await,
            false => Ok(()),
        }
    }

    /// Marks the store as this cluster's, before its first tiered topic.
    pub(super) async fn anchor_store(&self) -> Result<(), Error> {
        let objects = &self.context.tier.objects;
        objects.check_present()?;
        match self.confirmed_catalog().await?.topics().any(|topic| topic.settings.tiered) {
            true => Ok(()),
            false => objects.put_anchor(self.cluster_id()).await,
        }
    }

    pub(crate) fn default_replicas(&self) -> u32 {
        self.usable_nodes().len().min(DEFAULT_REPLICAS) as u32
    }

    pub(crate) async fn alter_topic(&self, request: AlterTopicRequest) -> Result<v1::Topic, Error> {
        self.alter_topic_with(request, Extras::default()).await
    }

    pub(crate) async fn alter_topic_with(
        &self,
        request: AlterTopicRequest,
        extras: Extras,
    ) -> Result<v1::Topic, Error> {
        let AlterTopicRequest { topic: name, partitions, settings, .. } = request;
        if request.durability != 0 {
            let why = "a topic's durability cannot be altered; copy it to a new topic";
            return Err(Error::new(ErrorCode::InvalidArgument, why));
        }
        self.check_tiering(settings).await?;
        let mut alter = AlterTopic {
            name,
            settings,
            partitions,
            nodes: Vec::new(),
            assigned: !extras.assignment.is_empty(),
            notes: extras.notes.map(notes_to_wire),
            version: extras.version,
            replicas: request.replicas,
        };
        let name = Catalog::check_alteration(&alter)?;
        if partitions.is_some() || request.replicas.is_some() {
            // A missing topic is for the log to judge: this may be the retry of a success.
            let replicas = self.confirmed_catalog().await?.named(&name).map(|it| it.replicas);
            let replicas =
                request.replicas.or(replicas.ok()).map_or(DEFAULT_REPLICAS, |it| it as usize);
            alter.nodes = self.place(&extras.assignment, replicas)?;
        }
        if extras.is_rehearsal {
            return Ok(self.confirmed_catalog().await?.rehearse_alteration(&alter)?.to_wire());
        }
        self.change_topic(request.request_id, Change::AlterTopic(alter)).await
    }

    pub(super) async fn change_topic(
        &self,
        request_id: u64,
        change: Change,
    ) -> Result<v1::Topic, Error> {
        self.change(request_id, change).await?.topic.ok_or_else(reused_request_id)
    }

    /// The `nodes` of a command that makes partitions.
    fn place(&self, assignment: &[Vec<u32>], replicas: usize) -> Result<Vec<Placement>, Error> {
        if assignment.is_empty() {
            return Ok(self.placement(replicas));
        }
        self.check_assignment(assignment, replicas)?;
        let incarnation = |node| self.context.roster.incarnation(NodeId(node)).0;
        let place = |&node| Placement { node, incarnation: incarnation(node) };
        Ok(assignment.iter().flatten().map(place).collect())
    }

    /// Refuses an assignment unless each partition has `replicas` different nodes of this cluster.
    pub(crate) fn check_assignment(
        &self,
        assignment: &[Vec<u32>],
        replicas: usize,
    ) -> Result<(), Error> {
        let usable: Vec<_> = self.usable_nodes().iter().map(|node| node.0).collect();
        let fits = |nodes: &Vec<u32>| {
            let distinct = usable.iter().filter(|node| nodes.contains(node)).count();
            nodes.len() == replicas && distinct == replicas && replicas > 0
        };
        let why = if assignment.len() > *PARTITIONS.end() as usize {
            format!("a topic has at most {} partitions", PARTITIONS.end())
        } else if !assignment.iter().all(fits) {
            format!("assign to each partition {} different nodes of {usable:?}", replicas.max(1))
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorCode::InvalidArgument, why))
    }

    /// All nodes that stay, unless those that are down would leave some partition without a quorum.
    /// The racks take turns, since each partition gets a run of them.
    pub(super) fn placement(&self, replicas: usize) -> Vec<Placement> {
        let (catalog, roster) = (self.catalog(), &self.context.roster);
        let mut nodes = self.metadata_configuration(&catalog).nodes().to_vec();
        nodes.retain(|node| !catalog.members().draining.contains(node));
        let up = nodes.iter().filter(|&&node| self.is_up(node)).count();
        if nodes.len() - up > replicas.saturating_sub(1) / 2 && (1..=up).contains(&replicas) {
            nodes.retain(|&node| self.is_up(node));
        }
        let racks: Vec<_> = nodes.iter().map(|&node| (node, roster.rack(node))).collect();
        nodes.sort_by_cached_key(|&node| {
            let rack = roster.rack(node);
            (racks.iter().filter(|it| it.0 < node && it.1 == rack).count(), rack)
        });
        nodes
            .iter()
            .map(|&it| Placement { node: it.0, incarnation: roster.incarnation(it).0 })
            .collect()
    }

    pub(crate) async fn delete_topic(&self, name: &str, request_id: u64) -> Result<(), Error> {
        let name = Catalog::parse_name(name)?.to_string();
        let change = Change::DeleteTopic(DeleteTopic { name, id: None });
        self.change_topic(request_id, change).await.map(drop)
    }

    /// Spares a later topic of the same name.
    pub(crate) async fn delete_exactly(&self, topic: &Topic, request_id: u64) -> Result<(), Error> {
        let (name, id) = (topic.name.to_string(), Some(topic.id));
        let change = Change::DeleteTopic(DeleteTopic { name, id });
        self.change_topic(request_id, change).await.map(drop)
    }

    pub(crate) async fn list_topics(
        &self,
        permit: &Permit,
        request: &ListTopicsRequest,
    ) -> Result<Vec<v1::Topic>, Error> {
        if request.all_streams {
            let catalog = self.confirmed_catalog().await?;
            return Ok(permit.show_topics(catalog.topics().map(|topic| topic.to_wire()).collect()));
        }
        let stream = if request.stream.is_empty() { DEFAULT_STREAM } else { &request.stream };
        Ok(self.describe_stream(permit, stream).await?.topics)
    }

    /// Catches up with the controller if this node knows the topic but not the partition. The
    /// client may have heard of its addition from another node, and must not be refused for good.
    pub(super) async fn learn_of(&self, group: GroupId) -> Result<(), Error> {
        let known = self.context.catalog.borrow().with_id(group.topic).map(|it| it.partitions);
        if known.is_ok_and(|partitions| group.partition >= partitions) {
            Box::pin(self.current_catalog(PATIENCE)).await?;
        }
        Ok(())
    }

    /// The topic that has this name now. Only the controller can tell: this node's copy may show
    /// a topic that has since been replaced, whose old replicas would still take writes.
    pub(crate) async fn topic_named(&self, name: &str) -> Result<Arc<Topic>, Error> {
        let name = Catalog::parse_name(name)?;
        self.confirmed_catalog().await?.named(&name).cloned()
    }

    /// For reports, which matter most when there is no controller: they then show the topic that
    /// this node last knew by this name.
    pub(super) async fn topic_last_named(&self, name: &str) -> Result<Arc<Topic>, Error> {
        let name = Catalog::parse_name(name)?;
        let known = self.catalog().named(&name).ok().cloned();
        let patience = if known.is_some() { BRIEF_PATIENCE } else { PATIENCE };
        match self.current_catalog(patience).await {
            Ok(catalog) => catalog.named(&name).cloned(),
            Err(error) => known.ok_or(error),
        }
    }

    pub(crate) fn topic_with_id(&self, id: u64) -> Result<Arc<Topic>, Error> {
        self.catalog().with_id(id).cloned()
    }

    pub(crate) fn locate(
        &self,
        topic: &Topic,
        first_partition: u32,
        ranges_version: u64,
    ) -> LocateResponse {
        let ranges = topic.layout.as_ref().map(|layout| &layout.ranges);
        let route = |group| {
            let progress = self.shards.live_progress(group);
            Route {
                partition: group.partition,
                replicas: replica_ids(topic, group.partition),
                primary: progress.and_then(|p| p.primary(self.context.id())).map(|node| node.0),
                view: progress.map_or(0, |progress| progress.view.0),
            }
        };
        let node = |node| Node { address: self.client_address(node), id: node.0 };
        LocateResponse {
            topic: Some(topic.to_wire()),
            routes: topic.all_groups().skip(first_partition as usize).map(route).collect(),
            ranges: ranges.filter(|ranges| ranges.version > ranges_version).cloned(),
            nodes: self.context.roster.nodes().into_iter().map(node).collect(),
            max_record_bytes: self.context.config.max_record_bytes as u64,
        }
    }
}

pub(super) fn replica_ids(topic: &Topic, partition: u32) -> Vec<u32> {
    topic.configuration(partition).voters().iter().map(|node| node.0).collect()
}
