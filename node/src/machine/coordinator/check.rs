//! What no state of a coordinator would allow. The proposer checks this too, to keep hopeless
//! commands out of the log.

use std::ops::RangeInclusive;

use prost::Message;
use stamplog_proto::name;
use stamplog_proto::peer::checkpoint_action::Step as CheckpointStep;
use stamplog_proto::peer::group_command::Action;
use stamplog_proto::peer::kafka_action::Request;
use stamplog_proto::peer::transaction_action::Step;
use stamplog_proto::peer::{
    CheckpointAction, GroupCommand, GroupKey, JoinAction, KafkaAction, KafkaCommit,
    KafkaDeleteOffsets, KafkaJoin, KafkaMember, TopicShape, TransactionAction,
};
use stamplog_proto::v1::{Error, ErrorCode, GroupKind};

use super::state::{MAX_GROUP_BYTES, MAX_GROUP_MEMBERS, within};
use crate::machine::PARTITIONS;

/// The version of the commands in a coordinator's log. The limits and the assignor decide what a
/// command does, so they are part of it.
pub(crate) const GROUP_COMMAND_FORMAT: u32 = 1;

pub(crate) const SESSION_TIMEOUT_MS: RangeInclusive<u32> = 1000..=30 * 60 * 1000;
const RELEASE_TIMEOUT_MS: RangeInclusive<u32> = 1000..=60 * 60 * 1000;
const SUBSCRIBED_TOPICS: RangeInclusive<usize> = 1..=100;
const MAX_CLIENT_NAME_BYTES: usize = 255;

/// Kafka's `transaction.max.timeout.ms`. No transaction holds a partition's readers up for longer.
pub(crate) const TRANSACTION_TIMEOUT_MS: RangeInclusive<u32> = 1..=15 * 60 * 1000;
pub(crate) const DEFAULT_TRANSACTION_TIMEOUT_MS: u32 = 60_000;
pub(crate) const CHECKPOINT_TIMEOUT_MS: RangeInclusive<u32> = 1..=60 * 60 * 1000;

const MAX_PROTOCOLS: usize = 32;
const MAX_KAFKA_NAME_BYTES: usize = 1024;
/// For a member's protocols together, and again for its assignment.
const MAX_MEMBER_BYTES: usize = 1 << 20;
/// Kafka's `offset.metadata.max.bytes`.
pub(crate) const MAX_OFFSET_METADATA_BYTES: usize = 4096;

pub(crate) fn check_group_command(command: &GroupCommand) -> Result<(), Error> {
    let action = command.action.as_ref().filter(|_| command.format == GROUP_COMMAND_FORMAT);
    let action = action.ok_or_else(unknown_command)?;
    if let Action::Follow(follow) = action {
        return follow.topics.iter().try_for_each(|topic| check_topic(Some(topic), None, []));
    }
    if let Action::Transaction(transaction) = action {
        return check_transaction(command.key.as_ref(), transaction);
    }
    let key = command.key.as_ref().ok_or_else(|| invalid("the command names no group"))?;
    name::check_group(&key.name).map_err(|error| invalid(error.to_string()))?;
    let stream = Some(key.stream_id);
    match (action, key.kind()) {
        (Action::Expire(_), GroupKind::Group) => Ok(()),
        (Action::Settle(_), GroupKind::Group | GroupKind::LoneConsumer) => Ok(()),
        (Action::Checkpoint(checkpoint), _) => check_checkpoint(command.id, checkpoint),
        (Action::Kafka(kafka), GroupKind::Group) => check_kafka(kafka, key.stream_id),
        _ if command.id == 0 => Err(invalid("member_id is 0; give a random number")),
        (Action::Join(join), GroupKind::Group) => {
            join.topics.iter().try_for_each(|topic| check_topic(Some(topic), stream, []))?;
            check_join(join)
        }
        (Action::Attach(attach), GroupKind::LoneConsumer) => {
            check_topic(attach.topic.as_ref(), stream, attach.partitions.iter().copied())
        }
        (Action::Commit(commit), _) if commit.sequence == 0 => {
            Err(invalid("a commit's sequence starts at 1"))
        }
        (Action::Seek(seek), _) => seek.topics.iter().try_for_each(|each| {
            check_topic(each.topic.as_ref(), stream, each.positions.iter().map(|p| p.partition))
        }),
        (Action::Leave(_), GroupKind::Group) | (Action::Commit(_) | Action::Delete(_), _) => Ok(()),
        (_, GroupKind::LoneConsumer) => Err(invalid("a lone consumer has no members")),
        _ => Err(invalid("the command is for another kind of group")),
    }
}

fn check_transaction(key: Option<&GroupKey>, action: &TransactionAction) -> Result<(), Error> {
    let step = action.step.as_ref().ok_or_else(unknown_command)?;
    if let Step::Enlist(asker) = step {
        let is_one = asker.partitions.len() + asker.groups.len() == 1;
        return is_one.then_some(()).ok_or_else(|| invalid("one participant enlists at a time"));
    }
    let key =
        key.filter(|key| key.kind == 0).ok_or_else(|| invalid("there is no transactional id"))?;
    name::check_transactional_id(&key.name).map_err(|error| invalid(error.to_string()))?;
    let check_name =
        |name: &str| name::check_group(name).map_err(|error| invalid(error.to_string()));
    match step {
        Step::Open(ms) if !TRANSACTION_TIMEOUT_MS.contains(ms) => {
            Err(invalid(format!("a transaction's timeout is 1 ms to 15 min, not {ms} ms")))
        }
        Step::Add(added) => added
            .groups
            .iter()
            .try_for_each(|it| check_name(it.key.as_ref().map_or("", |key| &key.name))),
        Step::End(end) => end.positions.iter().try_for_each(|request| {
            let session = request.session.as_ref().filter(|session| session.member_id != 0);
            check_name(
                &session.ok_or_else(|| invalid("a transaction's positions have no session"))?.name,
            )?;
            match request.sequence > 0 && request.partitions.iter().all(|it| !it.release) {
                true => Ok(()),
                false => Err(invalid(
                    "a transaction's positions have a sequence above 0, and release nothing",
                )),
            }
        }),
        _ => Ok(()),
    }
}

fn check_checkpoint(id: u64, action: &CheckpointAction) -> Result<(), Error> {
    let name = match action.step.as_ref().ok_or_else(unknown_command)? {
        CheckpointStep::TimeOut(_) | CheckpointStep::Confirm(_) => return Ok(()),
        _ if id == 0 => return Err(invalid("request_id is 0; give a random number")),
        CheckpointStep::Begin(begin) if !CHECKPOINT_TIMEOUT_MS.contains(&begin.timeout_ms) => {
            let ms = begin.timeout_ms;
            return Err(invalid(format!("a checkpoint's timeout is at most 1 h, not {ms} ms")));
        }
        CheckpointStep::Begin(begin) => &begin.name,
        CheckpointStep::Restore(name) | CheckpointStep::Delete(name) => name,
    };
    name::check_checkpoint(name).map_err(|error| invalid(error.to_string()))
}

fn check_join(join: &JoinAction) -> Result<(), Error> {
    let &JoinAction { session_timeout_ms: session, release_timeout_ms: release, .. } = join;
    let count = join.topics.len();
    if !SUBSCRIBED_TOPICS.contains(&count) {
        let most = SUBSCRIBED_TOPICS.end();
        return Err(invalid(format!("a member reads 1 to {most} topics, not {count}")));
    }
    if !SESSION_TIMEOUT_MS.contains(&session) {
        return Err(invalid(format!("a session timeout is 1 s to 30 min, not {session} ms")));
    }
    if !RELEASE_TIMEOUT_MS.contains(&release) {
        return Err(invalid(format!("a release timeout is 1 s to 1 h, not {release} ms")));
    }
    if join.client_name.len() > MAX_CLIENT_NAME_BYTES || join.client_name.contains(char::is_control)
    {
        return Err(invalid(format!(
            "a client's name has at most {MAX_CLIENT_NAME_BYTES} bytes, and no control characters"
        )));
    }
    Ok(())
}

fn check_kafka(action: &KafkaAction, stream_id: u64) -> Result<(), Error> {
    within(action.encoded_len(), MAX_GROUP_BYTES, "a group's request", "bytes")?;
    match action.request.as_ref().ok_or_else(unknown_command)? {
        Request::Join(join) => check_kafka_join(join),
        Request::EndJoining(_) => Ok(()),
        Request::Sync(sync) => {
            within(sync.assignments.len(), MAX_GROUP_MEMBERS, "a group", "assignments")?;
            let largest = sync.assignments.iter().map(|each| each.assignment.len()).max();
            within(largest.unwrap_or(0), MAX_MEMBER_BYTES, "a member's assignment", "bytes")
        }
        Request::Leave(leave) => {
            within(leave.members.len(), MAX_GROUP_MEMBERS, "a request to leave", "members")
        }
        Request::Commit(KafkaCommit { topics, .. })
        | Request::DeleteOffsets(KafkaDeleteOffsets { topics }) => {
            topics.iter().try_for_each(|each| {
                let longest = each.partitions.iter().map(|p| p.metadata.len()).max().unwrap_or(0);
                within(longest, MAX_OFFSET_METADATA_BYTES, "an offset's metadata", "bytes")?;
                let partitions = each.partitions.iter().map(|p| p.partition);
                check_topic(each.topic.as_ref(), Some(stream_id), partitions)
            })
        }
    }
}

fn check_kafka_join(join: &KafkaJoin) -> Result<(), Error> {
    let member = join.member.as_ref().filter(|member| !member.member_id.is_empty());
    let member = member.ok_or_else(|| invalid("a join names no member"))?;
    check_kafka_member(member, &join.protocol_type)
}

pub(crate) fn check_kafka_member(member: &KafkaMember, protocol_type: &str) -> Result<(), Error> {
    within(member.protocols.len(), MAX_PROTOCOLS, "a member", "protocols")?;
    let bytes = member.protocols.iter().map(|protocol| protocol.metadata.len()).sum();
    within(bytes, MAX_MEMBER_BYTES, "a member", "bytes of metadata")?;

    // Reports and the log show them as they are.
    let is_fit =
        |text: &str| text.len() <= MAX_KAFKA_NAME_BYTES && text.chars().all(name::is_printable);
    let names = [&*member.member_id, &member.client_id, &member.client_host, protocol_type];
    let protocols = member.protocols.iter().map(|protocol| &*protocol.name);
    if !names.into_iter().chain(member.instance_id.as_deref()).chain(protocols).all(is_fit) {
        return Err(invalid(format!(
            "an instance id, a protocol type and a protocol's name have at most \
             {MAX_KAFKA_NAME_BYTES} bytes each, and no control characters"
        )));
    }
    Ok(())
}

fn unknown_command() -> Error {
    invalid("the coordinator does not know this command; run the same release on all nodes")
}

pub(super) fn check_topic(
    topic: Option<&TopicShape>,
    stream_id: Option<u64>,
    partitions: impl IntoIterator<Item = u32>,
) -> Result<(), Error> {
    let topic = topic.filter(|topic| PARTITIONS.contains(&topic.partitions));
    let topic = topic.ok_or_else(|| invalid("a topic has an impossible number of partitions"))?;
    let name = &topic.name;
    if stream_id.is_some_and(|id| id != topic.stream_id) {
        return Err(invalid(format!(
            "{name} is in another stream; a group or a consumer reads only its own stream's topics"
        )));
    }
    match partitions.into_iter().find(|&partition| partition >= topic.partitions) {
        Some(partition) => {
            let last = topic.partitions - 1;
            let why =
                format!("{name} has no partition {partition}; its partitions are 0 to {last}");
            Err(Error::new(ErrorCode::UnknownPartition, why))
        }
        None => Ok(()),
    }
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::InvalidArgument, message)
}
