//! The walk over gRPC's methods.

use std::collections::BTreeSet;

use bytes::Bytes;
use prost::Message;
use prost_types::FileDescriptorSet;
use stamplog_proto::CLIENT_DESCRIPTOR;
use stamplog_proto::v1::Right::{Create, Describe, Manage, Read, Write};
use stamplog_proto::v1::*;
use stamplog_tests::wait_until;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;
use tonic_reflection::pb::v1::{ServerReflectionRequest, ServerReflectionResponse};

use super::{ADMINISTRATOR, Caller, GROUP, Need, Scene, TOPIC, TRANSACTION, Walk};
use crate::kafka_support::{batch_of, record};
use crate::security::grpc::{Grpc, block_on};
use crate::security::support::{append, change_of, permissions, revocation_of, token_of, user};
use crate::support::position;

const READ_GROUP: Need = (Read, Scope::Group);
const READ_TOPIC: Need = (Read, Scope::Topic);
const WRITE_TRANSACTION: Need = (Write, Scope::Transaction);

#[test]
fn every_grpc_method_has_its_rule() {
    let mut walk = Walk::start();
    streams_and_topics(&mut walk);
    records(&mut walk);
    cluster(&mut walk);
    members(&mut walk);
    groups(&mut walk);
    transactions(&mut walk);
    users(&mut walk);
    let methods = described_methods();
    check_that_nothing_else_is_served(&walk.admin.with(""), &methods);
    walk.finish(methods);
}

/// Each as `SERVICE/METHOD`.
fn described_methods() -> BTreeSet<String> {
    let files = FileDescriptorSet::decode(CLIENT_DESCRIPTOR).unwrap().file;
    let services = files.iter().flat_map(|file| &file.service);
    services
        .flat_map(|it| it.method.iter().map(|method| format!("{}/{}", it.name(), method.name())))
        .collect()
}

/// Beside those methods there are health and reflection, which need no login.
fn check_that_nothing_else_is_served(nobody: &Grpc, methods: &BTreeSet<String>) {
    let ask = |path, request: Vec<u8>| block_on(nobody.exchange(path, request.into()));
    let health = ask("/grpc.health.v1.Health/Check", HealthCheckRequest::default().encode_to_vec());
    assert_eq!(HealthCheckResponse::decode(health.unwrap()).unwrap().status, 1);

    let list = Some(MessageRequest::ListServices(String::new()));
    let request = ServerReflectionRequest { host: String::new(), message_request: list };
    let path = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
    let answer = ServerReflectionResponse::decode(ask(path, request.encode_to_vec()).unwrap());
    let Some(MessageResponse::ListServicesResponse(list)) = answer.unwrap().message_response else {
        panic!("no list of services");
    };
    let is_open = |name: &str| name.starts_with("grpc.health.") || name.starts_with("grpc.refl");
    let listed = list.service.into_iter().map(|it| it.name).filter(|name| !is_open(name));
    let described =
        methods.iter().map(|it| format!("stamplog.v1.{}", it.split('/').next().unwrap()));
    assert_eq!(listed.collect::<BTreeSet<_>>(), described.collect());
    assert!(ask("/stamplog.peer.v1.Peer/Report", vec![]).is_err());
}

impl Walk {
    /// `prepare` sets the scene as an administrator, and gives the request.
    fn method<Q: Message>(&mut self, name: &str, needs: &[Need], prepare: impl Fn(&Scene) -> Q) {
        let scene = self.scene();
        let request = prepare(&scene);
        self.try_all(name, &scene, needs, |_, caller| {
            let (login, expected) = match caller {
                Caller::Nobody => ("", Some(ErrorCode::Unauthenticated)),
                Caller::Lacking(user, _) => (&*user.token, Some(ErrorCode::PermissionDenied)),
                Caller::Entitled(user) => (&*user.token, None),
            };
            let error = match scene.admin.with(login).try_call(name, &request) {
                Ok(answer) => error_inside(name, answer),
                Err(error) => Some(error),
            };
            // A request that gives a topic by its id must not learn the name from the refusal.
            let is_secret = position(&request.encode_to_vec(), TOPIC).is_none()
                && matches!(caller, Caller::Lacking(user, _) if user.name == "wrong");
            match error {
                Some(error) if is_secret && error.message.contains(TOPIC) => {
                    Err(format!("the refusal names the topic: {}", error.message))
                }
                _ if error.as_ref().map(Error::code) == expected => Ok(()),
                _ => Err(format!("{error:?} instead of {expected:?}")),
            }
        });
    }
}

/// Some calls succeed as a whole, and fail for a partition.
fn error_inside(method: &str, answer: Bytes) -> Option<Error> {
    match method {
        "Stamplog/Produce" => match ProduceResponse::decode(answer).unwrap().acks.remove(0).result?
        {
            produce_ack::Result::Error(error) => Some(error),
            produce_ack::Result::BaseOffset(_) => None,
        },
        "Stamplog/Fetch" => {
            let partition = FetchResponse::decode(answer).unwrap().partitions.remove(0);
            assert_eq!(partition.error.is_some(), partition.chunks.is_empty());
            partition.error
        }
        "Groups/Commit" => CommitResponse::decode(answer).unwrap().refused.pop()?.error,
        _ => None,
    }
}

fn streams_and_topics(walk: &mut Walk) {
    let deletion = |scene: &Scene| DeleteStreamRequest {
        stream: scene.stream.clone(),
        force: true,
        request_id: 0,
    };
    walk.method("Stamplog/CreateStream", &[(Create, Scope::Stream)], |scene| {
        scene.admin.run("Stamplog/DeleteStream", &deletion(scene));
        CreateStreamRequest { stream: scene.stream.clone(), request_id: 0 }
    });
    walk.method("Stamplog/DeleteStream", &[(Manage, Scope::Stream)], deletion);
    walk.method("Stamplog/ListStreams", &[], |_| ListStreamsRequest {});
    walk.method("Stamplog/DescribeStream", &[(Describe, Scope::Stream)], |scene| {
        DescribeStreamRequest { stream: scene.stream.clone() }
    });

    walk.method("Stamplog/CreateTopic", &[(Create, Scope::Topic)], |scene| {
        scene.delete_topic();
        CreateTopicRequest { topic: scene.topic(), ..Default::default() }
    });
    walk.method("Stamplog/AlterTopic", &[(Manage, Scope::Topic)], |scene| AlterTopicRequest {
        topic: scene.topic(),
        partitions: Some(2),
        ..Default::default()
    });
    let recreate = |scene: &Scene, settings| {
        scene.delete_topic();
        let request = CreateTopicRequest {
            topic: scene.topic(),
            settings: Some(settings),
            ..Default::default()
        };
        scene.admin.call::<CreateTopicResponse>("Stamplog/CreateTopic", &request).topic.unwrap().id
    };
    walk.method("Stamplog/ScaleTopic", &[(Manage, Scope::Topic)], |scene| {
        recreate(
            scene,
            TopicSettings { scale_by: Some(ScaleBy::Manual.into()), ..Default::default() },
        );
        ScaleTopicRequest { topic: scene.topic(), partitions: vec![0], request_id: 0 }
    });
    walk.method("Stamplog/RestoreTopic", &[(Manage, Scope::Cluster)], |scene| {
        recreate(scene, TopicSettings { tiered: Some(true), ..Default::default() });
        let restore = |name| RestoreTopicRequest {
            topic: scene.named(name),
            from: scene.topic(),
            ..Default::default()
        };
        wait_until("the manifest", || {
            scene.admin.try_call("Stamplog/RestoreTopic", &restore("trial")).is_ok()
        });
        restore("copy")
    });
    walk.method("Stamplog/DeleteTopic", &[(Manage, Scope::Topic)], |scene| DeleteTopicRequest {
        topic: scene.topic(),
        request_id: 0,
    });
    walk.method("Stamplog/ListTopics", &[(Describe, Scope::Stream)], |scene| ListTopicsRequest {
        stream: scene.stream.clone(),
        all_streams: false,
    });
    walk.method("Stamplog/ListTopics", &[], |_| ListTopicsRequest {
        stream: String::new(),
        all_streams: true,
    });
    walk.method("Stamplog/DescribeTopic", &[(Describe, Scope::Topic)], |scene| {
        DescribeTopicRequest { topic: scene.topic() }
    });
    let locate = |topic| LocateRequest { topic: Some(topic), ..LocateRequest::default() };
    walk.method("Stamplog/Locate", &[(Describe, Scope::Topic)], |scene| {
        locate(locate_request::Topic::Name(scene.topic()))
    });
    walk.method("Stamplog/Locate", &[(Describe, Scope::Topic)], |scene| {
        locate(locate_request::Topic::Id(scene.topic_id))
    });
}

fn records(walk: &mut Walk) {
    walk.method("Stamplog/Produce", &[(Write, Scope::Topic)], |scene| {
        let batch = batch_of(&[record("second", 1)], None);
        let batch = ProduceBatch { topic_id: scene.topic_id, batch, ..Default::default() };
        ProduceRequest { batches: vec![batch] }
    });
    walk.method("Stamplog/Append", &[(Write, Scope::Topic)], |it| append(&it.topic(), "second"));

    let fetch = |scene: &Scene| FetchRequest {
        topic_id: scene.topic_id,
        positions: vec![FetchPosition::default()],
        ..Default::default()
    };
    let read = |scene: &Scene| ReadRequest { topic: scene.topic(), ..Default::default() };
    let auto_commit = |scene: &Scene| {
        let (session, epoch) = scene.member();
        Some(AutoCommit { session, sequence: 1, epochs: vec![epoch], max_records: 0 })
    };
    walk.method("Stamplog/Fetch", &[READ_TOPIC], fetch);
    walk.method("Stamplog/Fetch", &[READ_TOPIC, READ_GROUP], |scene| FetchRequest {
        auto_commit: auto_commit(scene),
        ..fetch(scene)
    });
    walk.method("Stamplog/Read", &[READ_TOPIC], read);
    walk.method("Stamplog/Read", &[READ_TOPIC, READ_GROUP], |scene| ReadRequest {
        auto_commit: auto_commit(scene),
        ..read(scene)
    });

    walk.method("Stamplog/GetOffsets", &[(Describe, Scope::Topic)], |scene| GetOffsetsRequest {
        topic_id: scene.topic_id,
        ..Default::default()
    });
    walk.method("Stamplog/Truncate", &[(Manage, Scope::Topic)], |scene| TruncateRequest {
        topic_id: scene.topic_id,
        partition: 0,
        offset: 1,
    });
}

fn cluster(walk: &mut Walk) {
    let describe = (Describe, Scope::Cluster);
    walk.method("Stamplog/ClusterStatus", &[describe], |_| ClusterStatusRequest {});
    walk.method("Stamplog/ListMoves", &[describe], |_| ListMovesRequest {});
    walk.method("Stamplog/Rebalance", &[ADMINISTRATOR], |_| RebalanceRequest::default());
    walk.method("Stamplog/Decommission", &[ADMINISTRATOR], |_| DecommissionRequest {
        cancel: true,
        ..Default::default()
    });
    walk.method("Stamplog/PlanRecovery", &[ADMINISTRATOR], |_| PlanRecoveryRequest {});
    walk.method("Stamplog/Recover", &[ADMINISTRATOR], |scene| {
        let plan: RecoveryPlan = scene.admin.call("Stamplog/PlanRecovery", &PlanRecoveryRequest {});
        RecoverRequest { fingerprint: plan.fingerprint, uncommitted: 0 }
    });
}

impl Scene {
    fn join(&self) -> JoinRequest {
        JoinRequest {
            group: self.group(),
            member_id: 1,
            topics: vec![TOPIC.into()],
            session_timeout_ms: 600_000,
            ..Default::default()
        }
    }

    /// Adds a member, and gives its session and the epoch in which it owns the partition.
    fn member(&self) -> (Option<Session>, u64) {
        let joined: JoinResponse = self.admin.call("Groups/Join", &self.join());
        (joined.session, joined.assignment.unwrap().topics[0].partitions[0].epoch)
    }

    fn commit(&self) -> CommitRequest {
        let (session, epoch) = self.member();
        let (topic_id, position) = (self.topic_id, Some(1));
        let partition = PartitionCommit { topic_id, epoch, position, ..Default::default() };
        CommitRequest { session, sequence: 1, partitions: vec![partition] }
    }

    fn checkpoint(&self, request_id: u64) -> NamedCheckpoint {
        NamedCheckpoint { group: self.group(), kind: 0, name: "nightly".into(), request_id }
    }

    fn checkpointing(&self) -> CheckpointGroupRequest {
        self.store_position();
        CheckpointGroupRequest { checkpoint: Some(self.checkpoint(1)), timeout_ms: 0 }
    }

    fn taken_checkpoint(&self) -> NamedCheckpoint {
        self.admin.run("Groups/CheckpointGroup", &self.checkpointing());
        self.checkpoint(0)
    }

    fn opening(&self) -> OpenProducerRequest {
        let transactional_id = self.named(TRANSACTION);
        OpenProducerRequest { transactional_id, session_id: 1, timeout_ms: 0 }
    }

    fn transaction(&self) -> Option<Transaction> {
        let method = "Transactions/OpenProducer";
        self.admin.call::<OpenProducerResponse>(method, &self.opening()).transaction
    }
}

fn members(walk: &mut Walk) {
    walk.method("Groups/Join", &[READ_GROUP, READ_TOPIC], Scene::join);
    walk.method("Groups/Attach", &[READ_GROUP, READ_TOPIC], |scene| AttachRequest {
        consumer: scene.named(GROUP),
        member_id: 1,
        topic: TOPIC.into(),
        ..Default::default()
    });
    walk.method("Groups/Heartbeat", &[READ_GROUP], |scene| HeartbeatRequest {
        session: scene.member().0,
        version: 0,
    });
    walk.method("Groups/Leave", &[READ_GROUP], |scene| LeaveRequest { session: scene.member().0 });
    walk.method("Groups/Commit", &[READ_GROUP, READ_TOPIC], Scene::commit);
    walk.method("Groups/ConfirmCheckpoint", &[READ_GROUP], |scene| ConfirmCheckpointRequest {
        session: scene.member().0,
        checkpoint_id: 1,
        positions: vec![],
    });
}

fn groups(walk: &mut Walk) {
    let (describe, manage) = ((Describe, Scope::Group), (Manage, Scope::Group));
    walk.method("Groups/ListGroups", &[(Describe, Scope::Stream)], |scene| ListGroupsRequest {
        stream: scene.stream.clone(),
    });
    walk.method("Groups/GetPositions", &[describe], |scene| {
        scene.store_position();
        GetPositionsRequest { group: scene.group(), ..Default::default() }
    });
    walk.method("Groups/DescribeGroup", &[describe], |scene| {
        scene.store_position();
        DescribeGroupRequest { group: scene.group(), kind: 0 }
    });
    walk.method("Groups/SeekGroup", &[READ_GROUP, READ_TOPIC], Scene::seek);
    walk.method("Groups/SeekGroup", &[manage], |scene| {
        scene.store_position();
        let target = Some(seek_group_request::Target::Offset(0));
        SeekGroupRequest { group: scene.group(), target, ..Default::default() }
    });
    walk.method("Groups/DeleteGroup", &[manage], |scene| {
        scene.store_position();
        DeleteGroupRequest { group: scene.group(), ..Default::default() }
    });

    walk.method("Groups/CheckpointGroup", &[manage], Scene::checkpointing);
    walk.method("Groups/ListCheckpoints", &[describe], |scene| ListCheckpointsRequest {
        group: scene.taken_checkpoint().group,
        kind: 0,
    });
    walk.method("Groups/RestoreGroup", &[manage], Scene::taken_checkpoint);
    walk.method("Groups/DeleteCheckpoint", &[manage], Scene::taken_checkpoint);
}

fn transactions(walk: &mut Walk) {
    let end = |scene: &Scene, positions| EndTransactionRequest {
        transaction: scene.transaction(),
        commit: true,
        positions,
    };
    walk.method("Transactions/OpenProducer", &[WRITE_TRANSACTION], Scene::opening);
    walk.method("Transactions/EndTransaction", &[WRITE_TRANSACTION], |scene| end(scene, vec![]));
    let needs = [WRITE_TRANSACTION, READ_GROUP, READ_TOPIC];
    walk.method("Transactions/EndTransaction", &needs, |scene| end(scene, vec![scene.commit()]));
    walk.method("Transactions/CloseProducer", &[WRITE_TRANSACTION], |scene| CloseProducerRequest {
        transaction: scene.transaction(),
    });
    walk.method("Transactions/ListTransactions", &[(Describe, Scope::Stream)], |scene| {
        ListTransactionsRequest { stream: scene.stream.clone() }
    });
}

fn users(walk: &mut Walk) {
    let admin = &[ADMINISTRATOR];
    walk.method("Users/CreateUser", admin, |scene| user(&scene.stream, &[]));
    walk.method("Users/AlterUser", admin, |scene| AlterUserRequest {
        password: Some("taken-over-by-another".into()),
        ..change_of(&scene.bystander())
    });
    walk.method("Users/DeleteUser", admin, |scene| DeleteUserRequest {
        user: scene.bystander(),
        request_id: 0,
    });
    walk.method("Users/DescribeUser", admin, |it| DescribeUserRequest { user: it.bystander() });
    walk.method("Users/CreateToken", admin, |scene| token_of(&scene.bystander(), "second"));
    walk.method("Users/ListTokens", admin, |scene| ListTokensRequest { user: scene.bystander() });
    walk.method("Users/RevokeToken", admin, |scene| revocation_of(&scene.bystander()));

    // About the caller itself, who has logged in with a token.
    for change in [
        AlterUserRequest { password: Some("outlasts-the-token".into()), ..change_of("") },
        AlterUserRequest { grant: permissions(&["read topic more"]), ..change_of("") },
        AlterUserRequest { home_stream: Some("default".into()), ..change_of("") },
        AlterUserRequest { write_rate: Some(0), ..change_of("") },
        AlterUserRequest { read_rate: Some(0), ..change_of("") },
    ] {
        walk.method("Users/AlterUser", admin, |_| change.clone());
    }
    walk.method("Users/ListUsers", &[], |_| ListUsersRequest {});
    walk.method("Users/DescribeUser", &[], |_| DescribeUserRequest::default());
    walk.method("Users/CreateToken", &[], |_| token_of("", "second"));
    walk.method("Users/ListTokens", &[], |_| ListTokensRequest::default());
    walk.method("Users/RevokeToken", &[], |_| RevokeTokenRequest {
        name: "second".into(),
        ..Default::default()
    });
}
