//! Kafka's requests to one group. The conditions and their order are those of Apache Kafka, because
//! clients decide by the error what to do next.

use std::collections::BTreeSet;

use stamplog_proto::peer::{
    KafkaAssignment, KafkaCaller, KafkaJoin, KafkaMember, KafkaPhase, KafkaTopicOffsets,
    StoredOffset, TransactionRef,
};
use stamplog_proto::v1::{Error, ErrorCode};
use stamplog_vsr::planted::Bug;

use super::{Group, Membership, stored};
use crate::machine::coordinator::{Classic, Denial, Denied, Moment, consumer_protocol};

/// How many names of all subscriptions together one command may read. Every replica does so without
/// a pause.
const MAX_SCANNED_NAMES: usize = 1_000_000;

impl Group {
    pub(crate) fn classic(&self) -> Option<&Classic> {
        match &self.membership {
            Membership::Kafka(classic) => Some(classic),
            _ => None,
        }
    }

    pub(crate) fn generation(&self) -> i32 {
        self.generation
    }

    /// `None` for a group of Stamplog's own protocol.
    pub(crate) fn protocol_type(&self) -> Option<&str> {
        self.protocol_type.as_deref()
    }

    /// The member that `caller` is, if it is of the latest generation.
    pub(crate) fn caller(&self, caller: &KafkaCaller) -> Result<(&Classic, &KafkaMember), Denial> {
        let classic = self.classic().ok_or(Denial::UnknownMember)?;
        let member = classic.member(&caller.member_id, caller.instance_id.as_deref())?;
        (caller.generation == self.generation)
            .then_some((classic, member))
            .ok_or(Denial::IllegalGeneration)
    }

    /// The topics that a Kafka member names, without their stream, if they can be read.
    pub(crate) fn subscription<'a>(&self, member: &'a KafkaMember) -> Option<Vec<&'a str>> {
        let protocol = member.protocols.first().filter(|_| self.has_consumers())?;
        consumer_protocol::subscription(&protocol.metadata)
    }

    pub(crate) fn has_consumers(&self) -> bool {
        self.protocol_type() == Some(consumer_protocol::TYPE)
    }

    /// Whether a group, which need not exist, could agree on a protocol with a member.
    pub(crate) fn admits(
        group: Option<&Self>,
        protocol_type: &str,
        member: &KafkaMember,
    ) -> Result<(), Denial> {
        let admits = match group.map(|group| (group, &group.membership)) {
            None | Some((_, Membership::Empty)) => {
                !protocol_type.is_empty() && !member.protocols.is_empty()
            }
            Some((group, Membership::Kafka(classic))) => {
                group.protocol_type() == Some(protocol_type)
                    && member.protocols.iter().any(|protocol| classic.all_support(protocol))
            }
            Some(_) => false,
        };
        admits.then_some(()).ok_or(Denial::InconsistentProtocol)
    }

    /// The member whose place a join takes: itself, or an earlier one with its instance id.
    pub(in crate::machine::coordinator) fn former(
        &self,
        member: &KafkaMember,
        is_new: bool,
    ) -> Result<Option<&KafkaMember>, Denial> {
        let (id, instance) = (&member.member_id, member.instance_id.as_deref());
        match self.classic() {
            Some(classic) if is_new => Ok(classic.members.get(id).or(classic.instance(instance))),
            Some(classic) => classic.member(id, instance).map(Some),
            None if is_new => Ok(None),
            None => Err(Denial::UnknownMember),
        }
    }

    /// The group admits the member.
    pub(in crate::machine::coordinator) fn kafka_join(
        &mut self,
        join: KafkaJoin,
        former: Option<&str>,
        now: Moment,
    ) {
        if self.membership == Membership::Empty {
            self.membership = Membership::Kafka(Classic { phase_at: now.at, ..Classic::default() });
            self.protocol_type = Some(join.protocol_type);
            self.drop_unused_topics();
        }
        self.change_members(now, |classic| {
            classic.join(join.member.unwrap_or_default(), former, now);
            classic.settle(now.at)
        });
    }

    pub(in crate::machine::coordinator) fn end_joining(&mut self, phase_at: u64, now: Moment) {
        let phase = self.classic().map(|classic| (classic.phase, classic.phase_at));
        if phase == Some((KafkaPhase::Joining, phase_at)) {
            self.change_members(now, |classic| classic.end_joining(now.at));
        }
    }

    pub(in crate::machine::coordinator) fn kafka_leave(
        &mut self,
        members: &[KafkaCaller],
        now: Moment,
    ) -> Denied {
        let Membership::Kafka(classic) = &mut self.membership else {
            return (0..members.len()).map(|index| (index, Denial::UnknownMember)).collect();
        };
        let mut denied = Denied::new();
        for (index, KafkaCaller { member_id, instance_id, .. }) in members.iter().enumerate() {
            let member = match &**member_id {
                "" => classic.instance(instance_id.as_deref()).ok_or(Denial::UnknownMember),
                id => classic.member(id, instance_id.as_deref()),
            };
            match member.map(|member| member.member_id.clone()) {
                Ok(id) => classic.remove(&id, now.at),
                Err(denial) => denied.push((index, denial)),
            }
        }
        if denied.len() < members.len() {
            self.change_members(now, |classic| classic.settle(now.at));
        }
        denied
    }

    /// `change` says whether a generation has begun. As in Kafka, one does when the last has left.
    fn change_members(&mut self, now: Moment, change: impl FnOnce(&mut Classic) -> bool) {
        let Membership::Kafka(classic) = &mut self.membership else { return };
        if change(classic) || classic.members.is_empty() {
            self.generation = self.generation.checked_add(1).unwrap_or(1);
        }
        if classic.members.is_empty() {
            self.membership = Membership::Empty;
        }
        (self.used_at, self.used_ms) = (now.at, now.ms);
    }

    /// Whether the group waits for assignments from `caller`.
    pub(crate) fn awaits_assignments(&self, caller: &KafkaCaller) -> Result<bool, Denial> {
        match self.caller(caller)?.0 {
            Classic { phase: KafkaPhase::Joining, .. } => Err(Denial::Rebalancing),
            Classic { phase: KafkaPhase::Syncing, leader, .. } => Ok(*leader == caller.member_id),
            Classic { phase: KafkaPhase::Stable, .. } => Ok(false),
        }
    }

    pub(in crate::machine::coordinator) fn assign(&mut self, assignments: Vec<KafkaAssignment>) {
        if let Membership::Kafka(classic) = &mut self.membership {
            classic.assign(assignments);
        }
    }

    /// While the members join again they still have their partitions, and commit them. From the new
    /// generation until its assignments, nobody knows what it has.
    pub(in crate::machine::coordinator) fn takes_commit(
        &self,
        caller: &KafkaCaller,
    ) -> Result<(), Denial> {
        let is_unowned = caller.generation < 0 && self.membership == Membership::Empty;
        if is_unowned || Bug::UnfencedKafkaCommit.is_planted() {
            return Ok(());
        }
        match self.caller(caller)?.0.phase {
            KafkaPhase::Syncing => Err(Denial::Rebalancing),
            _ => Ok(()),
        }
    }

    /// A transaction may commit for a member at any point of its generation. Older clients name none.
    pub(in crate::machine::coordinator) fn takes_staging(
        &self,
        caller: &KafkaCaller,
    ) -> Result<(), Denial> {
        let is_anonymous = caller.generation < 0 && caller.member_id.is_empty();
        if (is_anonymous && self.native().is_none()) || Bug::UnfencedStaging.is_planted() {
            return Ok(());
        }
        self.caller(caller).map(drop)
    }

    pub(in crate::machine::coordinator) fn kafka_commit(
        &mut self,
        topics: Vec<KafkaTopicOffsets>,
        transaction: Option<TransactionRef>,
        now: Moment,
    ) {
        for KafkaTopicOffsets { topic, partitions } in topics {
            let topic = topic.unwrap_or_default();
            let topic_id = topic.id;
            // The positions in a topic that has since been made again went with it.
            if !self.learn(topic, now.at) {
                continue;
            }
            for each in partitions {
                let partition = (topic_id, each.partition);
                let position = each.offset.map(|offset| StoredOffset {
                    leader_epoch: each.leader_epoch,
                    metadata: each.metadata,
                    ..stored(partition, offset, now)
                });
                match transaction {
                    Some(TransactionRef { producer_id, serial }) => {
                        let staged = self.staged.entry((producer_id, serial)).or_default();
                        // Of two transactions, the one that staged later counts.
                        let position = position.map(|it| StoredOffset { sequence: now.at, ..it });
                        staged.extend(position.map(|position| (partition, position)));
                    }
                    None => {
                        // As in Kafka, the later request counts, and not the later commit.
                        self.staged.values_mut().for_each(|staged| _ = staged.remove(&partition));
                        self.store(partition, position);
                    }
                }
            }
        }
        (self.used_at, self.used_ms) = (now.at, now.ms);
    }

    pub(in crate::machine::coordinator) fn delete_offsets(
        &mut self,
        topics: &[KafkaTopicOffsets],
    ) -> Result<Denied, Denial> {
        let names = topics.iter().flat_map(|each| &each.topic).map(|topic| &*topic.name);
        let unread = self.unread(names.map(without_stream).collect())?;
        let (mut denied, mut doomed) = (Denied::new(), Vec::new());
        for (index, KafkaTopicOffsets { topic, partitions }) in topics.iter().enumerate() {
            match topic {
                Some(topic) if unread.contains(without_stream(&topic.name)) => {
                    doomed.extend(partitions.iter().map(|each| (topic.id, each.partition)));
                }
                _ => denied.push((index, Denial::Subscribed)),
            }
        }
        for partition in doomed {
            self.staged.values_mut().for_each(|staged| _ = staged.remove(&partition));
            self.store(partition, None);
        }
        self.drop_unused_topics();
        Ok(denied)
    }

    /// Those of `topics` that no member subscribes to. All are without their stream.
    fn unread<'a>(&self, mut topics: BTreeSet<&'a str>) -> Result<BTreeSet<&'a str>, Error> {
        for name in self.members().flat_map(|member| &member.topics) {
            topics.remove(without_stream(name));
        }
        let mut allowance = MAX_SCANNED_NAMES;
        for member in self.classic().into_iter().flat_map(Classic::members) {
            let Some(names) = self.subscription(member).filter(|it| it.len() <= allowance) else {
                let why = "what the group's members read is unknown; stop them first";
                return Err(Error::new(ErrorCode::GroupInUse, why));
            };
            allowance -= names.len();
            names.into_iter().for_each(|name| _ = topics.remove(name));
        }
        Ok(topics)
    }
}

pub(crate) fn without_stream(name: &str) -> &str {
    name.split_once('/').map_or(name, |(_, topic)| topic)
}
