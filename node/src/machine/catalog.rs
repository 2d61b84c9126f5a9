//! The cluster's topics, and where their partitions are.
//!
//! A command is judged when it is applied, in log order, so every node reaches the same verdict
//! whatever the proposer knew.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use stamplog_proto::name::{DEFAULT_STREAM, TopicName};
use stamplog_proto::peer::command::Change;
use stamplog_proto::peer::{Command, CreateTopic};
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_storage::GroupId;
use stamplog_vsr::{
    Configuration, Durability, Incarnation, MAX_REPLICAS, NodeId, OpNumber, Position,
};

pub(crate) const PARTITIONS: RangeInclusive<u32> = 1..=10_000;
const MAX_CLUSTER_PARTITIONS: u32 = 100_000;
pub(crate) const SEGMENT_BYTES: RangeInclusive<u64> = 1 << 10..=2 << 30;

/// How many commands are remembered, so that a retry gets its original's answer.
const REMEMBERED_COMMANDS: usize = 1024;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Topic {
    /// The end offset of the entry that made it. Offsets are never reused, so neither are ids.
    pub(crate) id: u64,
    pub(crate) name: TopicName,
    pub(crate) partitions: u32,
    pub(crate) replicas: u32,
    pub(crate) durability: Durability,
    pub(crate) segment_bytes: u64,
    /// The nodes that it is spread over, from the preferred primary of partition 0 on.
    nodes: Vec<(NodeId, Incarnation)>,
}

impl Topic {
    pub(crate) fn groups(&self) -> impl Iterator<Item = GroupId> + use<> {
        let topic = self.id;
        (0..self.partitions).map(move |partition| GroupId { topic, partition })
    }

    /// Each partition starts one node further on, so that primaries spread evenly.
    pub(crate) fn configuration(&self, partition: u32) -> Configuration {
        let nodes = self.nodes.iter().cycle().skip(partition as usize % self.nodes.len());
        let replicas = nodes.take(self.replicas as usize).map(|(node, _)| *node).collect();
        Configuration::new(0, replicas).expect("the placement was checked at creation")
    }

    /// Whether the creation named this very data directory.
    pub(crate) fn was_created_on(&self, node: NodeId, incarnation: Incarnation) -> bool {
        self.nodes.contains(&(node, incarnation))
    }
}

/// The topic that a command made or deleted, or why it did nothing.
pub(crate) type Outcome = Result<Arc<Topic>, Error>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Catalog {
    applied: Position,
    by_id: BTreeMap<u64, Arc<Topic>>,
    by_name: BTreeMap<TopicName, Arc<Topic>>,
    deleted: BTreeSet<u64>,
    /// Counts all partitions ever made, so that each topic starts where the last one ended.
    rotation: u64,
    outcomes: VecDeque<(u64, Outcome)>,
}

impl Catalog {
    pub(crate) fn applied(&self) -> OpNumber {
        self.applied.op
    }

    /// In the order of their names.
    pub(crate) fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_name.values()
    }

    pub(crate) fn named(&self, name: &TopicName) -> Result<&Arc<Topic>, Error> {
        let unknown = || Error::new(ErrorCode::UnknownTopic, format!("there is no topic {name}"));
        self.by_name.get(name).ok_or_else(unknown)
    }

    /// An id from beyond this copy of the metadata gets an error that invites a retry.
    pub(crate) fn with_id(&self, id: u64) -> Result<&Arc<Topic>, Error> {
        self.by_id.get(&id).ok_or_else(|| match id {
            _ if self.is_deleted(id) => {
                Error::new(ErrorCode::UnknownTopic, "the topic was deleted")
            }
            _ if id <= self.applied.end_offset.0 => {
                Error::new(ErrorCode::UnknownTopic, format!("there is no topic with id {id}"))
            }
            _ => Error::new(ErrorCode::Unavailable, format!("this node knows no topic {id} yet")),
        })
    }

    /// Whether the topic's deletion is committed. Nothing less lets its data be removed.
    pub(crate) fn is_deleted(&self, id: u64) -> bool {
        self.deleted.contains(&id)
    }

    pub(crate) fn outcome(&self, request_id: u64) -> Option<&Outcome> {
        self.outcomes.iter().rev().find(|(id, _)| *id == request_id).map(|(_, outcome)| outcome)
    }

    /// Applies the entry that ends at `position`.
    pub(super) fn apply(&mut self, position: Position, command: Option<Command>) {
        self.applied = position;
        let Some(Command { request_id, change: Some(change), .. }) = command else { return };
        if self.outcome(request_id).is_some() {
            return;
        }
        let outcome = match change {
            Change::CreateTopic(create) => self.create(position.end_offset.0, &create),
            Change::DeleteTopic(delete) => self.delete(&delete.name),
        };
        if self.outcomes.len() == REMEMBERED_COMMANDS {
            self.outcomes.pop_front();
        }
        self.outcomes.push_back((request_id, outcome));
    }

    /// Reads a topic's name as a request gives it.
    pub(crate) fn parse_name(name: &str) -> Result<TopicName, Error> {
        TopicName::parse(name, DEFAULT_STREAM).map_err(|error| invalid(error.to_string()))
    }

    /// Refuses a stream that does not exist.
    pub(crate) fn check_stream(stream: &str) -> Result<(), Error> {
        match stream {
            DEFAULT_STREAM => Ok(()),
            _ => Err(invalid(format!("there is no stream {stream}; use `{DEFAULT_STREAM}`"))),
        }
    }

    /// Refuses what no state of the catalog would allow. The proposer calls this too, to keep
    /// hopeless commands out of the log.
    pub(crate) fn check_creation(create: &CreateTopic) -> Result<TopicName, Error> {
        let name = Self::parse_name(&create.name)?;
        Self::check_stream(name.stream())?;
        let &CreateTopic { partitions, replicas, segment_bytes, .. } = create;
        if !PARTITIONS.contains(&partitions) {
            let most = PARTITIONS.end();
            return Err(invalid(format!("a topic has 1 to {most} partitions, not {partitions}")));
        }
        if !SEGMENT_BYTES.contains(&segment_bytes) {
            return Err(invalid(format!("a segment is 1KiB to 2GiB, not {segment_bytes} bytes")));
        }
        let nodes: BTreeSet<_> = create.nodes.iter().map(|placement| placement.node).collect();
        let most = nodes.len().min(MAX_REPLICAS);
        if !(1..=most).contains(&(replicas as usize)) || nodes.len() < create.nodes.len() {
            let why = format!("a topic in this cluster has 1 to {most} replicas, not {replicas}");
            return Err(invalid(why));
        }
        Ok(name)
    }

    fn create(&mut self, id: u64, create: &CreateTopic) -> Outcome {
        let name = Self::check_creation(create)?;
        if self.by_name.contains_key(&name) {
            return Err(Error::new(ErrorCode::TopicExists, format!("topic {name} exists already")));
        }
        let existing: u32 = self.topics().map(|topic| topic.partitions).sum();
        if existing + create.partitions > MAX_CLUSTER_PARTITIONS {
            return Err(Error::new(
                ErrorCode::LimitExceeded,
                format!(
                    "the cluster has {existing} of at most {MAX_CLUSTER_PARTITIONS} partitions"
                ),
            ));
        }
        let mut nodes: Vec<_> =
            create.nodes.iter().map(|p| (NodeId(p.node), Incarnation(p.incarnation))).collect();
        nodes.rotate_left((self.rotation % create.nodes.len() as u64) as usize);
        self.rotation += u64::from(create.partitions);
        let topic = Arc::new(Topic {
            id,
            name: name.clone(),
            partitions: create.partitions,
            replicas: create.replicas,
            durability: if create.persisted {
                Durability::Persisted
            } else {
                Durability::Replicated
            },
            segment_bytes: create.segment_bytes,
            nodes,
        });
        self.by_id.insert(id, topic.clone());
        self.by_name.insert(name, topic.clone());
        Ok(topic)
    }

    fn delete(&mut self, name: &str) -> Outcome {
        let topic = self.named(&Self::parse_name(name)?)?.clone();
        self.by_name.remove(&topic.name);
        self.by_id.remove(&topic.id);
        self.deleted.insert(topic.id);
        Ok(topic)
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorCode::InvalidArgument, message)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use stamplog_proto::peer::{DeleteTopic, Placement};
    use stamplog_vsr::Offset;

    use super::*;

    fn creation(name: &str, partitions: u32, replicas: u32, nodes: &[u32]) -> Change {
        Change::CreateTopic(CreateTopic {
            name: name.into(),
            partitions,
            replicas,
            persisted: false,
            segment_bytes: 1 << 20,
            nodes: nodes.iter().map(|&node| Placement { node, incarnation: 1 }).collect(),
        })
    }

    fn deletion(name: &str) -> Change {
        Change::DeleteTopic(DeleteTopic { name: name.into() })
    }

    fn run(catalog: &mut Catalog, request_id: u64, change: Change) -> Outcome {
        let op = catalog.applied().next();
        let command = Command { format: 1, request_id, change: Some(change) };
        catalog.apply(Position { op, end_offset: Offset(op.0) }, Some(command));
        catalog.outcome(request_id).unwrap().clone()
    }

    #[test]
    fn primaries_spread_across_topics_as_well_as_partitions() {
        let mut catalog = Catalog::default();
        let mut primaries = Vec::new();
        for (request, (name, partitions)) in (1..).zip([("a", 1), ("b", 1), ("c", 4)]) {
            let topic =
                run(&mut catalog, request, creation(name, partitions, 3, &[0, 1, 2])).unwrap();
            primaries.extend((0..partitions).map(|p| topic.configuration(p).nodes()[0].0));
        }
        assert_eq!(primaries, [0, 1, 2, 0, 1, 2]);
    }

    #[test]
    fn a_late_retry_of_a_deletion_spares_the_next_topic_of_that_name() {
        let mut catalog = Catalog::default();
        let first = run(&mut catalog, 1, creation("t", 1, 1, &[0])).unwrap();
        run(&mut catalog, 2, deletion("t")).unwrap();
        let second = run(&mut catalog, 3, creation("t", 1, 1, &[0])).unwrap();

        assert_eq!(run(&mut catalog, 2, deletion("t")).unwrap().id, first.id);
        assert!(catalog.is_deleted(first.id) && catalog.with_id(second.id).is_ok());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_commands_leave_a_usable_catalog(commands in prop::collection::vec(
            (0..30u64, "[ab/.]{0,3}", 0..4u32, 0..7u32, prop::collection::vec(0..6u32, 0..7), any::<bool>()),
            0..40,
        )) {
            let mut catalog = Catalog::default();
            for (request, name, partitions, replicas, nodes, delete) in commands {
                let change = if delete { deletion(&name) } else { creation(&name, partitions, replicas, &nodes) };
                let _ = run(&mut catalog, request, change);
            }
            prop_assert_eq!(catalog.by_id.len(), catalog.by_name.len());
            for topic in catalog.topics() {
                prop_assert!(!catalog.is_deleted(topic.id));
                for partition in 0..topic.partitions {
                    prop_assert_eq!(topic.configuration(partition).nodes().len(), topic.replicas as usize);
                }
            }
        }
    }
}
