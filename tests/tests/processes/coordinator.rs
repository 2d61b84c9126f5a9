//! The API of groups and stored positions, as a caller with nothing but generated stubs sees it.

use std::time::{Duration, Instant};

use stamplog_proto::v1::groups_client::GroupsClient;
use stamplog_proto::v1::seek_group_request::{Edge, Target};
use stamplog_proto::v1::stamplog_client::StamplogClient;
use stamplog_proto::v1::{self, AssignedPartition, Assignment, ErrorCode, Session};
use stamplog_tests::PATIENCE;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Status};

use crate::support::Fixture;

/// Sends a request to one node after another, until one gives a final answer.
macro_rules! call {
    ($nodes:expr, $method:ident, $request:expr) => {{
        let request = $request;
        $nodes
            .retry(|channel| {
                let request = request.clone();
                async move { GroupsClient::new(channel).$method(request).await }
            })
            .await
    }};
}

#[derive(Clone)]
struct Nodes(Vec<Channel>);

/// Sends heartbeats until it is dropped.
struct Member {
    session: Option<Session>,
    assignment: watch::Receiver<Result<Assignment, ErrorCode>>,
    heartbeats: JoinHandle<()>,
}

impl Nodes {
    fn of(cluster: &Fixture) -> Nodes {
        let endpoint =
            |node| Endpoint::from_shared(format!("http://{}", cluster.ports().client(node)));
        Nodes(cluster.nodes().map(|node| endpoint(node).unwrap().connect_lazy()).collect())
    }

    async fn retry<T, F>(&self, send: impl Fn(Channel) -> F) -> Result<T, ErrorCode>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (deadline, mut channels) = (Instant::now() + PATIENCE, self.0.iter().cycle());
        loop {
            let status = match send(channels.next().unwrap().clone()).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) => status,
            };
            match v1::Error::from_status(&status).map(|error| error.code()) {
                None | Some(ErrorCode::Unavailable | ErrorCode::OutcomeUnknown) => {}
                Some(code) => return Err(code),
            }
            assert!(Instant::now() < deadline, "no node answers: {status}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    async fn join(&self, member_id: u64, release_timeout_ms: u32) -> Member {
        let (group, topics) = ("app".into(), vec!["orders".into()]);
        let request =
            v1::JoinRequest { group, member_id, topics, release_timeout_ms, ..Default::default() };
        let joined = call!(self, join, request).unwrap();
        let (news, assignment) = watch::channel(Ok(joined.assignment.unwrap()));
        let (nodes, session) = (self.clone(), joined.session.clone());
        let heartbeats = tokio::spawn(async move {
            let version = || news.borrow().as_ref().ok().map(|assignment| assignment.version);
            while let Some(version) = version() {
                let request = v1::HeartbeatRequest { session: session.clone(), version };
                let answer = call!(nodes, heartbeat, request).map(|answer| answer.assignment);
                answer.transpose().map(|answer| news.send_replace(answer));
            }
        });
        Member { session: joined.session, assignment, heartbeats }
    }

    /// Gives the errors of the positions that were refused.
    async fn commit(
        &self,
        session: &Option<Session>,
        (sequence, position): (u64, u64),
        owned: &[(u64, AssignedPartition)],
    ) -> Vec<ErrorCode> {
        let commit = |&(topic_id, AssignedPartition { partition, epoch, revoked, .. })| {
            v1::PartitionCommit {
                topic_id,
                partition,
                epoch,
                position: Some(position),
                release: revoked,
            }
        };
        let partitions = owned.iter().map(commit).collect();
        let request = v1::CommitRequest { session: session.clone(), sequence, partitions };
        let refused = call!(self, commit, request).unwrap().refused;
        refused.into_iter().map(|refused| refused.error.unwrap().code()).collect()
    }

    async fn positions(&self) -> Vec<u64> {
        let request = v1::GetPositionsRequest { group: "app".into(), ..Default::default() };
        call!(self, get_positions, request).unwrap().positions.iter().map(|p| p.position).collect()
    }

    async fn describe(&self) -> Result<v1::DescribeGroupResponse, ErrorCode> {
        call!(self, describe_group, v1::DescribeGroupRequest { group: "app".into(), kind: 0 })
    }

    async fn lag(&self) -> Vec<Option<u64>> {
        self.describe().await.unwrap().partitions.iter().map(|each| each.lag).collect()
    }

    async fn seek(&self, target: Target) -> Result<Vec<u64>, ErrorCode> {
        let (group, target) = ("app".into(), Some(target));
        let answer =
            call!(self, seek_group, v1::SeekGroupRequest { group, target, ..Default::default() });
        Ok(answer?.positions.iter().map(|stored| stored.position).collect())
    }
}

/// Each partition, with its topic's id.
fn flatten(assignment: &Assignment) -> Vec<(u64, AssignedPartition)> {
    let topics = assignment.topics.iter();
    topics.flat_map(|topic| topic.partitions.iter().map(|each| (topic.topic_id, *each))).collect()
}

impl Member {
    /// Waits until it has this many partitions, and this many of them are revoked.
    async fn owning(&mut self, count: usize, revoked: usize) -> Vec<(u64, AssignedPartition)> {
        let owned = |news: &Result<Assignment, ErrorCode>| flatten(news.as_ref().unwrap());
        let awaited = self.assignment.wait_for(|news| {
            let owned = owned(news);
            (owned.len(), owned.iter().filter(|(_, each)| each.revoked).count()) == (count, revoked)
        });
        owned(&tokio::time::timeout(PATIENCE, awaited).await.expect("an assignment").unwrap())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.heartbeats.abort();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_group_outlives_its_coordinators_node_and_then_a_member() {
    // The nodes restart from snapshots of the coordinator, and catch up by them.
    let (mut cluster, flags) = (Fixture::idle(3), "--snapshot-size 100");
    cluster.start_all(flags);
    cluster.create("orders --partitions 4");
    let nodes = Nodes::of(&cluster);
    let (mut first, mut second) = (nodes.join(1, 0).await, nodes.join(2, 0).await);
    let all = first.owning(4, 2).await;
    assert_eq!(nodes.commit(&first.session, (1, 7), &all).await, []);
    let (kept, inherited) = (first.owning(2, 0).await, second.owning(2, 0).await);
    assert!(inherited.iter().all(|(_, each)| each.position == Some(7)));
    assert_eq!(nodes.commit(&first.session, (2, 8), &all).await, [ErrorCode::Fenced; 2]);

    // One of them leads the coordinator.
    for (node, sequence) in cluster.nodes().zip(3..) {
        assert_eq!(nodes.commit(&first.session, (sequence, sequence), &kept).await, []);
        cluster.kill(node);
        assert_eq!(nodes.commit(&second.session, (sequence, sequence), &inherited).await, []);
        assert_eq!(nodes.positions().await, [sequence; 4]);
        cluster.start_with(node, flags);
        cluster.wait_healthy();
    }
    assert_eq!((first.owning(2, 0).await, second.owning(2, 0).await), (kept, inherited.clone()));

    let dead = second.session.clone();
    drop(second);
    assert!(first.owning(4, 0).await.iter().all(|(_, each)| each.position == Some(5)));
    assert_eq!(nodes.commit(&dead, (9, 9), &inherited).await, [ErrorCode::Fenced; 2]);

    drop(first);
    cluster.kill_all();
    cluster.start_all("");
    assert_eq!(nodes.positions().await, [5; 4]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_live_group_follows_its_topic_and_an_empty_one_expires() {
    let mut cluster = Fixture::idle(1);
    cluster.start_all("--group-retention 1s");
    cluster.create("orders --partitions 2");
    cluster.produce("orders -p 1", "a\nb\nc\n");
    let nodes = Nodes::of(&cluster);
    assert_eq!(nodes.describe().await, Err(ErrorCode::UnknownGroup));
    let mut stubborn = nodes.join(1, 1000).await;
    assert_eq!(nodes.lag().await, [Some(0), Some(3)]);
    let old = stubborn.owning(2, 0).await;
    assert_eq!(nodes.commit(&stubborn.session, (1, 1), &old[1..]).await, []);
    assert_eq!(nodes.seek(Target::Offset(0)).await, Err(ErrorCode::GroupInUse));

    // This takes longer than an empty group is kept.
    let mut member = nodes.join(2, 0).await;
    member.owning(2, 0).await;
    let removed = stubborn.assignment.wait_for(Result::is_err).await.unwrap().clone();
    assert_eq!(removed, Err(ErrorCode::UnknownMember));
    assert_eq!(nodes.lag().await, [Some(0), Some(2)]);

    cluster.run("topic alter orders --partitions 5").succeeds();
    member.owning(5, 0).await;
    cluster.run("topic delete orders").succeeds();
    cluster.create("orders --partitions 3");
    assert!(nodes.positions().await.is_empty());
    let new = member.owning(3, 0).await;
    assert!(new.iter().all(|(topic, each)| *topic != old[0].0 && each.position.is_none()));

    call!(nodes, leave, v1::LeaveRequest { session: member.session.clone() }).unwrap();
    let deadline = Instant::now() + PATIENCE;
    while nodes.describe().await.is_ok() {
        assert!(Instant::now() < deadline, "the empty group stays");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_lone_consumer_commits_as_it_reads_until_a_seek_fences_it() {
    let cluster = Fixture::healthy(3);
    cluster.create("orders");
    let nodes = Nodes::of(&cluster);
    let mut stub = StamplogClient::new(nodes.0[cluster.primary("orders")].clone());
    let record = |time: i64| v1::Record { timestamp: Some(time * 100), ..Default::default() };
    let (topic, records) = (String::from("orders"), (0..10).map(record).collect());
    stub.append(v1::AppendRequest { topic: topic.clone(), records, ..Default::default() })
        .await
        .unwrap();

    let attach = v1::AttachRequest {
        consumer: "app".into(),
        member_id: 1,
        topic: topic.clone(),
        ..Default::default()
    };
    let attached = call!(nodes, attach, attach).unwrap();
    let (topic_id, owned) = flatten(&attached.assignment.unwrap())[0];
    let auto = |sequence| {
        let (session, epochs) = (attached.session.clone(), vec![owned.epoch]);
        Some(v1::AutoCommit { session, sequence, epochs, max_records: 3 })
    };
    let fetch = async |offset, sequence| {
        let positions = vec![v1::FetchPosition { partition: 0, offset }];
        let request = v1::FetchRequest {
            topic_id,
            positions,
            auto_commit: auto(sequence),
            ..Default::default()
        };
        let fetched = stub.clone().fetch(request).await.unwrap().into_inner().partitions.remove(0);
        assert_eq!(fetched.chunks.is_empty(), fetched.error.is_some());
        fetched.committed.ok_or_else(|| fetched.error.unwrap().code())
    };
    assert_eq!(fetch(0, 1).await, Ok(3));
    let read = v1::ReadRequest { topic, offset: 3, auto_commit: auto(2), ..Default::default() };
    let read = stub.clone().read(read).await.unwrap().into_inner();
    assert_eq!((read.records.len(), read.next_offset), (3, 6));
    assert_eq!(fetch(0, 1).await, Err(ErrorCode::StaleSequence));
    assert_eq!((nodes.positions().await, nodes.lag().await), (vec![6], vec![Some(4)]));

    for (target, position) in [
        (Target::Edge(Edge::End.into()), 10),
        (Target::Edge(Edge::Start.into()), 0),
        (Target::Offset(99), 10),
        (Target::Last(2), 8),
        (Target::TimeMs(901), 10),
    ] {
        assert_eq!(nodes.seek(target).await, Ok(vec![position]));
    }
    for channel in &nodes.0 {
        assert_eq!(Nodes(vec![channel.clone()]).seek(Target::TimeMs(350)).await, Ok(vec![4]));
    }
    assert_eq!(fetch(6, 3).await, Err(ErrorCode::Fenced));

    let listed = call!(nodes, list_groups, v1::ListGroupsRequest::default()).unwrap().groups;
    assert_eq!(
        listed.iter().map(|g| (&*g.name, g.kind())).collect::<Vec<_>>(),
        [("app", v1::GroupKind::LoneConsumer)]
    );
    let delete = v1::DeleteGroupRequest { group: "app".into(), ..Default::default() };
    call!(nodes, delete_group, delete.clone()).unwrap();
    assert_eq!(call!(nodes, delete_group, delete), Err(ErrorCode::UnknownGroup));
    assert!(nodes.positions().await.is_empty());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_bad_request_is_refused_by_its_cause() {
    let cluster = Fixture::healthy(1);
    cluster.create("orders");
    let nodes = Nodes::of(&cluster);
    let (group, topics) = ("app".into(), vec!["orders".into()]);
    let good = v1::JoinRequest { group, topics, member_id: 1, ..Default::default() };
    let invalid = ErrorCode::InvalidArgument;
    for (request, code) in [
        (v1::JoinRequest { group: "a\nb".into(), ..good.clone() }, invalid),
        (v1::JoinRequest { group: "none/app".into(), ..good.clone() }, ErrorCode::UnknownStream),
        (v1::JoinRequest { topics: vec!["none".into()], ..good.clone() }, ErrorCode::UnknownTopic),
        (v1::JoinRequest { topics: vec!["other/orders".into()], ..good.clone() }, invalid),
        (v1::JoinRequest { topics: vec![], ..good.clone() }, invalid),
        (v1::JoinRequest { member_id: 0, ..good.clone() }, invalid),
        (v1::JoinRequest { session_timeout_ms: 999, ..good.clone() }, invalid),
        (v1::JoinRequest { client_name: "\x1b[2J".into(), ..good.clone() }, invalid),
    ] {
        assert_eq!(call!(nodes, join, request.clone()), Err(code), "{request:?}");
    }
    let session = Some(Session { name: "app".into(), member_id: 1, ..Default::default() });
    let heartbeat = v1::HeartbeatRequest { session, version: 0 };
    assert_eq!(call!(nodes, heartbeat, heartbeat), Err(ErrorCode::UnknownMember));
    assert_eq!(call!(nodes, commit, v1::CommitRequest::default()), Err(invalid));
    assert_eq!(nodes.seek(Target::Edge(7)).await, Err(invalid));
    assert_eq!(nodes.seek(Target::Last(1)).await, Err(ErrorCode::UnknownGroup));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_operator_recovers_the_coordinators_and_readers_start_again() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("orders");
    let nodes = Nodes::of(&cluster);
    let (consumer, topic) = ("app".into(), "orders".into());
    let attach = v1::AttachRequest { consumer, member_id: 1, topic, ..Default::default() };
    let attached = call!(nodes, attach, attach).unwrap();
    let owned = flatten(&attached.assignment.unwrap());
    assert_eq!(nodes.commit(&attached.session, (1, 7), &owned).await, []);
    cluster.wait_healthy();
    cluster.kill(1);
    cluster.kill(2);

    let status = cluster.run("cluster status").exits(1, &[]);
    assert!(status.text().contains("group coordinator 4: "), "{}", status.text());
    cluster.run("cluster recover --yes --uncommitted keep").succeeds();
    assert_eq!(nodes.positions().await, [7]);
    assert_eq!(nodes.commit(&attached.session, (2, 8), &owned).await, [ErrorCode::Fenced]);

    cluster.terminate(0);
    let entries = cluster.run("inspect node-0 --entries").succeeds();
    assert!(
        entries.text().contains("reader 0000000000000001 attaches to app"),
        "{}",
        entries.text()
    );
}
