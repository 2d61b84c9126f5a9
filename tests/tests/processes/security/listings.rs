//! An answer shows what its caller may see, and has no trace of the rest.

use std::fmt::Debug;

use prost::Message;
use stamplog_proto::kafka::{self, Call, Code};
use stamplog_proto::v1::*;
use stamplog_tests::Kafka;

use super::grpc::Grpc;
use super::support::{DENIED, append, codes, patiently, user};
use crate::kafka_support::about;
use crate::support::{Fixture, position};

/// Part of the name of all that the viewer may not see.
const HIDDEN: &str = "hidden";

const VISIBLE: [&str; 3] =
    ["describe topic shop/seen*", "describe group shop/seen", "describe transaction shop/seen"];

#[test]
fn listings_show_only_what_the_caller_may_see() {
    let (cluster, admin) = Fixture::secure(1, "--auto-create-topics true");
    let in_shop = |user| CreateUserRequest { home_stream: "shop".into(), ..user };
    let root = admin.add_user(in_shop(user("hidden-root", &["manage cluster"])));
    let viewer = admin.add_user(in_shop(user("viewer", &VISIBLE)));
    ["shop", HIDDEN].iter().for_each(|stream| admin.add_stream(stream));
    for topic in ["shop/seen", "shop/hidden", "hidden/seen", "default/hidden"] {
        admin.add_topic(topic);
        admin.run("Stamplog/Append", &append(topic, "x"));
    }
    let mut root = cluster.kafka_as(0, &root);
    ["seen", HIDDEN].iter().for_each(|name| use_both_topics(&admin, &mut root, name));

    natively(&admin.with(&viewer.token));
    through_kafka(&mut cluster.kafka_as(0, &viewer), root.call(&about(&[HIDDEN])).topics[0].id);

    // What describes the cluster describes all that is in it.
    let auditor = admin.with(&admin.add_user(user("auditor", &["describe cluster"])).token);
    let all = ListTopicsRequest { stream: String::new(), all_streams: true };
    assert_eq!(auditor.call::<ListTopicsResponse>("Stamplog/ListTopics", &all).topics.len(), 4);
}

/// Gives a group positions, a checkpoint and a member in both topics, and opens a transaction there.
fn use_both_topics(admin: &Grpc, root: &mut Kafka, name: &str) {
    let (group, topics) = (format!("shop/{name}"), ["seen", HIDDEN].map(String::from));
    for topic in topics.clone() {
        let target = Some(seek_group_request::Target::Offset(1));
        let seek = SeekGroupRequest { group: group.clone(), topic, target, ..Default::default() };
        admin.run("Groups/SeekGroup", &seek);
    }
    let checkpoint =
        Some(NamedCheckpoint { group: group.clone(), kind: 0, name: "cut".into(), request_id: 1 });
    admin.run("Groups/CheckpointGroup", &CheckpointGroupRequest { checkpoint, timeout_ms: 0 });
    let join = JoinRequest { group, member_id: 1, topics: topics.to_vec(), ..Default::default() };
    admin.run("Groups/Join", &JoinRequest { session_timeout_ms: 600_000, ..join });

    let init = kafka::InitProducerIdRequest {
        transactional_id: Some(name.into()),
        transaction_timeout_ms: 600_000,
        ..Default::default()
    };
    let producer = patiently(|| root.call(&init));
    let add = kafka::AddPartitionsToTxnRequest {
        transactional_id: name.into(),
        producer_id: producer.producer_id,
        producer_epoch: producer.producer_epoch,
        topics: topics.map(|name| kafka::OffsetTopic { name, partitions: vec![0] }).into(),
    };
    assert!(codes(&patiently(|| root.call(&add))).is_empty());
}

#[track_caller]
fn see<A: Message + Default + Debug>(viewer: &Grpc, method: &str, request: impl Message) -> A {
    let answer: A = viewer.call(method, &request);
    assert_eq!(position(&answer.encode_to_vec(), HIDDEN), None, "{method} gives {answer:#?}");
    answer
}

fn natively(viewer: &Grpc) {
    let (shop, group) = (|| "shop".to_owned(), || "shop/seen".to_owned());
    let streams: ListStreamsResponse = see(viewer, "Stamplog/ListStreams", ListStreamsRequest {});
    assert!(streams.streams.iter().map(|it| &it.name).eq(["shop"]), "{streams:?}");
    let request = DescribeStreamRequest { stream: shop() };
    let stream: DescribeStreamResponse = see(viewer, "Stamplog/DescribeStream", request);
    assert!(stream.topics.iter().map(|it| &it.name).eq(["seen"]));
    for all_streams in [false, true] {
        let request = ListTopicsRequest { stream: shop(), all_streams };
        let listed: ListTopicsResponse = see(viewer, "Stamplog/ListTopics", request);
        assert_eq!(listed.topics, stream.topics);
    }

    let request = ListGroupsRequest { stream: shop() };
    let groups: ListGroupsResponse = see(viewer, "Groups/ListGroups", request);
    assert!(groups.groups.iter().map(|it| &it.topics).eq([&["shop/seen"]]), "{groups:?}");
    let request = DescribeGroupRequest { group: group(), kind: 0 };
    let described: DescribeGroupResponse = see(viewer, "Groups/DescribeGroup", request);
    assert_eq!((described.members.len(), described.partitions.len()), (1, 1));
    let request = GetPositionsRequest { group: group(), ..Default::default() };
    let stored: GetPositionsResponse = see(viewer, "Groups/GetPositions", request);
    assert_eq!(stored.positions.len(), 1);
    let request = ListCheckpointsRequest { group: group(), kind: 0 };
    let cuts: ListCheckpointsResponse = see(viewer, "Groups/ListCheckpoints", request);
    assert_eq!(cuts.checkpoints.len(), 1);

    let request = ListTransactionsRequest { stream: shop() };
    let open: ListTransactionsResponse = see(viewer, "Transactions/ListTransactions", request);
    assert!(open.transactions.iter().map(|it| &it.name).eq(["seen"]));
    let users: ListUsersResponse = see(viewer, "Users/ListUsers", ListUsersRequest {});
    assert!(users.users.iter().map(|it| &it.name).eq(["viewer"]));

    // A refusal does not tell whether there is such a thing.
    for name in [HIDDEN, "missing"] {
        let (stream, inside) = (name.to_owned(), || format!("shop/{name}"));
        let positions = GetPositionsRequest { group: inside(), ..Default::default() };
        let refusals = [
            viewer.refusal("Stamplog/DescribeStream", &DescribeStreamRequest { stream }),
            viewer.refusal("Stamplog/DescribeTopic", &DescribeTopicRequest { topic: inside() }),
            viewer.refusal("Stamplog/Append", &append(&inside(), "x")),
            viewer.refusal("Groups/GetPositions", &positions),
            viewer.refusal(
                "Users/DescribeUser",
                &DescribeUserRequest { user: format!("{name}-root") },
            ),
        ];
        assert_eq!(refusals, [DENIED; 5], "{name}");
    }
    let missing = DescribeTopicRequest { topic: "shop/seen-not".into() };
    assert_eq!(viewer.refusal("Stamplog/DescribeTopic", &missing), Some(ErrorCode::UnknownTopic));
}

#[track_caller]
fn ask<C: Call<Response: Debug>>(viewer: &mut Kafka, request: C) -> C::Response {
    let answer = viewer.call(&request);
    assert!(!format!("{answer:?}").contains(HIDDEN), "{answer:#?}");
    answer
}

fn through_kafka(viewer: &mut Kafka, hidden_id: u128) {
    let topics = ask(viewer, kafka::MetadataRequest::default()).topics;
    assert!(topics.iter().map(|it| it.name.as_deref()).eq([Some("seen")]));
    let by_id = Some(vec![kafka::WantedTopic { id: hidden_id, name: None }]);
    let topic =
        ask(viewer, kafka::MetadataRequest { topics: by_id, ..about(&[]) }).topics.remove(0);
    assert_eq!((topic.error_code, topic.partitions.len()), (Code::UNKNOWN_TOPIC_ID, 0));
    let topics = vec![kafka::TopicToDelete { id: hidden_id, name: None }];
    let deleted = ask(viewer, kafka::DeleteTopicsRequest { topics, ..Default::default() });
    assert_eq!(deleted.topics[0].error_code, Code::UNKNOWN_TOPIC_ID);
    // The last would be made by asking for it, if the viewer were allowed to.
    for topic in viewer.call(&about(&[HIDDEN, "missing", "seen-not"])).topics {
        let refusal = (Code::TOPIC_AUTHORIZATION_FAILED, 0, 0);
        assert_eq!((topic.error_code, topic.id, topic.partitions.len()), refusal, "{topic:?}");
    }

    let groups = ask(viewer, kafka::ListGroupsRequest::default()).groups;
    assert!(groups.iter().map(|it| &it.group_id).eq(["seen"]));
    let request =
        kafka::DescribeGroupsRequest { groups: vec!["seen".into()], ..Default::default() };
    assert_eq!(ask(viewer, request).groups[0].members.len(), 1);
    let groups = vec![kafka::OffsetFetchGroup { group_id: "seen".into(), topics: None }];
    let stored = ask(viewer, kafka::OffsetFetchRequest { groups, ..Default::default() });
    assert!(stored.groups[0].topics.iter().map(|it| &it.name).eq(["seen"]));

    let open = ask(viewer, kafka::ListTransactionsRequest::default()).transactions;
    assert!(open.iter().map(|it| &it.transactional_id).eq(["seen"]));
    let request = kafka::DescribeTransactionsRequest { transactional_ids: vec!["seen".into()] };
    assert!(ask(viewer, request).transactions[0].topics.iter().map(|it| &it.name).eq(["seen"]));
}
