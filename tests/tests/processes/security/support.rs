//! A cluster that demands logins, and short ways to give it users.

use std::collections::BTreeSet;
use std::fmt::Debug;

use stamplog_proto::kafka::Code;
use stamplog_proto::v1::*;
use stamplog_tests::{Kafka, Login, Mechanism, wait_for, wait_until};

use super::grpc::Grpc;
use crate::support::Fixture;

pub(super) const ADMIN_PASSWORD: &str = "first-admin-password";
pub(super) const CLUSTER_SECRET: &str = "what-only-the-nodes-know";
/// That of every other user.
pub(super) const PASSWORD: &str = "an-ordinary-password";

pub(super) const DENIED: Option<ErrorCode> = Some(ErrorCode::PermissionDenied);
pub(super) const UNKNOWN: Option<ErrorCode> = Some(ErrorCode::Unauthenticated);

/// A user and one of its tokens.
#[derive(Clone)]
pub(super) struct Account {
    pub(super) name: String,
    pub(super) token: String,
}

/// Reads `RIGHT cluster`, `RIGHT stream NAME` and `RIGHT SCOPE [STREAM/]NAME[*]`.
pub(super) fn permission(text: &str) -> Permission {
    let words: Vec<_> = text.split(' ').collect();
    let right = Right::from_str_name(&format!("RIGHT_{}", words[0].to_uppercase())).expect(text);
    let scope = Scope::from_str_name(&format!("SCOPE_{}", words[1].to_uppercase())).expect(text);
    let (stream, name) = match scope {
        Scope::Cluster => ("", ""),
        Scope::Stream => (words[2], ""),
        _ => words[2].split_once('/').unwrap_or(("default", words[2])),
    };
    Permission {
        right: right.into(),
        scope: scope.into(),
        stream: stream.into(),
        name: name.trim_end_matches('*').into(),
        prefix: name.ends_with('*'),
    }
}

pub(super) fn permissions(texts: &[&str]) -> Vec<Permission> {
    texts.iter().map(|text| permission(text)).collect()
}

/// A user without a password, which would take long to hash.
pub(super) fn user(name: &str, held: &[&str]) -> CreateUserRequest {
    CreateUserRequest { user: name.into(), permissions: permissions(held), ..Default::default() }
}

pub(super) fn user_with_password(name: &str, held: &[&str]) -> CreateUserRequest {
    CreateUserRequest { password: Some(PASSWORD.into()), ..user(name, held) }
}

pub(super) fn change_of(user: &str) -> AlterUserRequest {
    AlterUserRequest { user: user.into(), ..Default::default() }
}

pub(super) fn token_of(user: &str, name: &str) -> CreateTokenRequest {
    CreateTokenRequest { user: user.into(), name: name.into(), ..Default::default() }
}

/// Revokes the token that [`Grpc::add_user`] has made.
pub(super) fn revocation_of(user: &str) -> RevokeTokenRequest {
    RevokeTokenRequest { user: user.into(), name: "first".into(), request_id: 0 }
}

pub(super) fn append(topic: &str, value: &str) -> AppendRequest {
    let records = vec![Record { value: Some(value.to_owned().into()), ..Default::default() }];
    AppendRequest { topic: topic.into(), records, ..Default::default() }
}

/// What an administrator does.
impl Grpc {
    #[track_caller]
    pub(super) fn add_user(&self, user: CreateUserRequest) -> Account {
        self.run("Users/CreateUser", &user);
        Account { token: self.add_token(&token_of(&user.user, "first")), name: user.user }
    }

    #[track_caller]
    pub(super) fn add_token(&self, token: &CreateTokenRequest) -> String {
        self.call::<CreateTokenResponse>("Users/CreateToken", token).secret
    }

    #[track_caller]
    pub(super) fn describe_user(&self, user: &str) -> User {
        self.call("Users/DescribeUser", &DescribeUserRequest { user: user.into() })
    }

    #[track_caller]
    pub(super) fn add_stream(&self, stream: &str) {
        let request = CreateStreamRequest { stream: stream.into(), request_id: 0 };
        self.run("Stamplog/CreateStream", &request);
    }

    /// Makes a topic of one partition, waits for its primary, and gives its id.
    #[track_caller]
    pub(super) fn add_topic(&self, topic: &str) -> u64 {
        let request = CreateTopicRequest { topic: topic.into(), ..Default::default() };
        self.run("Stamplog/CreateTopic", &request);
        let request = DescribeTopicRequest { topic: topic.into() };
        wait_for("a primary", || {
            let found: DescribeTopicResponse = self.call("Stamplog/DescribeTopic", &request);
            found.partitions[0].primary.and(found.topic).map(|topic| topic.id)
        })
    }

    /// Why the node does not know who is calling, if it does not.
    #[track_caller]
    pub(super) fn login_refusal(&self) -> Option<ErrorCode> {
        self.refusal("Users/DescribeUser", &DescribeUserRequest::default())
    }
}

pub(super) fn secure_flags() -> String {
    format!("--admin-password {ADMIN_PASSWORD} --cluster-secret {CLUSTER_SECRET}")
}

impl Fixture {
    /// A healthy cluster that demands logins, and its administrator's connection to node 0.
    #[track_caller]
    pub(super) fn secure(nodes: usize, flags: &str) -> (Fixture, Grpc) {
        let mut cluster = Fixture::idle(nodes);
        cluster.log_in(&format!("admin:{ADMIN_PASSWORD}"));
        cluster.start_all(&format!("{} {flags}", secure_flags()));
        let admin = cluster.grpc(0, &format!("admin:{ADMIN_PASSWORD}"));
        let token = admin.add_token(&token_of("", "first"));
        cluster.log_in(&token);
        (cluster, admin.with(&token))
    }

    pub(super) fn grpc(&self, node: usize, login: &str) -> Grpc {
        Grpc::plain(&self.ports().client(node)).with(login)
    }

    #[track_caller]
    pub(super) fn kafka_as(&self, node: usize, account: &Account) -> Kafka {
        let mut kafka = self.kafka(node);
        Login::new(Mechanism::Plain, &account.name, &account.token).run(&mut kafka).unwrap();
        kafka
    }

    #[track_caller]
    pub(super) fn wait_for_log(&mut self, node: usize, words: &str) {
        let what = format!("node {node} to log {words:?}");
        wait_until(&what, || self.process(node).stderr().contains(words));
    }
}

/// The error codes at any depth of a Kafka answer.
pub(super) fn codes(answer: &impl Debug) -> BTreeSet<Code> {
    let text = format!("{answer:?}");
    let numbers = text.split("Code(").skip(1).map(|rest| rest.split(')').next().unwrap());
    numbers.map(|number| Code(number.parse().unwrap())).filter(|&code| code != Code::NONE).collect()
}

/// Asks again, as a client would, while a coordinator is busy or has yet to start.
#[track_caller]
pub(super) fn patiently<A: Debug>(mut ask: impl FnMut() -> A) -> A {
    let passing = BTreeSet::from([
        Code::CONCURRENT_TRANSACTIONS,
        Code::COORDINATOR_NOT_AVAILABLE,
        Code::NOT_COORDINATOR,
    ]);
    wait_for("a final answer", || Some(ask()).filter(|it| codes(it).is_disjoint(&passing)))
}
