//! A coordinator's state as bytes. What is read back is checked for all that the commands rely on.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use stamplog_proto::peer::{
    CoordinatorSnapshot, StagedOffsets, StoredClassic, StoredGroup, StoredOffset, StoredOwner,
    TransactionRef,
};
use stamplog_proto::v1::Gap;
use stamplog_vsr::Offset;
use tokio::sync::watch;

use super::check::check_topic;
use super::group::Membership;
use super::native::{Native, Revocation};
use super::owners::Owner;
use super::state::REMEMBERED_REQUESTS;
use super::{Classic, Coordinator, Group, Key, Producers, State};

const FORMAT: u32 = 1;

impl Coordinator {
    /// The committed state.
    pub(crate) fn snapshot(&self) -> Vec<u8> {
        let state = self.state.borrow();
        let gaps =
            self.gaps.iter().map(|gap| Gap { start_offset: gap.start.0, end_offset: gap.end.0 });
        let whole = |(key, group): (&Key, &Group)| StoredGroup {
            checkpoints: Some(group.checkpoints.clone()),
            ..group.to_stored(key)
        };
        let snapshot = CoordinatorSnapshot {
            format: FORMAT,
            gaps: gaps.collect(),
            groups: state.groups().map(whole).collect(),
            producers: state.producers.iter().map(|(_, producer)| producer.0.clone()).collect(),
            settled: state.settled.iter().copied().collect(),
            seen: state.seen.iter().cloned().collect(),
            first_generation: state.first_generation,
        };
        snapshot.encode_to_vec()
    }

    pub(crate) fn restore(bytes: &[u8]) -> Result<Self, String> {
        let malformed = |why: &str| format!("the snapshot of a coordinator is malformed: {why}");
        let snapshot = CoordinatorSnapshot::decode(bytes).map_err(|e| malformed(&e.to_string()))?;
        match snapshot.format {
            0 => return Err(malformed("it names no format")),
            FORMAT => {}
            later => {
                return Err(format!(
                    "the snapshot of a coordinator has format {later}, not {FORMAT}, so a later \
                     release wrote it; upgrade this node"
                ));
            }
        }
        if snapshot.seen.len().max(snapshot.settled.len()) > REMEMBERED_REQUESTS {
            return Err(malformed("it remembers too many requests"));
        }
        let groups: Result<_, _> = snapshot.groups.into_iter().map(Group::from_stored).collect();
        let mut state = State::default();
        (state.groups, state.seen) = (groups.map_err(malformed)?, snapshot.seen.into());
        state.first_generation = snapshot.first_generation;
        state.producers = Producers::restore(snapshot.producers).map_err(malformed)?;
        state.settled = snapshot.settled.into();
        state.recount();
        let gaps = snapshot.gaps.iter().map(|gap| Offset(gap.start_offset)..Offset(gap.end_offset));
        Ok(Self { state: watch::Sender::new(state), gaps: gaps.collect(), ..Self::default() })
    }
}

impl Group {
    /// Without its checkpoints.
    pub(crate) fn to_stored(&self, key: &Key) -> StoredGroup {
        let staged =
            self.staging().zip(self.staged.values()).map(|(transaction, offsets)| StagedOffsets {
                transaction: Some(transaction),
                offsets: offsets.values().cloned().collect(),
            });
        let owners = self.owners().iter().map(|(&(topic_id, partition), owner)| {
            let revoked = self.native().and_then(|n| n.revocations.get(&(topic_id, partition)));
            let (heir, revoked_at) = revoked.map_or((0, 0), |revoked| (revoked.heir, revoked.at));
            let Owner { member, epoch } = *owner;
            StoredOwner { topic_id, partition, member, epoch, heir, revoked_at }
        });
        StoredGroup {
            key: Some(key.to_wire()),
            topics: self.topics().cloned().collect(),
            offsets: self.positions.values().cloned().collect(),
            members: self.members().cloned().collect(),
            owners: owners.collect(),
            used_at: self.used_at,
            used_ms: self.used_ms,
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            classic: self.classic().map(Classic::to_stored),
            staged: staged.collect(),
            checkpoints: None,
        }
    }

    pub(crate) fn from_stored(stored: StoredGroup) -> Result<(Key, Self), &'static str> {
        let key = Key::from_wire(&stored.key.ok_or("a group has no name")?);
        for topic in &stored.topics {
            check_topic(Some(topic), Some(key.stream_id), []).or(Err("a topic is impossible"))?;
        }
        let topic_ids: BTreeSet<_> = stored.topics.iter().map(|topic| topic.id).collect();
        let members: BTreeMap<_, _> = stored.members.into_iter().map(|m| (m.id, m)).collect();
        let mut native = Native { members, ..Native::default() };
        for StoredOwner { topic_id, partition, member, epoch, heir, revoked_at } in stored.owners {
            let is_member = |id| native.members.contains_key(&id);
            if !topic_ids.contains(&topic_id) {
                return Err("a partition is of no topic");
            }
            if !(key.lone || is_member(member)) || (heir != 0 && !is_member(heir)) {
                return Err("a partition's owner or heir is no member");
            }
            native.owners.insert((topic_id, partition), Owner { member, epoch });
            if heir != 0 {
                native
                    .revocations
                    .insert((topic_id, partition), Revocation { heir, at: revoked_at });
            }
        }
        let membership = match (key.lone, native.members.is_empty(), stored.classic) {
            (true, true, None) => Membership::Lone(native.owners),
            (true, ..) => return Err("a lone consumer has members"),
            (false, true, None) => Membership::Empty,
            (false, false, None) => Membership::Native(native),
            (false, true, Some(classic)) => Membership::Kafka(Classic::from_stored(classic)?),
            (false, false, Some(_)) => return Err("a group has members of two protocols"),
        };
        let by_partition = |offsets: Vec<StoredOffset>| -> BTreeMap<_, _> {
            offsets.into_iter().map(|o| ((o.topic_id, o.partition), o)).collect()
        };
        let positions = by_partition(stored.offsets);
        let staged = stored.staged.into_iter().map(|it| {
            let TransactionRef { producer_id, serial } = it.transaction.unwrap_or_default();
            ((producer_id, serial), by_partition(it.offsets))
        });
        let checkpoints = stored.checkpoints.unwrap_or_default();
        for topic in checkpoints.taken.iter().chain(&checkpoints.taking).flat_map(|it| &it.topics) {
            check_topic(Some(topic), Some(key.stream_id), []).or(Err("a topic is impossible"))?;
        }
        let group = Self {
            topics: stored.topics.into_iter().map(|topic| (topic.name.clone(), topic)).collect(),
            metadata_bytes: positions.values().map(|position| position.metadata.len()).sum(),
            positions,
            staged: staged.collect(),
            checkpoints,
            membership,
            generation: stored.generation,
            protocol_type: stored.protocol_type,
            used_at: stored.used_at,
            used_ms: stored.used_ms,
        };
        Ok((key, group))
    }
}

impl Classic {
    fn to_stored(&self) -> StoredClassic {
        StoredClassic {
            phase: self.phase.into(),
            phase_at: self.phase_at,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: self.members().cloned().collect(),
        }
    }

    fn from_stored(stored: StoredClassic) -> Result<Self, &'static str> {
        let StoredClassic { phase, phase_at, protocol, leader, members } = stored;
        let phase = phase.try_into().or(Err("a Kafka group is in an unknown phase"))?;
        if members.is_empty() {
            return Err("a Kafka group's generation has no members");
        }
        let members = members.into_iter().map(|it| (it.member_id.clone(), it)).collect();
        Ok(Self { phase, phase_at, protocol, leader, members })
    }
}
