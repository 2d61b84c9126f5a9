//! What no state of a coordinator would allow. The proposer checks this too, to keep hopeless
//! commands out of the log.

use std::ops::RangeInclusive;

use stamplog_proto::name;
use stamplog_proto::peer::group_command::Action;
use stamplog_proto::peer::{GroupCommand, JoinAction, TopicShape};
use stamplog_proto::v1::{Error, ErrorCode, GroupKind};

use crate::machine::PARTITIONS;

/// The version of the commands in a coordinator's log. The limits and the assignor decide what a
/// command does, so they are part of it.
pub(crate) const GROUP_COMMAND_FORMAT: u32 = 1;

const SESSION_TIMEOUT_MS: RangeInclusive<u32> = 1000..=30 * 60 * 1000;
const RELEASE_TIMEOUT_MS: RangeInclusive<u32> = 1000..=60 * 60 * 1000;
const SUBSCRIBED_TOPICS: RangeInclusive<usize> = 1..=100;
const MAX_CLIENT_NAME_BYTES: usize = 255;

pub(crate) fn check_group_command(command: &GroupCommand) -> Result<(), Error> {
    let action = command.action.as_ref().filter(|_| command.format == GROUP_COMMAND_FORMAT);
    let action = action.ok_or_else(|| {
        invalid("the coordinator does not know this command; run the same release on all nodes")
    })?;
    if let Action::Follow(follow) = action {
        return follow.topics.iter().try_for_each(|topic| check_topic(Some(topic), None, []));
    }
    let key = command.key.as_ref().ok_or_else(|| invalid("the command names no group"))?;
    name::check_group(&key.name).map_err(|error| invalid(error.to_string()))?;
    let stream = Some(key.stream_id);
    match (action, key.kind()) {
        (Action::Expire(_), GroupKind::Group) => Ok(()),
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
