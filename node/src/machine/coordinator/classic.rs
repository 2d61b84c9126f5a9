//! The members of a group that speaks Kafka's classic protocol.
//!
//! A change of members has all of them join again. That makes a new generation, whose leader sends
//! the assignments. Subscriptions and assignments are the clients' business, and only bytes here,
//! which is also why cooperative rebalancing needs nothing of its own.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use stamplog_proto::peer::{KafkaAssignment, KafkaMember, KafkaPhase, KafkaProtocol};
use stamplog_proto::v1::Error;

use super::Moment;

/// Why a Kafka request is refused. Most of these have no like in Stamplog's own protocol.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Denial {
    InvalidGroup,
    InvalidSessionTimeout,
    /// The newcomer is to join again, with this id.
    MemberIdRequired(String),
    UnknownMember,
    /// A later member has its instance id.
    FencedInstance,
    IllegalGeneration,
    Rebalancing,
    InconsistentProtocol,
    /// A member reads the topic whose positions were to be deleted.
    Subscribed,
    UnknownPartition,
    MetadataTooLarge,
    /// Shared, since each partition of a request may get a copy.
    Failed(Arc<Error>),
}

impl From<Error> for Denial {
    fn from(error: Error) -> Self {
        Self::Failed(Arc::new(error))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Classic {
    pub(crate) phase: KafkaPhase,
    /// When the time to join began, or else the generation.
    pub(crate) phase_at: u64,
    /// Both as of the latest generation, so the leader may have left.
    pub(crate) protocol: String,
    pub(crate) leader: String,
    /// By their ids.
    pub(super) members: BTreeMap<String, KafkaMember>,
}

impl Classic {
    pub(crate) fn members(&self) -> impl Iterator<Item = &KafkaMember> {
        self.members.values()
    }

    pub(crate) fn member(&self, id: &str, instance: Option<&str>) -> Result<&KafkaMember, Denial> {
        match self.members.get(id) {
            Some(member) if instance.is_none() || member.instance_id.as_deref() == instance => {
                Ok(member)
            }
            _ if self.instance(instance).is_some() => Err(Denial::FencedInstance),
            _ => Err(Denial::UnknownMember),
        }
    }

    pub(super) fn instance(&self, instance: Option<&str>) -> Option<&KafkaMember> {
        instance.and_then(|_| self.members().find(|it| it.instance_id.as_deref() == instance))
    }

    /// What a member has said for the generation's protocol.
    pub(crate) fn metadata(&self, member: &KafkaMember) -> Option<Bytes> {
        let protocol = member.protocols.iter().find(|protocol| protocol.name == self.protocol);
        protocol.map(|protocol| protocol.metadata.clone())
    }

    /// How long the members have to join, and then again to ask for their assignments.
    pub(crate) fn rebalance_timeout_ms(&self) -> u32 {
        self.members().map(|member| member.rebalance_timeout_ms).max().unwrap_or(0)
    }

    pub(super) fn bytes(&self) -> usize {
        self.members().map(Message::encoded_len).sum()
    }

    pub(super) fn all_support(&self, protocol: &KafkaProtocol) -> bool {
        self.members().all(|member| member.protocols.iter().any(|own| own.name == protocol.name))
    }

    /// Takes in a newcomer, a member that joins again, or a static member's successor. `former` is
    /// the id that it has had here.
    pub(super) fn join(&mut self, mut member: KafkaMember, former: Option<&str>, now: Moment) {
        let id = member.member_id.clone();
        let former = former.and_then(|former| self.members.remove(former));
        (member.joined_at, member.join_time_ms) = (now.at, now.ms);
        member.assignment = former.as_ref().map(|it| it.assignment.clone()).unwrap_or_default();
        match &former {
            Some(former) if former.member_id == id => {
                (member.joined_at, member.join_time_ms) = (former.joined_at, former.join_time_ms);
                member.instance_id = former.instance_id.clone();
            }
            Some(former) if former.member_id == self.leader => self.leader = id.clone(),
            _ => {}
        }
        let is_same = former.as_ref().is_some_and(|former| former.protocols == member.protocols);
        self.members.insert(id.clone(), member);

        let stays = match (former, self.phase) {
            (None, _) | (_, KafkaPhase::Joining) => false,
            // The leader may be assigning to the former id, so only a finished assignment passes on.
            (Some(former), phase) if former.member_id != id => {
                phase == KafkaPhase::Stable && self.vote() == self.protocol
            }
            // It has missed its answer.
            (_, KafkaPhase::Syncing) => is_same,
            // This is how a leader asks to assign anew, such as after partitions were added.
            (_, KafkaPhase::Stable) => is_same && id != self.leader,
        };
        self.members.entry(id).and_modify(|member| member.waits = !stays);
        if !stays {
            self.begin_joining(now.at);
        }
    }

    pub(super) fn remove(&mut self, id: &str, at: u64) {
        self.members.remove(id);
        self.begin_joining(at);
    }

    fn begin_joining(&mut self, at: u64) {
        if self.phase != KafkaPhase::Joining {
            (self.phase, self.phase_at) = (KafkaPhase::Joining, at);
        }
    }

    /// The time to join is up. A static member may only be restarting, and keeps its place until its
    /// session ends. Says whether a generation has begun.
    pub(super) fn end_joining(&mut self, at: u64) -> bool {
        self.members.retain(|_, member| member.waits || member.instance_id.is_some());
        self.phase_at = at;
        self.begin_generation(at)
    }

    /// Says whether a generation has begun, because all have joined.
    pub(super) fn settle(&mut self, at: u64) -> bool {
        self.members().all(|member| member.waits) && self.begin_generation(at)
    }

    /// Does nothing while nobody waits who could lead.
    fn begin_generation(&mut self, at: u64) -> bool {
        let waiting = self.members().filter(|member| member.waits);
        let leader =
            waiting.min_by_key(|member| (member.member_id != self.leader, member.joined_at));
        let Some(leader) = leader else { return false };
        self.leader = leader.member_id.clone();
        (self.phase, self.phase_at, self.protocol) = (KafkaPhase::Syncing, at, self.vote());
        for member in self.members.values_mut() {
            (member.waits, member.assignment) = (false, Bytes::new());
        }
        true
    }

    /// Each votes for its favourite among the protocols that all support. The leader breaks a tie.
    fn vote(&self) -> String {
        let leader = self.members.get(&self.leader).into_iter().flat_map(|it| &it.protocols);
        let common = leader.filter(|protocol| self.all_support(protocol));
        let mut votes: Vec<_> = common.map(|protocol| (&protocol.name, 0)).collect();
        for member in self.members() {
            let index = |own: &KafkaProtocol| votes.iter().position(|(name, _)| **name == own.name);
            if let Some(favourite) = member.protocols.iter().find_map(index) {
                votes[favourite].1 += 1;
            }
        }
        let winner = votes.into_iter().min_by_key(|&(_, count)| Reverse(count));
        winner.map(|(name, _)| name.clone()).unwrap_or_default()
    }

    /// A member that the leader leaves out gets an empty assignment.
    pub(super) fn assign(&mut self, assignments: Vec<KafkaAssignment>) {
        for KafkaAssignment { member_id, assignment } in assignments {
            // A slice would keep the whole command alive, which no limit counts.
            let assignment = Bytes::copy_from_slice(&assignment);
            self.members.entry(member_id).and_modify(|member| member.assignment = assignment);
        }
        self.phase = KafkaPhase::Stable;
    }
}
