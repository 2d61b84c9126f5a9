//! A topic, and the placement of its partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use stamplog_proto::name::TopicName;
use stamplog_proto::peer::{Origin, Placement, StoredCohort, StoredTopic};
use stamplog_proto::v1::key_range::Phase;
use stamplog_proto::v1::{self, Error, KeyRange};
use stamplog_storage::GroupId;
use stamplog_vsr::{Configuration, Durability, Incarnation, MAX_REPLICAS, NodeId};

use super::{Layout, Notes, TopicSettings, check_partitions, invalid, notes_to_wire};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Topic {
    pub(crate) id: u64,
    pub(crate) stream_id: u64,
    pub(crate) name: TopicName,
    pub(crate) partitions: u32,
    /// How many each partition is to have.
    pub(crate) replicas: u32,
    pub(crate) durability: Durability,
    pub(crate) settings: TopicSettings,
    pub(crate) notes: Notes,
    /// The end offset of the entry that last changed it. No other topic ever has this version.
    pub(crate) version: u64,
    /// If it is elastic.
    pub(crate) layout: Option<Arc<Layout>>,
    /// If it was restored from the object store.
    pub(crate) origin: Option<Origin>,
    /// In order. Together they hold every partition.
    pub(super) cohorts: Vec<Cohort>,
    /// The partitions that are no longer where their cohorts put them.
    pub(super) moved: Arc<BTreeMap<u32, Configuration>>,
}

/// Partitions that one command made and placed alike.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cohort {
    /// The end offset of that command's entry.
    pub(crate) created_at: u64,
    pub(crate) partitions: Range<u32>,
    /// The nodes that they are spread over, from the preferred primary of the first on.
    pub(super) nodes: Vec<Placement>,
    pub(super) replicas: u32,
}

impl Topic {
    pub(crate) fn all_groups(&self) -> impl Iterator<Item = GroupId> + use<> {
        let topic = self.id;
        (0..self.partitions).map(move |partition| GroupId { topic, partition })
    }

    /// Those that have replicas.
    pub(crate) fn groups(&self) -> impl Iterator<Item = GroupId> {
        self.all_groups().filter(|group| self.removed_at(group.partition).is_none())
    }

    pub(crate) fn elastic_layout(&self) -> Result<&Layout, Error> {
        self.layout.as_deref().ok_or_else(|| {
            invalid(format!(
                "{} is not elastic; only a topic created with --scale-by is",
                self.name
            ))
        })
    }

    pub(crate) fn range(&self, partition: u32) -> Option<&KeyRange> {
        self.layout.as_ref()?.ranges.get(partition)
    }

    /// Where a partition's log ended, if it has been removed.
    pub(crate) fn removed_at(&self, partition: u32) -> Option<u64> {
        self.range(partition).filter(|it| it.phase() == Phase::Removed).map(|it| it.final_offset)
    }

    /// Where a partition's records are to be restored from.
    pub(crate) fn origin_of(&self, partition: u32) -> Option<&str> {
        self.origin.as_ref().filter(|it| partition < it.partitions).map(|it| &*it.folder)
    }

    pub(crate) fn to_stored(&self) -> StoredTopic {
        let cohort = |cohort: &Cohort| StoredCohort {
            created_at: cohort.created_at,
            partitions: cohort.partitions.len() as u32,
            nodes: cohort.nodes.clone(),
            replicas: cohort.replicas,
        };
        StoredTopic {
            topic: Some(self.to_wire()),
            cohorts: self.cohorts.iter().map(cohort).collect(),
            notes: Some(notes_to_wire(self.notes.clone())),
            version: self.version,
            elastic: self.layout.as_ref().map(|layout| layout.to_wire()),
            origin: self.origin.clone(),
        }
    }

    pub(crate) fn cohort_of(&self, partition: u32) -> &Cohort {
        &self.cohorts[self.cohorts.partition_point(|it| it.partitions.start <= partition) - 1]
    }

    pub(crate) fn configuration(&self, partition: u32) -> Configuration {
        let cohort = self.cohort_of(partition);
        let first = || cohort.configuration(partition - cohort.partitions.start);
        self.moved.get(&partition).cloned().unwrap_or_else(first)
    }

    pub(crate) fn moved_groups(&self) -> impl Iterator<Item = (GroupId, &Configuration)> {
        self.moved.iter().map(|(&partition, it)| (GroupId { topic: self.id, partition }, it))
    }

    /// Whether every partition is where it was made, with the replicas that it is to have.
    pub(crate) fn is_as_made(&self) -> bool {
        self.moved.is_empty() && self.cohorts.iter().all(|cohort| cohort.replicas == self.replicas)
    }

    /// Adds `count` partitions, of which the first prefers the node at `rotation`.
    pub(super) fn add_cohort(
        &mut self,
        created_at: u64,
        count: u32,
        nodes: &[Placement],
        rotation: u64,
    ) -> Result<(), Error> {
        check_partitions(count)?;
        check_partitions(self.partitions + count)?;
        Cohort::check_placement(nodes, self.replicas)?;
        let mut rotated = nodes.to_vec();
        rotated.rotate_left((rotation % nodes.len() as u64) as usize);
        let partitions = self.partitions..self.partitions + count;
        self.partitions = partitions.end;
        self.cohorts.push(Cohort {
            created_at,
            partitions,
            nodes: rotated,
            replicas: self.replicas,
        });
        Ok(())
    }

    /// Adds `count` partitions, each on its own share of `nodes`.
    pub(super) fn add_assigned(
        &mut self,
        created_at: u64,
        count: u32,
        nodes: &[Placement],
    ) -> Result<(), Error> {
        let replicas = self.replicas as usize;
        if replicas == 0 || nodes.len() != replicas * count as usize {
            return Err(invalid(format!("assign {replicas} nodes to each of {count} partitions")));
        }
        nodes.chunks(replicas).try_for_each(|nodes| self.add_cohort(created_at, 1, nodes, 0))
    }

    pub(crate) fn to_wire(&self) -> v1::Topic {
        v1::Topic {
            id: self.id,
            stream: self.name.stream().to_owned(),
            name: self.name.topic().to_owned(),
            partitions: self.partitions,
            replicas: self.replicas,
            durability: i32::from(match self.durability {
                Durability::Replicated => v1::Durability::Replicated,
                Durability::Persisted => v1::Durability::Persisted,
            }),
            settings: Some(self.settings.to_wire()),
        }
    }
}

impl Cohort {
    /// Each `turn` starts one node further on, so that primaries spread evenly.
    pub(super) fn configuration(&self, turn: u32) -> Configuration {
        let nodes = self.nodes.iter().cycle().skip(turn as usize % self.nodes.len());
        let nodes = nodes.take(self.replicas as usize).map(|placement| NodeId(placement.node));
        Configuration::new(0, nodes.collect()).expect("the placement was checked at creation")
    }

    /// Whether the creation named this very data directory.
    pub(crate) fn was_created_on(&self, node: NodeId, incarnation: Incarnation) -> bool {
        self.nodes.contains(&Placement { node: node.0, incarnation: incarnation.0 })
    }

    pub(super) fn check_placement(nodes: &[Placement], replicas: u32) -> Result<(), Error> {
        let distinct: BTreeSet<_> = nodes.iter().map(|placement| placement.node).collect();
        let most = distinct.len().min(MAX_REPLICAS);
        if !(1..=most).contains(&(replicas as usize)) || distinct.len() < nodes.len() {
            let why = format!("a topic in this cluster has 1 to {most} replicas, not {replicas}");
            return Err(invalid(why));
        }
        Ok(())
    }
}
