//! What a group shows of itself.

use std::collections::BTreeMap;
use std::time::Duration;

use stamplog_proto::peer::{KafkaPhase, StoredMember, StoredOffset, TopicShape};
use stamplog_proto::v1::{
    AssignedPartition, AssignedTopic, Assignment, GroupState, GroupSummary, KafkaGroupDetails,
};

use super::{Classic, Group, Key, Membership, Native, Owner, Owners, Partition};

/// Many Kafka programs make up a group for each run, and commit nothing. Kafka drops those as soon.
const WITHOUT_POSITIONS: Duration = Duration::from_secs(10 * 60);

impl Group {
    pub(in crate::machine::coordinator) fn native(&self) -> Option<&Native> {
        match &self.membership {
            Membership::Native(native) => Some(native),
            _ => None,
        }
    }

    pub(in crate::machine::coordinator) fn owners(&self) -> &Owners {
        static NONE: Owners = BTreeMap::new();
        match &self.membership {
            Membership::Empty | Membership::Kafka(_) => &NONE,
            Membership::Native(native) => &native.owners,
            Membership::Lone(owners) => owners,
        }
    }

    pub(super) fn owner(&self, partition: Partition) -> Option<Owner> {
        self.owners().get(&partition).copied()
    }

    /// How many positions it can come to have without a further join, attach or seek. The limits
    /// count this, so that they never refuse a commit.
    pub(in crate::machine::coordinator) fn partition_count(&self) -> usize {
        match &self.membership {
            Membership::Lone(owners) => owners.len(),
            _ => self.topics.values().map(|topic| topic.partitions as usize).sum(),
        }
    }

    /// What Kafka's clients, transactions and checkpoints have stored in it.
    pub(in crate::machine::coordinator) fn bytes(&self) -> usize {
        self.metadata_bytes
            + self.classic().map_or(0, Classic::bytes)
            + self.staged_bytes()
            + self.checkpoint_bytes()
    }

    /// What `partition_count` would gain from these partitions of `topic`.
    pub(in crate::machine::coordinator) fn growth(
        &self,
        topic: &TopicShape,
        partitions: impl Iterator<Item = u32>,
    ) -> usize {
        match &self.membership {
            Membership::Lone(owners) => {
                partitions.filter(|&p| !owners.contains_key(&(topic.id, p))).count()
            }
            _ => {
                let known = self.topics.get(&topic.name).map_or(0, |known| known.partitions);
                topic.partitions.saturating_sub(known) as usize
            }
        }
    }

    /// In the order of their names.
    pub(crate) fn topics(&self) -> impl Iterator<Item = &TopicShape> {
        self.topics.values()
    }

    pub(crate) fn topic(&self, name: &str) -> Option<&TopicShape> {
        self.topics.get(name)
    }

    pub(crate) fn position(&self, partition: Partition) -> Option<&StoredOffset> {
        self.positions.get(&partition)
    }

    pub(crate) fn positions_in(&self, topic_id: u64) -> impl Iterator<Item = &StoredOffset> {
        self.positions.range((topic_id, 0)..=(topic_id, u32::MAX)).map(|(_, stored)| stored)
    }

    pub(crate) fn has_positions(&self) -> bool {
        !self.positions.is_empty()
    }

    /// Those of Stamplog's own protocol.
    pub(crate) fn members(&self) -> impl Iterator<Item = &StoredMember> {
        self.native().into_iter().flat_map(|native| native.members.values())
    }

    /// Of either protocol.
    pub(crate) fn member_count(&self) -> usize {
        match &self.membership {
            Membership::Native(native) => native.members.len(),
            Membership::Kafka(classic) => classic.members.len(),
            Membership::Empty | Membership::Lone(_) => 0,
        }
    }

    pub(crate) fn member(&self, id: u64) -> Option<&StoredMember> {
        self.native()?.members.get(&id)
    }

    /// Whether a partition of one of its topics is its concern.
    pub(crate) fn covers(&self, topic: &TopicShape, partition: u32) -> bool {
        match &self.membership {
            Membership::Lone(owners) => topic.whole || owners.contains_key(&(topic.id, partition)),
            _ => true,
        }
    }

    /// For each revoked partition, its owner and when it was revoked.
    pub(crate) fn revocations(&self) -> impl Iterator<Item = (&StoredMember, u64)> {
        self.native().into_iter().flat_map(|native| {
            let owner = |partition| &native.members[&native.owners[partition].member];
            native.revocations.iter().map(move |(p, revocation)| (owner(p), revocation.at))
        })
    }

    /// When a group lost its last member or was last written to: the entry, and its time. A lone
    /// consumer never counts as unused, because nothing tells an idle reader from none. Nor does a
    /// group with checkpoints.
    pub(crate) fn unused_since(&self) -> Option<(u64, i64)> {
        let is_kept = !self.staged.is_empty() || self.checkpoint_bytes() > 0;
        (self.membership == Membership::Empty && !is_kept).then_some((self.used_at, self.used_ms))
    }

    /// The entry of its last use, if that is so long ago that it is to be deleted.
    pub(crate) fn expiry(&self, now_ms: i64, retention: Duration) -> Option<u64> {
        let (used_at, used_ms) = self.unused_since()?;
        let unused_ms = u128::try_from(now_ms.saturating_sub(used_ms)).ok()?;
        let is_idle = self.protocol_type().is_some() && !self.has_positions();
        let kept = if is_idle { retention.min(WITHOUT_POSITIONS) } else { retention };
        (unused_ms >= kept.as_millis()).then_some(used_at)
    }

    /// What a member or a reader owns.
    pub(crate) fn assignment(&self, member: u64) -> Assignment {
        let is_revoked =
            |p: &Partition| self.native().is_some_and(|native| native.revocations.contains_key(p));
        let topic = |topic: &TopicShape| {
            let owners = self.owners().range((topic.id, 0)..=(topic.id, u32::MAX));
            let owned = owners.filter(|(_, owner)| owner.member == member);
            let owned =
                owned.filter(|(p, owner)| is_revoked(p) || !self.withholds(**p, owner.epoch));
            let partitions = owned.map(|(partition, owner)| AssignedPartition {
                partition: partition.1,
                epoch: owner.epoch,
                position: self.position(*partition).map(|stored| stored.offset),
                revoked: is_revoked(partition),
                sealed_at: topic.ranges.as_ref().and_then(|it| it.get(partition.1)?.sealed_at()),
            });
            AssignedTopic {
                topic: topic.name.clone(),
                topic_id: topic.id,
                partitions: partitions.collect(),
                first_partitions: topic.first_partitions,
            }
        };
        let topics = self.topics().map(topic).filter(|topic| !topic.partitions.is_empty());
        let version = self.member(member).map_or(1, |member| member.version);
        Assignment { version, topics: topics.collect(), checkpoint: self.marker_for(member) }
    }

    /// Without the stream's name, which a coordinator does not keep.
    pub(crate) fn summary(&self, key: &Key) -> GroupSummary {
        let state = match &self.membership {
            Membership::Empty | Membership::Lone(_) => GroupState::Empty,
            Membership::Native(native) if native.revocations.is_empty() => GroupState::Stable,
            Membership::Kafka(classic) if classic.phase == KafkaPhase::Stable => GroupState::Stable,
            _ => GroupState::Rebalancing,
        };
        let kafka = self.protocol_type.clone().map(|protocol_type| KafkaGroupDetails {
            protocol_type,
            protocol: self.classic().map(|classic| classic.protocol.clone()).unwrap_or_default(),
            generation: self.generation,
        });
        GroupSummary {
            stream: String::new(),
            name: key.name.clone(),
            kind: key.to_wire().kind,
            state: state.into(),
            members: self.member_count() as u32,
            topics: self.topics.keys().cloned().collect(),
            kafka,
        }
    }
}
