//! Group and admin requests with one damaged byte.

use stamplog_proto::kafka::*;
use stamplog_tests::wait_for;

use super::{answered_if_damaged, bytes_of};
use crate::support::Fixture;

const TOPIC: i8 = 2;

fn in_each_version<C: Call>(request: C) -> Vec<Vec<u8>> {
    C::API.versions.clone().map(|version| bytes_of(version, &request)).collect()
}

fn joining(group: &str) -> JoinGroupRequest {
    let metadata = b"\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff"[..].into();
    JoinGroupRequest {
        group_id: group.into(),
        session_timeout_ms: 600_000,
        rebalance_timeout_ms: 600_000,
        instance_id: Some("i".into()),
        protocol_type: "consumer".into(),
        protocols: vec![JoinProtocol { name: "range".into(), metadata }],
        ..Default::default()
    }
}

/// Only a second member could make a join or a sync wait. So each join has a group of its own, and
/// no damage turns one valid name into another.
#[test]
fn damaged_group_requests_leave_the_node_serving() {
    let mut cluster = Fixture::healthy(1);
    cluster.create("t");
    let (mut kafka, group_id) = (cluster.kafka(0), || String::from("g"));
    let find = FindCoordinatorRequest { key: group_id(), key_type: 0, keys: vec![group_id()] };
    let joined = wait_for("a coordinator", || {
        kafka.call(&find);
        Some(kafka.call(&joining("g"))).filter(|joined| joined.error_code == Code::NONE)
    });
    let (member_id, generation) = (|| joined.member_id.clone(), joined.generation);

    let assignment = b"\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0"[..].into();
    let partitions = vec![CommitPartition { metadata: Some("m".into()), ..Default::default() }];
    let topics = vec![OffsetTopic { name: "t".into(), partitions: vec![0] }];
    let join = |n: i16| bytes_of(n % 10, &joining(&format!("j{n}")));
    let mut whole = Vec::from_iter((0..100).map(join));
    for versions in [
        in_each_version(find),
        in_each_version(SyncGroupRequest {
            group_id: group_id(),
            generation,
            member_id: member_id(),
            assignments: vec![MemberAssignment { member_id: member_id(), assignment }],
            ..Default::default()
        }),
        in_each_version(HeartbeatRequest {
            group_id: group_id(),
            generation,
            member_id: member_id(),
            instance_id: None,
        }),
        in_each_version(OffsetCommitRequest {
            group_id: group_id(),
            generation,
            member_id: member_id(),
            topics: vec![CommitTopic { name: "t".into(), partitions }],
            ..Default::default()
        }),
        in_each_version(OffsetFetchRequest {
            group_id: group_id(),
            topics: Some(topics.clone()),
            groups: vec![OffsetFetchGroup { group_id: group_id(), topics: Some(topics.clone()) }],
            require_stable: true,
        }),
        in_each_version(OffsetDeleteRequest { group_id: group_id(), topics }),
        in_each_version(ListGroupsRequest { states: vec!["Stable".into()], types: vec![] }),
        in_each_version(DescribeGroupsRequest { groups: vec![group_id()], ..Default::default() }),
        in_each_version(LeaveGroupRequest {
            group_id: group_id(),
            member_id: member_id(),
            members: vec![LeavingMember { member_id: member_id(), ..Default::default() }],
        }),
        in_each_version(DeleteGroupsRequest { groups: vec![group_id()] }),
    ] {
        whole.extend(versions.into_iter().cycle().take(60));
    }
    let answered = answered_if_damaged(&mut cluster, whole);
    assert!((150..600).contains(&answered), "{answered} of 700 were answered");
    assert!(!cluster.json("group list")[0].is_null());
}

/// Those that make partitions only validate, or else damage could ask for thousands.
#[test]
fn damaged_admin_requests_leave_the_node_serving() {
    let mut cluster = Fixture::healthy(1);
    cluster.create("t");
    cluster.create("doomed");
    let (name, timeout_ms, validate_only) = (|| String::from("t"), 0, true);
    let (config, value) = (|| String::from("cleanup.policy"), Some(String::from("delete")));
    let configs = vec![GivenConfig { name: config(), value: value.clone() }];
    let edits = vec![ConfigEdit { name: config(), operation: 2, value }];
    let assignments = vec![NewTopicAssignment { index: 0, nodes: vec![0] }];
    let new = NewTopic { name: "n".into(), configs: configs.clone(), ..Default::default() };
    let assigned = NewTopic { name: "a".into(), assignments, ..Default::default() };
    let assignments = Some(vec![AssignedNodes { nodes: vec![0] }]);
    let partitions = vec![PartitionToTruncate { index: 0, offset: 0 }];
    let named = Some(vec![NamedPartitions { name: name(), partitions: vec![0] }]);

    let create = CreateTopicsRequest { topics: vec![new, assigned], timeout_ms, validate_only };
    let mut whole = Vec::new();
    for versions in [
        // Version 0 cannot only validate.
        in_each_version(create).split_off(1),
        in_each_version(CreatePartitionsRequest {
            topics: vec![TopicToGrow { name: name(), count: 2, assignments }],
            timeout_ms,
            validate_only,
        }),
        in_each_version(DeleteTopicsRequest {
            topics: vec![TopicToDelete { name: Some("doomed".into()), id: 0 }],
            names: vec!["doomed".into()],
            timeout_ms,
        }),
        in_each_version(DeleteRecordsRequest {
            topics: vec![TopicToTruncate { name: name(), partitions }],
            timeout_ms,
        }),
        in_each_version(DescribeConfigsRequest {
            resources: vec![WantedConfigs {
                resource_type: TOPIC,
                name: name(),
                keys: Some(vec![config()]),
            }],
            ..Default::default()
        }),
        in_each_version(AlterConfigsRequest {
            resources: vec![GivenConfigs { resource_type: TOPIC, name: name(), configs }],
            validate_only: false,
        }),
        in_each_version(IncrementalAlterConfigsRequest {
            resources: vec![ConfigEdits { resource_type: TOPIC, name: name(), configs: edits }],
            validate_only: false,
        }),
        in_each_version(DescribeLogDirsRequest { topics: named.clone() }),
        in_each_version(ListPartitionReassignmentsRequest { timeout_ms, topics: named }),
    ] {
        whole.extend(versions.into_iter().cycle().take(80));
    }
    let answered = answered_if_damaged(&mut cluster, whole);
    assert!((150..600).contains(&answered), "{answered} of 720 were answered");
}
