//! Kafka's group protocol, request by request.
//!
//! A story whose every answer is fixed has one node, where no election can come between.

pub(crate) mod member;

use std::thread;

use serde_json::json;
use stamplog_proto::kafka::*;
use stamplog_tests::{Process, Signal, wait_for, wait_until};

use crate::support::{Fixture, text};
use member::{Member, assigning, commit_code, coordinator, is_elsewhere, subscription};

fn one_node() -> Fixture {
    let cluster = Fixture::healthy(1);
    cluster.create_led("t --partitions 2");
    cluster
}

/// Two members in generation 2, with one partition each. The first leads.
fn pair<'a>(mut a: Member<'a>, mut b: Member<'a>) -> (Member<'a>, Member<'a>) {
    a.join();
    let waiting = b.begin_join();
    a.await_rebalance();
    assert_eq!(a.join().members.len(), 2);
    b.end_join(waiting);
    assert_eq!(a.sync(&[(&a.id.clone(), &[0]), (&b.id, &[1])]), Ok(assigning(&[0])));
    assert_eq!(b.sync(&[]), Ok(assigning(&[1])));
    (a, b)
}

fn listed(cluster: &Fixture, node: usize, states: &[&str]) -> Option<Vec<ListedGroup>> {
    let states = states.iter().map(|&state| state.into()).collect();
    let request = ListGroupsRequest { states, types: vec![] };
    let response = cluster.kafka(node).call(&request);
    (response.error_code == Code::NONE).then_some(response.groups)
}

#[test]
fn a_rebalance_fences_commits_by_generation() {
    let cluster = one_node();
    let (mut a, mut b) = (Member::new(&cluster, "g"), Member::new(&cluster, "g"));
    assert_eq!(a.describe().state, "Dead");
    let first = a.join();
    assert_eq!((first.generation, &first.leader, first.members.len()), (1, &a.id, 1));
    assert_eq!(a.commit(0, 1), Code::REBALANCE_IN_PROGRESS);
    assert_eq!(a.sync(&[(&a.id.clone(), &[0, 1])]), Ok(assigning(&[0, 1])));
    assert_eq!(a.heartbeat(), Code::NONE);

    let waiting = b.begin_join();
    a.await_rebalance();
    assert_eq!((a.describe().state, a.commit(1, 7)), ("PreparingRebalance".into(), Code::NONE));
    assert_eq!(a.sync(&[]), Err(Code::REBALANCE_IN_PROGRESS));
    let (led, followed) = (a.join(), b.end_join(waiting));
    assert!(led.members.iter().all(|member| member.metadata == subscription()));
    assert_eq!((led.members.len(), followed.members.len(), &followed.leader), (2, 0, &a.id));

    let waiting = b.kafka.send(5, &b.sync_request(&[]));
    assert_eq!(a.describe().state, "CompletingRebalance");
    assert_eq!(a.sync(&[(&b.id, &[1])]), Ok(Default::default()));
    assert_eq!(b.kafka.receive(waiting).assignment, assigning(&[1]));
    a.generation = 1;
    assert_eq!([a.commit(1, 8), a.heartbeat()], [Code::ILLEGAL_GENERATION; 2]);
    assert_eq!(b.positions(), [(1, 7)]);

    assert_eq!([a.leave(), a.leave()], [Code::NONE, Code::UNKNOWN_MEMBER_ID]);
    assert_eq!(
        [a.heartbeat(), b.heartbeat()],
        [Code::UNKNOWN_MEMBER_ID, Code::REBALANCE_IN_PROGRESS]
    );
    assert_eq!(b.join().leader, b.id);
}

#[test]
fn the_oldest_versions_work_and_bad_joins_are_refused() {
    let cluster = one_node();
    let mut a = Member::new(&cluster, "g");
    let request = a.join_request();
    for (expected, bad) in [
        (Code::INVALID_GROUP_ID, JoinGroupRequest { group_id: "".into(), ..request.clone() }),
        (Code::INVALID_GROUP_ID, JoinGroupRequest { group_id: "a\nb".into(), ..request.clone() }),
        (
            Code::INVALID_SESSION_TIMEOUT,
            JoinGroupRequest { session_timeout_ms: -1, ..request.clone() },
        ),
        (
            Code::UNKNOWN_MEMBER_ID,
            JoinGroupRequest { member_id: "made up".into(), ..request.clone() },
        ),
        (
            Code::INCONSISTENT_GROUP_PROTOCOL,
            JoinGroupRequest { protocols: vec![], ..request.clone() },
        ),
        (
            Code::GROUP_MAX_SIZE_REACHED,
            JoinGroupRequest { protocols: vec![Default::default(); 33], ..request.clone() },
        ),
    ] {
        for version in [0, 5, 9] {
            assert_eq!(a.kafka.call_as(version, &bad).error_code, expected, "{bad:?}");
        }
    }

    let joined = a.kafka.call_as(0, &request);
    assert_eq!((joined.error_code, joined.protocol), (Code::NONE, Some("range".into())));
    (a.id, a.generation) = (joined.member_id, joined.generation);
    let sync = a.sync_request(&[(&a.id, &[0])]);
    assert_eq!(a.kafka.call_as(0, &sync).assignment, assigning(&[0]));
    let other = JoinGroupRequest { protocol_type: "connect".into(), ..request };
    assert_eq!(a.kafka.call(&other).error_code, Code::INCONSISTENT_GROUP_PROTOCOL);
    let leave =
        LeaveGroupRequest { group_id: "g".into(), member_id: a.id.clone(), members: vec![] };
    let codes = [0, 0].map(|version| a.kafka.call_as(version, &leave).error_code);
    assert_eq!(codes, [Code::NONE, Code::UNKNOWN_MEMBER_ID]);

    let find = FindCoordinatorRequest { key: "x".into(), key_type: 2, keys: vec![] };
    let refused = a.kafka.call_as(3, &find);
    assert_eq!(refused.error_code, Code::INVALID_REQUEST);
    assert!(refused.error_message.unwrap().contains("no key type 2"));
}

#[test]
fn what_a_request_repeats_is_answered_once() {
    let cluster = one_node();
    let mut a = Member::new(&cluster, "g");
    assert_eq!(a.commit(0, 1), Code::NONE);
    let groups: Vec<_> = ["g", "h", "g", "g"].map(String::from).into();
    let find = FindCoordinatorRequest { keys: groups.clone(), ..Default::default() };
    assert!(a.kafka.call(&find).coordinators.iter().map(|it| &it.key).eq(["g", "h"]));
    let describe = DescribeGroupsRequest { groups: groups.clone(), ..Default::default() };
    assert!(a.kafka.call(&describe).groups.iter().map(|it| &it.state).eq(["Empty", "Dead"]));
    let deleted = a.kafka.call(&DeleteGroupsRequest { groups }).results;
    assert!(deleted.iter().map(|it| it.error_code).eq([Code::NONE, Code::GROUP_ID_NOT_FOUND]));
}

#[test]
fn a_restarted_static_member_gets_its_assignment_back_without_a_rebalance() {
    let cluster = one_node();
    let instance = |name| Member::of_instance(&cluster, "g", name);
    let (mut old, mut b) = pair(instance("a"), instance("b"));
    for version in [9, 5] {
        let mut new = instance("a");
        let joined = new.kafka.call_as(version, &new.join_request());
        assert_eq!((joined.generation, joined.skip_assignment), (2, version == 9));
        // A client that cannot skip the assignment must not take itself for the leader.
        let (leader, members) = if version == 9 { (&joined.member_id, 2) } else { (&old.id, 0) };
        assert_eq!((&joined.leader, joined.members.len()), (leader, members));
        (new.id, new.generation) = (joined.member_id, 2);
        assert_eq!(new.sync(&[]), Ok(assigning(&[0])));
        assert_eq!([new.heartbeat(), b.heartbeat(), new.commit(0, 1)], [Code::NONE; 3]);
        assert_eq!([old.heartbeat(), old.commit(0, 2), old.leave()], [Code::FENCED_INSTANCE_ID; 3]);
        old = new;
    }

    // One that is replaced while it waits for a generation hears of it at once.
    let waiting = old.begin_join();
    b.await_rebalance();
    let mut successor = instance("a");
    let _waiting = successor.begin_join();
    assert_eq!(old.kafka.receive(waiting).error_code, Code::FENCED_INSTANCE_ID);
    assert_eq!(instance("b").leave(), Code::NONE, "an administrator knows only the instance");
    assert_eq!(b.heartbeat(), Code::UNKNOWN_MEMBER_ID);
}

#[test]
fn a_silent_member_is_removed_and_one_that_waits_is_not() {
    let cluster = one_node();
    let (mut a, mut b) = (Member::new(&cluster, "g"), Member::new(&cluster, "g"));
    a.session_timeout_ms = 3000;
    a.join();
    b.session_timeout_ms = 1000;
    let joined = b.join();
    assert_eq!((&joined.leader, joined.members.len()), (&b.id, 1));
    assert_eq!(a.heartbeat(), Code::UNKNOWN_MEMBER_ID);
    wait_until("the group to be empty", || b.describe().state == "Empty");
}

#[test]
fn a_failover_causes_no_rebalance_and_each_group_is_listed_once() {
    let mut cluster = Fixture::healthy(3);
    cluster.create_led("t --partitions 2");
    let mut names: Vec<_> = (0..12).map(|n| format!("group {n:02}")).collect();
    for name in &names {
        assert_eq!(Member::new(&cluster, name).commit(0, 1), Code::NONE);
    }
    names.push("pair".into());
    let states = thread::scope(|scope| {
        let run = || {
            let mut member = Member::new(&cluster, "pair");
            member.settle_among(2);
            (member.id, member.generation)
        };
        [scope.spawn(run), scope.spawn(run)].map(|thread| thread.join().unwrap())
    });
    let mut first = Member::resume(&cluster, "pair", states[0].clone());
    assert_eq!(first.commit(0, 5), Code::NONE);
    let before = first.describe();

    let primary = coordinator(&cluster, "pair");
    wait_until("another node to refuse", || {
        let request = HeartbeatRequest { group_id: "pair".into(), ..Default::default() };
        let other = (coordinator(&cluster, "pair") + 1) % 3;
        cluster.kafka(other).call(&request).error_code == Code::NOT_COORDINATOR
    });
    cluster.kill(primary);
    for (n, state) in states.into_iter().enumerate() {
        let mut member = Member::resume(&cluster, "pair", state);
        assert_eq!((member.heartbeat(), member.positions()), (Code::NONE, vec![(0, 5 + n as i64)]));
        assert_eq!((member.commit(0, 6), &member.describe()), (Code::NONE, &before));
    }
    wait_until("the nodes' lists to add up", || {
        let lists =
            cluster.nodes().filter(|&node| node != primary).map(|n| listed(&cluster, n, &[]));
        let groups = lists.collect::<Option<Vec<_>>>().into_iter().flatten().flatten();
        let mut found: Vec<_> = groups.map(|group| group.group_id).collect();
        found.sort();
        found == names
    });
}

#[test]
fn a_coordinator_that_wakes_deposed_sends_its_clients_on_and_stores_nothing() {
    let mut cluster = Fixture::healthy(3);
    cluster.create_led("t");
    let mut names = (0..).map(|n| format!("g{n}"));
    // Node 0 stays awake, to be asked.
    let (name, old) = wait_for("a group of another node", || {
        let name = names.next()?;
        Some((name.clone(), coordinator(&cluster, &name))).filter(|&(_, node)| node != 0)
    });
    let mut a = Member::new(&cluster, &name);
    a.settle_among(1);
    let (commit, state) = (a.commit_request(0, 1), (a.id.clone(), a.generation));
    let join = JoinGroupRequest { member_id: String::new(), ..a.join_request() };
    let (mut joiner, mut committer) = (cluster.kafka(old), cluster.kafka(old));
    let waiting = joiner.send(3, &join);

    cluster.pause(old);
    wait_until("a successor", || coordinator(&cluster, &name) != old);
    let late = committer.send(8, &commit);
    assert_eq!(Member::resume(&cluster, &name, state).commit(0, 9), Code::NONE);
    cluster.resume(old);
    assert!(is_elsewhere(commit_code(&committer.receive(late))));
    assert!(is_elsewhere(joiner.receive(waiting).error_code));
    assert_eq!(Member::new(&cluster, &name).positions(), [(0, 9)]);
}

#[test]
fn positions_keep_their_epoch_and_metadata_and_go_with_their_topic() {
    let cluster = one_node();
    cluster.create_led("u");
    let mut admin = Member::new(&cluster, "g");
    let topic = |name: &str, each: &[(i32, usize)]| {
        let partition = |&(index, bytes)| CommitPartition {
            index,
            offset: 4,
            leader_epoch: 2,
            metadata: Some("m".repeat(bytes)),
        };
        CommitTopic { name: name.into(), partitions: each.iter().map(partition).collect() }
    };
    let topics = vec![
        topic("default/t", &[(1, 0)]),
        topic("t", &[(-1, 0), (0, 4096), (1, 4097), (2, 0)]),
        topic("u", &[(0, 1)]),
    ];
    let commit = OffsetCommitRequest { group_id: "g".into(), topics, ..Default::default() };
    let codes = |topics: Vec<OffsetTopicResult>| -> Vec<_> {
        topics.into_iter().flat_map(|topic| topic.partitions).map(|it| it.error_code).collect()
    };
    let (ok, unknown) = (Code::NONE, Code::UNKNOWN_TOPIC_OR_PARTITION);
    let expected = [unknown, unknown, ok, Code::OFFSET_METADATA_TOO_LARGE, unknown, ok];
    assert_eq!(codes(admin.kafka.call(&commit).topics), expected);

    let wanted = |name: &str| OffsetTopic { name: name.into(), partitions: vec![0, 1] };
    let topics = Some(vec![wanted("t")]);
    let fetch = OffsetFetchRequest { group_id: "g".into(), topics, ..Default::default() };
    let stored = |index, offset, leader_epoch, bytes| {
        let metadata = Some("m".repeat(bytes));
        CommittedPartition { index, offset, leader_epoch, metadata, error_code: ok }
    };
    let found = admin.kafka.call_as(7, &fetch).topics.remove(0).partitions;
    assert_eq!(found, [stored(0, 4, 2, 4096), stored(1, -1, -1, 0)]);
    let invalid = OffsetFetchRequest { group_id: "".into(), ..fetch };
    let found = admin.kafka.call_as(1, &invalid).topics.remove(0).partitions;
    assert_eq!(found[0].error_code, Code::INVALID_GROUP_ID);

    let mut member = Member::new(&cluster, "g");
    member.join();
    let delete =
        OffsetDeleteRequest { group_id: "g".into(), topics: vec![wanted("t"), wanted("u")] };
    let read = Code::GROUP_SUBSCRIBED_TO_TOPIC;
    assert_eq!(codes(admin.kafka.call(&delete).topics), [read, read, ok, unknown]);
    assert_eq!((admin.delete(), admin.positions()), (Code::NON_EMPTY_GROUP, vec![(0, 4)]));
    member.leave();

    cluster.run("topic delete t").succeeds();
    cluster.create_led("t");
    assert_eq!(admin.positions(), []);
    assert_eq!([admin.delete(), admin.delete()], [ok, Code::GROUP_ID_NOT_FOUND]);
    assert_eq!(admin.kafka.call(&delete).error_code, Code::GROUP_ID_NOT_FOUND);
}

#[test]
fn the_command_shows_a_kafka_group_of_any_name_with_its_owners_and_lag() {
    let (cluster, name) = (one_node(), "/app: größe/1");
    cluster.produce("t -p 0", text(0..10));
    let (mut a, b) =
        pair(Member::of_instance(&cluster, name, "web-1"), Member::new(&cluster, name));
    let describe = |flags: &str| {
        let mut command = cluster.command(&format!("group describe {flags}"));
        Process::run(command.arg(format!("default/{name}")), b"").succeeds()
    };
    let listed_topics = || cluster.json("group list")[0]["topics"].clone();
    assert_eq!(listed_topics(), json!([]), "a list reads no subscription");
    assert_eq!(describe("--json").json()["topics"], json!(["default/t"]));
    assert_eq!((a.commit(0, 7), listed_topics()), (Code::NONE, json!(["default/t"])));

    let report = describe("--json").json();
    let expected = json!({"protocol_type": "consumer", "protocol": "range", "generation": 2});
    assert_eq!((&report["kafka"], &report["lag"]), (&expected, &json!(3)));
    for (n, member) in [&a, &b].into_iter().enumerate() {
        let shown = &report["members"][n];
        assert_eq!(shown["kafka"]["member_id"], member.id);
        assert_eq!(shown["partitions"], json!([{"topic": "default/t", "partition": n}]));
        assert!(member.id.ends_with(report["partitions"][n]["member"].as_str().unwrap()));
    }
    let shown = describe("");
    for part in ["stable, 2 members, lag 3", "generation 2, assignor range", "web-1", "127.0.0.1"] {
        assert!(shown.text().contains(part), "{}", shown.text());
    }
    assert!(cluster.run("group list").succeeds().text().contains(&format!("default/{name}")));
    assert_eq!(listed(&cluster, 0, &["stable"]).unwrap()[0].group_id, name);
    assert_eq!(listed(&cluster, 0, &["Empty"]).unwrap(), []);
    cluster.run("group describe app/v1").exits(1, &["no stream app", "write default/app/v1"]);
}

#[test]
fn a_group_moves_between_the_protocols_once_it_is_empty() {
    let cluster = one_node();
    cluster.produce("t -p 0", text(0..10));
    let mut a = Member::new(&cluster, "g");
    a.settle_among(1);
    assert_eq!(a.commit(0, 4), Code::NONE);
    cluster.run("consume t -g g").exits(1, &["has Kafka members"]);
    cluster.run("group seek g --to start").exits(1, &["a member"]);
    a.leave();
    assert_eq!(cluster.consume("t -g g -n 3"), text(4..7));

    let mut native = cluster.spawn("consume t -g g --session-timeout 10m");
    let mut b = Member::new(&cluster, "g");
    wait_until("it to have read all", || b.positions().contains(&(0, 10)));
    let shown = b.describe();
    let words = [&*shown.state, &shown.protocol_type, &shown.protocol];
    assert_eq!(words, ["Stable", "consumer", "stamplog"]);
    let member = &shown.members[0];
    assert_eq!((&member.metadata, &member.assignment), (&subscription(), &assigning(&[0, 1])));
    assert_eq!(b.kafka.call(&b.join_request()).error_code, Code::INCONSISTENT_GROUP_PROTOCOL);
    assert_eq!(b.commit(0, 0), Code::UNKNOWN_MEMBER_ID);

    native.signal(Signal::INT);
    native.wait();
    b.settle_among(1);
    assert!(b.generation > a.generation && b.positions().contains(&(0, 10)));
    assert_eq!(cluster.json("group list")[0]["protocol"], "kafka");
}
