//! Groups and their positions.

use serde_json::{Value, json};
use stamplog_client::{GroupDescription, GroupInfo, GroupMember, PartitionLag, StoredPosition};

use crate::machine::member_id;

pub(crate) fn group(group: &GroupInfo) -> Value {
    let kafka = group.kafka.as_ref().map(|it| {
        json!({"protocol_type": it.protocol_type, "protocol": it.protocol, "generation": it.generation})
    });
    json!({
        "name": group.name,
        "stream": group.stream,
        "kind": group.kind.to_string(),
        "state": group.state.to_string(),
        "member_count": group.members,
        "topics": group.topics,
        "protocol": if kafka.is_some() { "kafka" } else { "stamplog" },
        "kafka": kafka,
    })
}

pub(crate) fn positions(positions: &[StoredPosition]) -> Value {
    let json = |it: &StoredPosition| json!({"topic": it.topic, "partition": it.partition, "committed": it.offset});
    positions.iter().map(json).collect()
}

/// Members' ids are text, since many readers of JSON round numbers of 64 bits.
pub(crate) fn group_description(description: &GroupDescription) -> Value {
    let member = |member: &GroupMember| {
        let partitions = owned(description, member)
            .map(|owned| json!({"topic": owned.topic, "partition": owned.partition}));
        let kafka = member.kafka.as_ref().map(
            |it| json!({"member_id": it.member_id, "instance_id": it.instance_id, "host": it.host}),
        );
        json!({
            "id": member_id(member.id),
            "name": member.name,
            "topics": member.topics,
            "session_timeout_ms": member.session_timeout.as_millis() as u64,
            "join_time": member.join_time_ms,
            "partitions": Value::from_iter(partitions),
            "kafka": kafka,
        })
    };
    let partition = |partition: &PartitionLag| {
        json!({
            "topic": partition.topic,
            "partition": partition.partition,
            "committed": partition.committed,
            "commit_time": partition.commit_time_ms,
            "start_offset": partition.start_offset,
            "end_offset": partition.end_offset,
            "lag": partition.lag,
            "missed": partition.missed,
            "member": partition.member.map(member_id),
        })
    };
    let mut json = group(&description.group);
    json["lag"] = total(description, |it| it.lag).into();
    json["missed"] = total(description, |it| it.missed).into();
    json["members"] = description.members.iter().map(member).collect();
    json["partitions"] = description.partitions.iter().map(partition).collect();
    json
}

pub(crate) fn owned<'a>(
    description: &'a GroupDescription,
    member: &GroupMember,
) -> impl Iterator<Item = &'a PartitionLag> {
    description.partitions.iter().filter(|partition| partition.member == Some(member.id))
}

/// Unknown while that of any partition is.
pub(crate) fn total(
    description: &GroupDescription,
    of: fn(&PartitionLag) -> Option<u64>,
) -> Option<u64> {
    description.partitions.iter().try_fold(0, |sum, it| Some(of(it)?.saturating_add(sum)))
}
