//! The cluster's streams, topics and users, and where the partitions are.
//!
//! A command is judged when it is applied, in log order, so every node reaches the same verdict
//! whatever the proposer knew. The id of a stream or a topic is the end offset of the entry that
//! made it. Offsets are never reused, so neither are ids.

mod coordinators;
mod elastic;
mod members;
mod notes;
mod permissions;
mod scaling;
mod settings;
mod snapshot;
mod streams;
#[cfg(test)]
mod tests;
mod topic;
mod users;

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use stamplog_proto::name::{DEFAULT_STREAM, TopicName};
use stamplog_proto::peer::command::Change;
use stamplog_proto::peer::{AlterTopic, Changed, Command, CreateTopic, DeleteTopic, Placement};
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_vsr::{Durability, NodeId, Offset, OpNumber, Position};

use coordinators::Coordinators;
pub(crate) use coordinators::{COORDINATOR_REPLICAS, COORDINATORS, coordinator_of, coordinators};
pub(crate) use elastic::Layout;
use members::Members;
pub(crate) use notes::{Notes, notes_to_wire};
pub(crate) use permissions::{Object, administration, allows, check_permission, right_name};
pub(crate) use scaling::{OPEN_PARTITIONS, SCALE_FACTORS, Scaling};
pub(crate) use settings::{LONGEST_MS, SEGMENT_BYTES, TopicSettings};
use streams::Streams;
use topic::Cohort;
pub(crate) use topic::Topic;
pub(crate) use users::Users;

pub(crate) const PARTITIONS: RangeInclusive<u32> = 1..=10_000;
const MAX_CLUSTER_PARTITIONS: u32 = 100_000;

/// How many commands are remembered, so that a retry gets its original's answer.
const REMEMBERED_COMMANDS: usize = 1024;

/// What a command did, or why it did nothing.
pub(crate) type Outcome = Result<Changed, Error>;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Catalog {
    applied: Position,
    /// Where an operator's recovery may have lost commands.
    gaps: Vec<Range<Offset>>,
    streams: Streams,
    /// Shared with the copies of the catalog that other changes make.
    users: Arc<Users>,
    coordinators: Option<Coordinators>,
    members: Arc<Members>,
    by_id: BTreeMap<u64, Arc<Topic>>,
    by_name: BTreeMap<TopicName, Arc<Topic>>,
    /// Counts all partitions ever made, so that each cohort starts where the last one ended.
    rotation: u64,
    outcomes: VecDeque<(u64, Outcome)>,
}

/// A topic as a command would leave it, and the catalog's rotation after that.
struct Draft {
    topic: Topic,
    rotation: u64,
}

impl Catalog {
    pub(crate) fn applied(&self) -> OpNumber {
        self.applied.op
    }

    /// The end offset of the last entry that was applied.
    pub(crate) fn end_offset(&self) -> u64 {
        self.applied.end_offset.0
    }

    pub(super) fn gaps(&self) -> &[Range<Offset>] {
        &self.gaps
    }

    pub(crate) fn has_gaps(&self) -> bool {
        !self.gaps.is_empty()
    }

    /// Whether the entry that ends at `end_offset` was applied: it is neither to come nor lost.
    pub(crate) fn has_applied(&self, end_offset: u64) -> bool {
        let is_lost = |gap: &Range<Offset>| gap.start.0 < end_offset && end_offset <= gap.end.0;
        (1..=self.end_offset()).contains(&end_offset) && !self.gaps.iter().any(is_lost)
    }

    /// Whether a command that was lost may have made the same groups as `cohort`, of the topic with
    /// this id. Their replicas may then still be there, with other entries under the same views.
    pub(crate) fn may_repeat(&self, topic: u64, cohort: &Cohort) -> bool {
        self.gaps.iter().any(|gap| topic <= gap.start.0 && gap.end.0 < cohort.created_at)
    }

    /// In the order of their names.
    pub(crate) fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.by_name.values()
    }

    /// The ids of the topics that were made, altered or deleted between `before` and this.
    pub(crate) fn changed_since(&self, before: &Self) -> Vec<u64> {
        if std::ptr::eq(self, before) {
            return Vec::new();
        }
        let (mut changed, mut old) = (Vec::new(), before.by_id.iter().peekable());
        for (id, topic) in &self.by_id {
            while let Some((gone, _)) = old.next_if(|(other, _)| *other < id) {
                changed.push(*gone);
            }
            if old.next_if(|(other, _)| *other == id).is_none_or(|(_, it)| !Arc::ptr_eq(it, topic))
            {
                changed.push(*id);
            }
        }
        changed.extend(old.map(|(id, _)| id));
        changed
    }

    pub(crate) fn named(&self, name: &TopicName) -> Result<&Arc<Topic>, Error> {
        self.by_name.get(name).ok_or_else(|| {
            let mut why = format!("there is no topic {name}");
            if let Err(error) = self.stream(name.stream()) {
                why = format!("{why}: {}", error.message);
            }
            Error::new(ErrorCode::UnknownTopic, why)
        })
    }

    /// An id from beyond this copy of the metadata gets an error that invites a retry.
    pub(crate) fn with_id(&self, id: u64) -> Result<&Arc<Topic>, Error> {
        self.by_id.get(&id).ok_or_else(|| match id {
            _ if self.is_deleted(id) => {
                Error::new(ErrorCode::UnknownTopic, "the topic was deleted")
            }
            _ if id <= self.end_offset() => {
                Error::new(ErrorCode::UnknownTopic, format!("there is no topic with id {id}"))
            }
            _ => Error::new(ErrorCode::Unavailable, format!("this node knows no topic {id} yet")),
        })
    }

    /// Whether the topic's deletion is committed, or the entry with its id made no topic. Nothing
    /// less lets its data be removed: a topic whose creation was lost in a gap keeps its files.
    pub(crate) fn is_deleted(&self, id: u64) -> bool {
        !self.by_id.contains_key(&id) && self.has_applied(id)
    }

    pub(crate) fn outcome(&self, request_id: u64) -> Option<&Outcome> {
        self.outcomes.iter().rev().find(|(id, _)| *id == request_id).map(|(_, outcome)| outcome)
    }

    /// Applies the gap that ends at `position`.
    pub(super) fn skip(&mut self, position: Position, gap: Range<Offset>) {
        self.applied = position;
        self.gaps.push(gap);
    }

    /// Applies the entry that ends at `position`.
    pub(super) fn apply(&mut self, position: Position, command: Command) {
        self.applied = position;
        let Command { request_id, change: Some(change), .. } = command else { return };
        if self.outcome(request_id).is_some() {
            return;
        }
        let outcome = self.carry_out(change);
        if self.outcomes.len() == REMEMBERED_COMMANDS {
            self.outcomes.pop_front();
        }
        self.outcomes.push_back((request_id, outcome));
    }

    /// What a creation would make if it were the next entry.
    pub(crate) fn rehearse_creation(&self, create: &CreateTopic) -> Result<Topic, Error> {
        Ok(self.created(create, self.end_offset() + 1)?.topic)
    }

    /// The same for an alteration.
    pub(crate) fn rehearse_alteration(&self, alter: &AlterTopic) -> Result<Topic, Error> {
        Ok(self.altered(alter, self.end_offset() + 1)?.topic)
    }

    fn carry_out(&mut self, change: Change) -> Outcome {
        let at = self.end_offset();
        match change {
            Change::CreateTopic(create) => self.created(&create, at).map(|it| self.adopt(it)),
            Change::AlterTopic(alter) => self.altered(&alter, at).map(|it| self.adopt(it)),
            Change::DeleteTopic(delete) => self.delete(&delete),
            Change::CreateStream(create) => self.create_stream(&create.name),
            Change::DeleteStream(delete) => self.delete_stream(&delete),
            Change::CreateCoordinators(create) => self.create_coordinators(create),
            Change::User(change) => self.change_user(change),
            Change::Scale(scale) => self.scale(scale),
            Change::Members(change) => self.change_members(change),
        }
    }

    /// Reads a topic's name as a request gives it.
    pub(crate) fn parse_name(name: &str) -> Result<TopicName, Error> {
        TopicName::parse(name, DEFAULT_STREAM).map_err(|error| invalid(error.to_string()))
    }

    /// Refuses what no state of the catalog would allow. The proposer calls this too, to keep
    /// hopeless commands out of the log.
    pub(crate) fn check_creation(
        create: &CreateTopic,
    ) -> Result<(TopicName, TopicSettings), Error> {
        let name = Self::parse_name(&create.name)?;
        check_partitions(create.partitions)?;
        let settings = TopicSettings::default().altered(create.settings)?;
        settings.check_whole()?;
        if !create.assigned {
            Cohort::check_placement(&create.nodes, create.replicas)?;
        }
        notes::from_wire(create.notes.as_ref())?;
        Ok((name, settings))
    }

    /// The same for an alteration.
    pub(crate) fn check_alteration(alter: &AlterTopic) -> Result<TopicName, Error> {
        alter.partitions.map(check_partitions).transpose()?;
        TopicSettings::default().altered(alter.settings)?;
        notes::from_wire(alter.notes.as_ref())?;
        Self::parse_name(&alter.name)
    }

    /// `at` is the end offset of the entry.
    fn created(&self, create: &CreateTopic, at: u64) -> Result<Draft, Error> {
        let (name, settings) = Self::check_creation(create)?;
        let stream = name.stream();
        let advise = |error: Error| {
            let why =
                format!("{}; create it with `stamplog stream create {stream}`", error.message);
            Error::new(error.code(), why)
        };
        let stream_id = self.stream(stream).map_err(advise)?.id;
        if self.by_name.contains_key(&name) {
            return Err(Error::new(ErrorCode::TopicExists, format!("topic {name} exists already")));
        }
        let layout = match &create.elastic {
            _ if !settings.is_elastic() => None,
            Some(restored) => {
                let mut layout = Layout::from_wire(restored.clone(), create.partitions)?;
                layout.ranges.version = at;
                Some(layout)
            }
            None => Some(Layout::new(create.partitions, &settings.scaling, at)?),
        };
        let topic = Topic {
            id: at,
            stream_id,
            name,
            partitions: 0,
            replicas: create.replicas,
            durability: if create.persisted {
                Durability::Persisted
            } else {
                Durability::Replicated
            },
            settings,
            notes: notes::from_wire(create.notes.as_ref())?,
            version: at,
            layout: layout.map(Arc::new),
            origin: create.origin.clone(),
            cohorts: Vec::new(),
            moved: Arc::default(),
        };
        self.grown(topic, create.partitions, &create.nodes, create.assigned)
    }

    fn altered(&self, alter: &AlterTopic, at: u64) -> Result<Draft, Error> {
        let mut topic = Topic::clone(self.named(&Self::check_alteration(alter)?)?);
        if alter.version.is_some_and(|version| version != topic.version) {
            let why = format!("another request has changed {} meanwhile", topic.name);
            return Err(Error::new(ErrorCode::Fenced, why));
        }
        topic.version = at;
        let settings = topic.settings.altered(alter.settings)?;
        topic.settings.check_successor(&settings)?;
        topic.settings = settings;
        if settings.is_elastic() && alter.partitions.is_some() {
            return Err(invalid(format!(
                "{} is elastic; raise its --min-partitions, or use `stamplog topic split`",
                topic.name
            )));
        }
        if alter.replicas.is_some_and(|replicas| replicas != topic.replicas) {
            topic.replicas = alter.replicas();
            let mut nodes = self.without_gone(&alter.nodes, 0);
            nodes.retain(|it| !self.members.draining.contains(&NodeId(it.node)));
            Cohort::check_placement(&nodes, topic.replicas)?;
        }
        if alter.notes.is_some() {
            topic.notes = notes::from_wire(alter.notes.as_ref())?;
        }
        let (has, wants) = (topic.partitions, alter.partitions.unwrap_or(topic.partitions));
        if wants < has {
            return Err(invalid(format!(
                "{} has {has} partitions, and cannot go down to {wants}: partitions can only be added",
                topic.name
            )));
        }
        match wants - has {
            0 => Ok(Draft { topic, rotation: self.rotation }),
            count => self.grown(topic, count, &alter.nodes, alter.assigned),
        }
    }

    /// The topic has the version of the entry that adds the partitions.
    fn grown(
        &self,
        mut topic: Topic,
        count: u32,
        nodes: &[Placement],
        assigned: bool,
    ) -> Result<Draft, Error> {
        let existing: u32 = self.topics().map(|topic| topic.partitions).sum();
        if existing + count > MAX_CLUSTER_PARTITIONS {
            return Err(Error::new(
                ErrorCode::LimitExceeded,
                format!(
                    "the cluster has {existing} of at most {MAX_CLUSTER_PARTITIONS} partitions"
                ),
            ));
        }
        let nodes = &self.without_gone(nodes, if assigned { 0 } else { topic.replicas });
        if assigned {
            topic.add_assigned(topic.version, count, nodes)?;
            return Ok(Draft { topic, rotation: self.rotation });
        }
        topic.add_cohort(topic.version, count, nodes, self.rotation)?;
        Ok(Draft { topic, rotation: self.rotation.wrapping_add(count.into()) })
    }

    fn adopt(&mut self, draft: Draft) -> Changed {
        self.rotation = draft.rotation;
        self.put(draft.topic)
    }

    fn put(&mut self, topic: Topic) -> Changed {
        let changed = Changed { topic: Some(topic.to_wire()), ..Changed::default() };
        let topic = Arc::new(topic);
        self.by_id.insert(topic.id, topic.clone());
        self.by_name.insert(topic.name.clone(), topic);
        changed
    }

    fn delete(&mut self, delete: &DeleteTopic) -> Outcome {
        let topic = match delete.id {
            Some(id) => self.with_id(id)?.clone(),
            None => self.named(&Self::parse_name(&delete.name)?)?.clone(),
        };
        self.by_name.remove(&topic.name);
        self.by_id.remove(&topic.id);
        Ok(Changed { topic: Some(topic.to_wire()), ..Changed::default() })
    }
}

fn check_partitions(partitions: u32) -> Result<(), Error> {
    if !PARTITIONS.contains(&partitions) {
        let most = PARTITIONS.end();
        return Err(invalid(format!("a topic has 1 to {most} partitions, not {partitions}")));
    }
    Ok(())
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::InvalidArgument, message)
}
