//! The walk over Kafka's APIs. Refusals are tried in every version.

use std::collections::BTreeSet;
use std::fmt::Debug;

use bytes::Bytes;
use stamplog_proto::batch::{BatchBuilder, Part, ProducerStamp};
use stamplog_proto::kafka::*;
use stamplog_proto::v1::Right::{Create, Describe, Manage, Read, Write};
use stamplog_proto::v1::{AlterUserRequest, Scope};
use stamplog_tests::{Kafka, Login, Mechanism, Refusal};

use super::{ADMINISTRATOR, Caller, GROUP, Need, Scene, TOPIC, TRANSACTION, Walk};
use crate::kafka_support::{about, batch_of, read, record, write};
use crate::security::acls::{acl, any_acl};
use crate::security::support::{Account, change_of, codes, patiently, permissions, user};

const DESCRIBE_CLUSTER: Need = (Describe, Scope::Cluster);
const DESCRIBE_TOPIC: Need = (Describe, Scope::Topic);
const READ_TOPIC: Need = (Read, Scope::Topic);
const WRITE_TOPIC: Need = (Write, Scope::Topic);
const MANAGE_TOPIC: Need = (Manage, Scope::Topic);
const READ_GROUP: Need = (Read, Scope::Group);
const WRITE_TRANSACTION: Need = (Write, Scope::Transaction);

/// The types of resources that have configs.
const OF_TOPIC: i8 = 2;
const OF_BROKER: i8 = 4;

#[test]
fn every_kafka_api_has_its_rule() {
    let walk = Walk::start();
    let helper = walk.admin.add_user(user("helper", &["manage cluster"]));
    let mut walk = KafkaWalk { walk, helper };
    before_the_login(&mut walk.walk);
    discovery(&mut walk);
    records(&mut walk);
    members(&mut walk);
    groups(&mut walk);
    transactions(&mut walk);
    topics(&mut walk);
    configs(&mut walk);
    acls(&mut walk);
    walk.walk.finish(APIS.iter().map(|api| api.name.into()).collect());
}

struct KafkaWalk {
    walk: Walk,
    /// An administrator whose home is the scene.
    helper: Account,
}

/// A scene, and an administrator's connection to it.
struct Stage<'a> {
    scene: &'a Scene,
    kafka: Kafka,
}

fn refusal_of(&(_, scope): &Need) -> Code {
    match scope {
        Scope::Topic => Code::TOPIC_AUTHORIZATION_FAILED,
        Scope::Group => Code::GROUP_AUTHORIZATION_FAILED,
        Scope::Transaction => Code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
        _ => Code::CLUSTER_AUTHORIZATION_FAILED,
    }
}

impl KafkaWalk {
    fn api<C: Call<Response: Debug>>(&mut self, needs: &[Need], prepare: impl Fn(&mut Stage) -> C) {
        let scene = self.walk.scene();
        self.walk.equip(&self.helper, &scene, permissions(&["manage cluster"]));
        let kafka = self.walk.cluster.kafka_as(0, &self.helper);
        let request = prepare(&mut Stage { scene: &scene, kafka });
        self.walk.try_all(C::API.name, &scene, needs, |cluster, caller| match caller {
            Caller::Nobody => match cluster.kafka(0).try_call(&request) {
                Some(answer) => Err(format!("answered with {answer:?}")),
                None => Ok(()),
            },
            Caller::Lacking(user, lacking) => {
                let mut kafka = cluster.kafka_as(0, user);
                let mut expected: BTreeSet<_> = lacking.iter().map(refusal_of).collect();
                // One who may not even see a topic is not told that its id exists.
                expected.extend((user.name == "wrong").then_some(Code::UNKNOWN_TOPIC_ID));
                C::API.versions.clone().filter(|&it| applies::<C>(needs, it)).try_for_each(|it| {
                    let answer = kafka.call_as(it, &request);
                    let codes = codes(&answer);
                    let is_refused = !codes.is_empty() && codes.is_subset(&expected)
                        // These versions have no place for a code.
                        || C::API.name == "DescribeLogDirs" && it < 3 && has_no_dirs(&answer);
                    is_refused.then_some(()).ok_or_else(|| format!("version {it}: {answer:?}"))
                })
            }
            Caller::Entitled(user) => {
                let mut kafka = cluster.kafka_as(0, user);
                let answer = patiently(|| kafka.call(&request));
                codes(&answer).is_empty().then_some(()).ok_or_else(|| format!("{answer:?}"))
            }
        });
    }
}

/// FindCoordinator knows only of groups in its version 0.
fn applies<C: Call>(needs: &[Need], version: i16) -> bool {
    C::API.name != "FindCoordinator" || version > 0 || needs[0].1 == Scope::Group
}

fn has_no_dirs(answer: &impl Debug) -> bool {
    format!("{answer:?}").contains("dirs: []")
}

impl Stage<'_> {
    #[track_caller]
    fn call<C: Call<Response: Debug>>(&mut self, request: &C) -> C::Response {
        let answer = patiently(|| self.kafka.call(request));
        assert!(codes(&answer).is_empty(), "{answer:?}");
        answer
    }

    /// Adds the group's only member, and gives its id and generation.
    fn join(&mut self) -> (String, i32) {
        let joined = self.call(&join());
        (joined.member_id, joined.generation)
    }

    fn sync(&mut self) -> SyncGroupRequest {
        let (member_id, generation) = self.join();
        SyncGroupRequest { group_id: GROUP.into(), generation, member_id, ..Default::default() }
    }

    /// The id and epoch of the transactional id's producer.
    fn init(&mut self) -> (i64, i16) {
        let answer = self.call(&init());
        (answer.producer_id, answer.producer_epoch)
    }

    fn add_partitions(&mut self) -> AddPartitionsToTxnRequest {
        let ((producer_id, producer_epoch), topics) = (self.init(), partition());
        let transactional_id = TRANSACTION.into();
        AddPartitionsToTxnRequest { transactional_id, producer_id, producer_epoch, topics }
    }

    fn add_offsets(&mut self) -> AddOffsetsToTxnRequest {
        let (producer_id, producer_epoch) = self.init();
        let (transactional_id, group_id) = (TRANSACTION.into(), GROUP.into());
        AddOffsetsToTxnRequest { transactional_id, producer_id, producer_epoch, group_id }
    }

    fn begin(&mut self) -> (i64, i16) {
        let request = self.add_partitions();
        self.call(&request);
        (request.producer_id, request.producer_epoch)
    }
}

fn partition() -> Vec<OffsetTopic> {
    vec![OffsetTopic { name: TOPIC.into(), partitions: vec![0] }]
}

/// Of a static member, which is given its id at once.
fn join() -> JoinGroupRequest {
    JoinGroupRequest {
        group_id: GROUP.into(),
        session_timeout_ms: 600_000,
        rebalance_timeout_ms: 600_000,
        instance_id: Some("only".into()),
        protocol_type: "test".into(),
        protocols: vec![JoinProtocol { name: "any".into(), metadata: Bytes::new() }],
        ..Default::default()
    }
}

fn init() -> InitProducerIdRequest {
    let transactional_id = Some(TRANSACTION.into());
    InitProducerIdRequest {
        transactional_id,
        transaction_timeout_ms: 600_000,
        ..Default::default()
    }
}

/// These three are what a login is made of.
fn before_the_login(walk: &mut Walk) {
    let mut kafka = walk.cluster.kafka(0);
    let versions = kafka.call(&ApiVersionsRequest::default());
    assert!(versions.apis.iter().map(|api| api.key).eq(APIS.iter().map(|api| api.key)));
    let as_right = |secret| Login::new(Mechanism::Plain, &walk.right.name, secret);
    as_right(&walk.right.token).run(&mut kafka).unwrap();
    assert_eq!(kafka.call(&ApiVersionsRequest::default()), versions);

    let refusal = as_right(&walk.wrong.token).run(&mut walk.cluster.kafka(0)).unwrap_err();
    assert!(matches!(refusal, Refusal::Told(Code::SASL_AUTHENTICATION_FAILED, _)), "{refusal:?}");
    walk.walked.extend(["ApiVersions", "SaslHandshake", "SaslAuthenticate"].map(String::from));
}

fn discovery(walk: &mut KafkaWalk) {
    walk.api(&[], |_| MetadataRequest::default());
    walk.api(&[DESCRIBE_TOPIC], |_| about(&[TOPIC]));
    walk.api(&[], |_| DescribeClusterRequest::default());
    let find = |key_type, key: &str| FindCoordinatorRequest {
        key_type,
        key: key.into(),
        keys: vec![key.into()],
    };
    walk.api(&[(Describe, Scope::Group)], |_| find(0, GROUP));
    walk.api(&[(Describe, Scope::Transaction)], |_| find(1, TRANSACTION));
}

fn records(walk: &mut KafkaWalk) {
    walk.api(&[WRITE_TOPIC], |_| write(TOPIC, batch_of(&[record("second", 1)], None)));
    walk.api(&[READ_TOPIC], |_| read(TOPIC, 0));
    walk.api(&[DESCRIBE_TOPIC], |_| {
        let partitions = vec![ListOffsetsPartition { timestamp: -1, ..Default::default() }];
        let topics = vec![ListOffsetsTopic { name: TOPIC.into(), partitions }];
        ListOffsetsRequest { topics, ..Default::default() }
    });
    walk.api(&[DESCRIBE_TOPIC], |_| {
        let topic = EpochTopic { name: TOPIC.into(), partitions: vec![EpochPartition::default()] };
        OffsetForLeaderEpochRequest { topics: vec![topic], ..Default::default() }
    });
    walk.api(&[], |_| InitProducerIdRequest::default());
    walk.api(&[READ_TOPIC], |_| DescribeProducersRequest { topics: partition() });
}

fn members(walk: &mut KafkaWalk) {
    walk.api(&[READ_GROUP], |_| join());
    walk.api(&[READ_GROUP], |stage| stage.sync());
    walk.api(&[READ_GROUP], |stage| {
        let sync = stage.sync();
        stage.call(&sync);
        let SyncGroupRequest { group_id, generation, member_id, .. } = sync;
        HeartbeatRequest { group_id, generation, member_id, instance_id: None }
    });
    walk.api(&[READ_GROUP], |stage| {
        let (member_id, _) = stage.join();
        let members = vec![LeavingMember { member_id: member_id.clone(), ..Default::default() }];
        LeaveGroupRequest { group_id: GROUP.into(), member_id, members }
    });
}

fn groups(walk: &mut KafkaWalk) {
    let (describe, manage) = ((Describe, Scope::Group), (Manage, Scope::Group));
    walk.api(&[READ_GROUP, READ_TOPIC], |_| {
        let partitions = vec![CommitPartition { offset: 1, ..Default::default() }];
        let topics = vec![CommitTopic { name: TOPIC.into(), partitions }];
        OffsetCommitRequest { group_id: GROUP.into(), topics, ..Default::default() }
    });
    walk.api(&[describe, DESCRIBE_TOPIC], |stage| {
        stage.scene.store_position();
        let (group_id, topics) = (GROUP.to_owned(), Some(partition()));
        let groups = vec![OffsetFetchGroup { group_id: group_id.clone(), topics: topics.clone() }];
        OffsetFetchRequest { group_id, topics, groups, require_stable: false }
    });
    walk.api(&[manage, READ_TOPIC], |stage| {
        stage.scene.store_position();
        OffsetDeleteRequest { group_id: GROUP.into(), topics: partition() }
    });
    walk.api(&[], |_| ListGroupsRequest::default());
    walk.api(&[describe], |stage| {
        stage.scene.store_position();
        DescribeGroupsRequest { groups: vec![GROUP.into()], ..Default::default() }
    });
    walk.api(&[manage], |stage| {
        stage.scene.store_position();
        DeleteGroupsRequest { groups: vec![GROUP.into()] }
    });
}

fn transactions(walk: &mut KafkaWalk) {
    walk.api(&[WRITE_TRANSACTION], |_| init());
    walk.api(&[WRITE_TRANSACTION, WRITE_TOPIC], |stage| stage.add_partitions());
    walk.api(&[WRITE_TRANSACTION, WRITE_TOPIC], |stage| {
        let (id, epoch) = stage.begin();
        let mut builder = BatchBuilder::new();
        builder.push(&record("second", 1));
        let batch =
            builder.finish_as(Part::Records, Some(ProducerStamp { id, epoch, sequence: 0 }));
        ProduceRequest { transactional_id: Some(TRANSACTION.into()), ..write(TOPIC, batch) }
    });
    walk.api(&[WRITE_TRANSACTION, READ_GROUP], |stage| stage.add_offsets());
    walk.api(&[WRITE_TRANSACTION, READ_GROUP, READ_TOPIC], |stage| {
        let add = stage.add_offsets();
        stage.call(&add);
        let partitions = vec![TxnCommitPartition { offset: 1, ..Default::default() }];
        TxnOffsetCommitRequest {
            transactional_id: add.transactional_id,
            group_id: add.group_id,
            producer_id: add.producer_id,
            producer_epoch: add.producer_epoch,
            topics: vec![TxnCommitTopic { name: TOPIC.into(), partitions }],
            ..Default::default()
        }
    });
    walk.api(&[WRITE_TRANSACTION], |stage| {
        let ((producer_id, producer_epoch), transactional_id) = (stage.begin(), TRANSACTION.into());
        EndTxnRequest { transactional_id, producer_id, producer_epoch, committed: true }
    });
    walk.api(&[], |_| ListTransactionsRequest::default());
    walk.api(&[(Describe, Scope::Transaction)], |stage| {
        stage.begin();
        DescribeTransactionsRequest { transactional_ids: vec![TRANSACTION.into()] }
    });
}

fn topics(walk: &mut KafkaWalk) {
    let timeout_ms = 30_000;
    walk.api(&[(Create, Scope::Topic)], |stage| {
        stage.scene.delete_topic();
        let topics = vec![NewTopic { name: TOPIC.into(), ..Default::default() }];
        CreateTopicsRequest { topics, timeout_ms, validate_only: false }
    });
    walk.api(&[MANAGE_TOPIC], |_| {
        let topics = vec![TopicToDelete { name: Some(TOPIC.into()), id: 0 }];
        DeleteTopicsRequest { topics, names: vec![TOPIC.into()], timeout_ms }
    });
    walk.api(&[MANAGE_TOPIC], |stage| {
        let id = stage.call(&about(&[TOPIC])).topics[0].id;
        let topics = vec![TopicToDelete { name: None, id }];
        DeleteTopicsRequest { topics, names: vec![TOPIC.into()], timeout_ms }
    });
    walk.api(&[MANAGE_TOPIC], |_| {
        let partitions = vec![PartitionToTruncate { index: 0, offset: 1 }];
        let topics = vec![TopicToTruncate { name: TOPIC.into(), partitions }];
        DeleteRecordsRequest { topics, timeout_ms }
    });
    walk.api(&[MANAGE_TOPIC], |_| {
        let topics = vec![TopicToGrow { name: TOPIC.into(), count: 2, assignments: None }];
        CreatePartitionsRequest { topics, timeout_ms, validate_only: false }
    });
    walk.api(&[DESCRIBE_CLUSTER], |_| DescribeLogDirsRequest::default());
    walk.api(&[DESCRIBE_CLUSTER], |_| ListPartitionReassignmentsRequest::default());
}

fn configs(walk: &mut KafkaWalk) {
    let describe = |resource_type, name: &str| DescribeConfigsRequest {
        resources: vec![WantedConfigs { resource_type, name: name.into(), keys: None }],
        ..Default::default()
    };
    walk.api(&[DESCRIBE_TOPIC], |_| describe(OF_TOPIC, TOPIC));
    walk.api(&[DESCRIBE_CLUSTER], |_| describe(OF_BROKER, "0"));

    let (key, value) = ("retention.ms", || Some("86400000".into()));
    walk.api(&[MANAGE_TOPIC], |_| {
        let configs = vec![GivenConfig { name: key.into(), value: value() }];
        let resources = vec![GivenConfigs { resource_type: OF_TOPIC, name: TOPIC.into(), configs }];
        AlterConfigsRequest { resources, validate_only: false }
    });
    walk.api(&[MANAGE_TOPIC], |_| {
        let configs = vec![ConfigEdit { name: key.into(), operation: 0, value: value() }];
        let resources = vec![ConfigEdits { resource_type: OF_TOPIC, name: TOPIC.into(), configs }];
        IncrementalAlterConfigsRequest { resources, validate_only: false }
    });
}

fn acls(walk: &mut KafkaWalk) {
    walk.api(&[ADMINISTRATOR], |_| any_acl());
    walk.api(&[ADMINISTRATOR], |stage| CreateAclsRequest {
        acls: vec![acl(&stage.scene.bystander(), "read topic orders")],
    });
    walk.api(&[ADMINISTRATOR], |stage| {
        let user = stage.scene.bystander();
        let grant = permissions(&["read topic orders"]);
        stage.scene.admin.run("Users/AlterUser", &AlterUserRequest { grant, ..change_of(&user) });
        let filter = AclFilter { principal: Some(format!("User:{user}")), ..any_acl() };
        DeleteAclsRequest { filters: vec![filter] }
    });
}
