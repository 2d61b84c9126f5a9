//! Every request is tried as nobody, as the wrong user, and as the right one.
//!
//! A row of a table names a request and the permissions that it needs, and is tried in a stream of
//! its own. The right user holds those permissions and no others. Before that it goes without each
//! in turn, and holds instead all that comes close. No refused attempt may change anything.

mod http;
mod kafka;
mod native;

use std::collections::BTreeSet;

use bytes::Bytes;
use stamplog_proto::v1::*;

use super::grpc::Grpc;
use super::support::{Account, append, change_of, permission, user};
use crate::support::Fixture;

/// A need is a right on the cluster, or on the scene's stream or what is named here.
const TOPIC: &str = "orders";
const GROUP: &str = "billing";
const TRANSACTION: &str = "payments";

/// The stream in which the wrong user may do anything.
const ELSEWHERE: &str = "elsewhere";

type Need = (Right, Scope);

const ADMINISTRATOR: Need = (Right::Manage, Scope::Cluster);

/// A stream with one topic of one record.
struct Scene {
    admin: Grpc,
    stream: String,
    topic_id: u64,
}

impl Scene {
    fn named(&self, name: &str) -> String {
        format!("{}/{name}", self.stream)
    }

    fn topic(&self) -> String {
        self.named(TOPIC)
    }

    fn group(&self) -> String {
        self.named(GROUP)
    }

    fn delete_topic(&self) {
        let request = DeleteTopicRequest { topic: self.topic(), request_id: 0 };
        self.admin.run("Stamplog/DeleteTopic", &request);
    }

    fn seek(&self) -> SeekGroupRequest {
        let target = Some(seek_group_request::Target::Offset(1));
        SeekGroupRequest { group: self.group(), topic: self.topic(), target, ..Default::default() }
    }

    /// Makes the group, with a position and no members.
    fn store_position(&self) {
        self.admin.run("Groups/SeekGroup", &self.seek());
    }

    fn permission(&self, (right, scope): Need) -> Permission {
        let (stream, name) = match scope {
            Scope::Cluster | Scope::Unspecified => ("", ""),
            Scope::Stream => (&*self.stream, ""),
            Scope::Topic => (&*self.stream, TOPIC),
            Scope::Group => (&*self.stream, GROUP),
            Scope::Transaction => (&*self.stream, TRANSACTION),
        };
        let (right, scope) = (right.into(), scope.into());
        Permission { right, scope, stream: stream.into(), name: name.into(), prefix: false }
    }

    /// The other rights on everything, and all rights on similar names and on smaller scopes.
    fn near_misses(&self, (right, scope): Need) -> Vec<Permission> {
        let others = [Right::Describe, Right::Read, Right::Write, Right::Create];
        let others = others.into_iter().filter(|&other| other != right && right != Right::Describe);
        let mut near: Vec<_> = others.map(|it| self.permission((it, Scope::Cluster))).collect();

        let all = self.permission((Right::Manage, scope));
        let inner = [Scope::Topic, Scope::Group, Scope::Transaction];
        let name = &all.name;
        match scope {
            Scope::Cluster => near.push(self.permission((Right::Manage, Scope::Stream))),
            Scope::Stream => {
                near.push(Permission { stream: format!("{}x", self.stream), ..all });
                // Any permission inside a stream shows it.
                let inner = inner.into_iter().filter(|_| right != Right::Describe);
                near.extend(inner.map(|scope| Permission {
                    name: String::new(),
                    prefix: true,
                    ..self.permission((Right::Manage, scope))
                }));
            }
            _ => {
                near.push(Permission { name: name[..name.len() - 1].into(), ..all.clone() });
                near.push(Permission { name: format!("{name}x"), prefix: true, ..all.clone() });
                near.push(Permission { stream: format!("{}x", self.stream), ..all.clone() });
                let others = inner.into_iter().filter(|&other| other != scope);
                near.extend(others.map(|it| Permission { scope: it.into(), ..all.clone() }));
            }
        }
        near
    }

    /// All that a request could change, as an administrator sees it.
    fn state(&self) -> Vec<Result<Bytes, ErrorCode>> {
        let (admin, stream) = (&self.admin, || self.stream.clone());
        let offsets = GetOffsetsRequest { topic_id: self.topic_id, ..Default::default() };
        let group = DescribeGroupRequest { group: self.group(), kind: 0 };
        let checkpoints = ListCheckpointsRequest { group: self.group(), kind: 0 };
        let answers = [
            admin.try_call("Stamplog/DescribeStream", &DescribeStreamRequest { stream: stream() }),
            admin.try_call("Stamplog/GetOffsets", &offsets),
            admin.try_call("Groups/DescribeGroup", &group),
            admin.try_call("Groups/ListCheckpoints", &checkpoints),
            admin.try_call(
                "Transactions/ListTransactions",
                &ListTransactionsRequest { stream: stream() },
            ),
            admin.try_call("Users/DescribeUser", &DescribeUserRequest { user: stream() }),
            admin.try_call("Users/ListTokens", &ListTokensRequest { user: stream() }),
        ];
        answers.into_iter().map(|answer| answer.map_err(|error| error.code())).collect()
    }

    /// Makes a user who is named like the stream, for requests about someone else.
    fn bystander(&self) -> String {
        self.admin.add_user(user(&self.stream, &[])).name
    }
}

/// Who is calling, and what it should meet.
#[derive(Clone, Copy)]
enum Caller<'a> {
    Nobody,
    /// It lacks these needs.
    Lacking(&'a Account, &'a [Need]),
    Entitled(&'a Account),
}

struct Walk {
    cluster: Fixture,
    admin: Grpc,
    right: Account,
    wrong: Account,
    scenes: usize,
    walked: BTreeSet<String>,
    /// Gathered, so that one run shows all.
    faults: Vec<String>,
}

impl Walk {
    fn start() -> Walk {
        let (cluster, admin) = Fixture::secure(1, "--object-store objects");
        admin.add_stream(ELSEWHERE);
        let right = admin.add_user(user("right", &[]));
        let wrong = admin.add_user(user("wrong", &[&format!("manage stream {ELSEWHERE}")]));
        Walk { cluster, admin, right, wrong, scenes: 0, walked: BTreeSet::new(), faults: vec![] }
    }

    fn scene(&mut self) -> Scene {
        self.scenes += 1;
        let stream = format!("scene-{}", self.scenes);
        let topic = format!("{stream}/{TOPIC}");
        self.admin.add_stream(&stream);
        let topic_id = self.admin.add_topic(&topic);
        self.admin.run("Stamplog/Append", &append(&topic, "first"));
        Scene { admin: self.admin.clone(), stream, topic_id }
    }

    /// Gives a user these permissions and no others, and the scene's stream as its home.
    fn equip(&self, account: &Account, scene: &Scene, wanted: Vec<Permission>) {
        let held = self.admin.describe_user(&account.name).permissions;
        let change = AlterUserRequest {
            home_stream: Some(scene.stream.clone()),
            grant: wanted.iter().filter(|it| !held.contains(it)).cloned().collect(),
            revoke: held.into_iter().filter(|it| !wanted.contains(it)).collect(),
            ..change_of(&account.name)
        };
        self.admin.run("Users/AlterUser", &change);
    }

    /// `attempt` makes the request, and says what is wrong with its answer.
    fn try_all(
        &mut self,
        name: &str,
        scene: &Scene,
        needs: &[Need],
        attempt: impl Fn(&Fixture, Caller) -> Result<(), String>,
    ) {
        let mut faults = Vec::new();
        let mut judge = |who: &str, caller| {
            let fault = attempt(&self.cluster, caller).err();
            faults.extend(fault.map(|fault| format!("{name} as {who}: {fault}")));
        };
        let before = scene.state();
        judge("nobody", Caller::Nobody);
        if !needs.is_empty() {
            self.equip(&self.wrong, scene, vec![permission(&format!("manage stream {ELSEWHERE}"))]);
            judge("the wrong user", Caller::Lacking(&self.wrong, needs));
        }
        for lacking in needs.chunks(1) {
            let kept = needs.iter().filter(|&need| *need != lacking[0]);
            let mut held = scene.near_misses(lacking[0]);
            held.extend(kept.map(|&need| scene.permission(need)));
            self.equip(&self.right, scene, held);
            judge(&format!("one without {lacking:?}"), Caller::Lacking(&self.right, lacking));
        }
        let after = scene.state();

        self.equip(&self.right, scene, needs.iter().map(|&need| scene.permission(need)).collect());
        judge("the right user", Caller::Entitled(&self.right));
        if before != after {
            faults.push(format!("a refused {name} has changed {before:#?} to {after:#?}"));
        }
        self.faults.extend(faults);
        self.walked.insert(name.into());
    }

    #[track_caller]
    fn finish(self, served: BTreeSet<String>) {
        let untried: Vec<_> = served.difference(&self.walked).collect();
        assert!(untried.is_empty(), "give {untried:?} a rule in the node, and a row in this table");
        assert_eq!(self.walked, served);
        assert!(self.faults.is_empty(), "{}", self.faults.join("\n"));
    }
}
