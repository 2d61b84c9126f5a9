//! Consumer groups and stored positions, through `consume` and `group`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, BufReader};
use std::ops::Range;

use serde_json::Value;
use stamplog_tests::{Process, Signal, wait_for, wait_until};

use crate::support::{Fixture, array, files_containing, number, position};

const KEYS: usize = 60;

fn numbers(range: Range<usize>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

/// The whole lines of `consume --json`. A killed process may leave half of one.
fn printed(process: &Process) -> Vec<Value> {
    let output = process.stdout();
    let lines = output.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
    lines.map(|line| serde_json::from_slice(line).expect("a record")).collect()
}

impl Fixture {
    fn group(&self, name: &str) -> Value {
        self.json(&format!("group describe {name}"))
    }

    fn committed(&self, name: &str) -> Vec<Option<usize>> {
        array(&self.group(name)["partitions"]).iter().map(|it| number(&it["committed"])).collect()
    }

    /// Waits until `g` is stable, with members that own this many partitions each, and returns them.
    #[track_caller]
    fn settled(&self, shares: &[usize]) -> Value {
        wait_for(&format!("members with {shares:?} partitions"), || {
            let outcome = self.run("group describe g --json");
            let group = outcome.status.success().then(|| outcome.json())?;
            let found = array(&group["members"]).iter().map(|it| array(&it["partitions"]).len());
            (group["state"] == "stable" && found.eq(shares.iter().copied()))
                .then(|| group["members"].clone())
        })
    }

    #[track_caller]
    fn wait_for_no_lag(&self, name: &str) {
        wait_until("a lag of 0", || self.group(name)["lag"] == 0);
    }
}

#[test]
fn a_group_reads_every_record_while_members_and_nodes_die() {
    let mut cluster = Fixture::healthy(3);
    cluster.create("t --partitions 12");
    let mut written = 0;
    let mut write = |cluster: &Fixture| {
        let lines = (written..written + 600).map(|number| format!("{}:{number}\n", number % KEYS));
        cluster.produce("t -K :", lines.collect::<String>());
        written += 600;
    };
    let join = |cluster: &Fixture| cluster.spawn("consume t -g g --json --session-timeout 6s");
    let mut members = vec![join(&cluster), join(&cluster), join(&cluster)];
    write(&cluster);
    cluster.settled(&[4, 4, 4]);

    // Its last records are very likely printed and not committed.
    let before = members[0].lines_printed();
    write(&cluster);
    wait_until("the first member to print", || members[0].lines_printed() > before);
    members[0].kill();
    let last_commit = cluster.committed("g");
    members.push(join(&cluster));
    write(&cluster);
    wait_until("the dead member to be removed", || {
        let name = format!("pid {}", members[0].id());
        let is_dead = |member: &Value| member["name"].as_str().unwrap().ends_with(&name);
        !array(&cluster.group("g")["members"]).iter().any(is_dead)
    });
    let owners = cluster.settled(&[4, 4, 4]);

    // One of them is the coordinator's when it dies.
    for node in cluster.nodes() {
        cluster.kill(node);
        write(&cluster);
        cluster.wait_for_no_lag("g");
        assert_eq!(cluster.group("g")["members"], owners, "a failover moves no partition");
        cluster.start(node);
        cluster.wait_healthy();
    }

    write(&cluster);
    members[1].signal(Signal::TERM);
    members[1].wait().succeeds();
    write(&cluster);
    cluster.settled(&[6, 6]);
    cluster.wait_for_no_lag("g");

    let (mut seen, mut by_the_dead) = (BTreeSet::new(), BTreeSet::new());
    for (index, member) in members.iter().enumerate() {
        let mut last_of_key = BTreeMap::new();
        for record in printed(member) {
            let value: usize = record["value"].as_str().unwrap().parse().unwrap();
            assert!(last_of_key.insert(value % KEYS, value) < Some(value), "{record} is early");
            let committed = last_commit[number(&record["partition"]).unwrap()];
            let may_repeat = by_the_dead.remove(&value) && number(&record["offset"]) >= committed;
            assert!(seen.insert(value) || may_repeat, "{record} is repeated");
            by_the_dead.extend((index == 0).then_some(value));
        }
    }
    assert!(seen.into_iter().eq(0..written), "records are missing");
}

#[test]
fn reading_to_the_end_leaves_no_share_to_a_dead_member() {
    let cluster = Fixture::healthy(1);
    cluster.create("t --partitions 2");
    // When the first is removed, the second has just its share, and the group is stable.
    let join = |timeout| cluster.spawn(&format!("consume t -g g --session-timeout {timeout}"));
    let mut dead = [join("2s"), join("5s")];
    cluster.settled(&[1, 1]);
    dead.iter_mut().for_each(Process::kill);
    (0..2).for_each(|partition| cluster.produce(&format!("t -p {partition}"), "a\n"));
    assert_eq!(cluster.consume("t -g g"), "a\na\n");
}

#[test]
fn a_paused_member_is_fenced_and_joins_again() {
    let cluster = Fixture::healthy(1);
    cluster.create("t");
    let mut paused = cluster.spawn("consume t -g g --session-timeout 2s");
    cluster.produce("t", numbers(0..2));
    cluster.settled(&[1]);
    cluster.wait_for_no_lag("g");
    cluster.run("group delete g").exits(1, &["member"]);

    // The newcomer owns nothing at first, and must not take that for the end. The answer to the
    // paused member's fetch holds the same records, and waits in its socket.
    paused.signal(Signal::STOP);
    cluster.produce("t", numbers(2..4));
    assert_eq!(cluster.consume("t -g g"), numbers(2..4));
    paused.signal(Signal::CONT);
    cluster.produce("t", numbers(4..5));
    cluster.wait_for_no_lag("g");
    assert_eq!(paused.stdout(), b"0\n1\n4\n");

    cluster.run("topic delete t").succeeds();
    paused.wait().exits(1, &["lost partition 0", "default/t"]);
}

#[test]
fn each_run_goes_on_where_the_last_one_stopped() {
    let cluster = Fixture::healthy(1);
    cluster.create("t");
    cluster.produce("t", numbers(0..10));
    for who in ["-g a", "--consumer b", "-g c --auto-commit", "--consumer d --auto-commit"] {
        let run = |flags| cluster.run(&format!("consume t {who} {flags}")).succeeds();
        assert_eq!(run("--from 1 -n 3").text(), numbers(1..4), "{who}");
        assert_eq!(run("--from end -n 2").exits(0, &["--from"]).text(), numbers(4..6), "{who}");
        assert_eq!(run("--until-end").text(), numbers(6..10), "{who}");
        assert_eq!(run("--until-end").text(), "", "{who}");
    }
    let listed = cluster.json("group list");
    let kinds: Vec<_> = array(&listed).iter().map(|group| &group["kind"]).collect();
    assert_eq!(kinds, ["group", "consumer", "group", "consumer"]);

    cluster.run("group seek b --to -3").succeeds();
    let partition = &cluster.group("b")["partitions"][0];
    let fields = ["committed", "end_offset", "lag"].map(|field| number(&partition[field]));
    assert_eq!(fields, [Some(7), Some(10), Some(3)]);
    assert_eq!(cluster.consume("t --consumer b"), numbers(7..10));
    cluster.run("group delete b").succeeds();
    cluster.run("group describe b").exits(1, &["default/b"]);

    cluster.run("topic truncate t --before 1").succeeds();
    cluster.run("group seek a --to start").succeeds();
    cluster.run("topic truncate t --before 8").succeeds();
    cluster.run("consume t -g a").exits(1, &["now starts at 8", "--reset"]);
    let reset = cluster.run("consume t -g a --reset start --until-end").exits(0, &["1 to 7"]);
    assert_eq!(reset.text(), numbers(8..10));

    // A start at the end is stored at once, so nothing is skipped between two runs.
    assert_eq!(cluster.consume("t -g e --from end"), "");
    cluster.produce("t", numbers(10..11));
    assert_eq!(cluster.consume("t -g e --from end"), numbers(10..11));

    assert_eq!(cluster.run("consume t -n 1 --export-position at").succeeds().text(), numbers(8..9));
    assert_eq!(cluster.consume("t --from-position at"), numbers(9..11));
    cluster.run("topic delete t").succeeds();
    cluster.create("t");
    cluster.produce("t", numbers(20..32));
    cluster.run("consume t --from-position at").exits(1, &["deleted"]);
    assert_eq!(cluster.consume("t -g a"), numbers(20..32));
}

#[test]
fn a_lone_consumer_follows_added_partitions_until_it_is_taken_over() {
    let cluster = Fixture::healthy(1);
    cluster.create("t");
    cluster.produce("t", "old\n");
    let mut first = cluster.spawn("consume t --consumer c --from end");
    wait_until("a stored start", || {
        cluster.run("group describe c").status.success() && cluster.committed("c") == [Some(1)]
    });
    cluster.run("topic alter t --partitions 2").succeeds();
    cluster.produce("t -p 1", "added\n");
    wait_until("its commit", || cluster.committed("c") == [Some(1), Some(1)]);
    assert_eq!(first.stdout(), b"added\n");

    assert_eq!(cluster.consume("t --consumer c"), "");
    cluster.produce("t -p 0", "new\n");
    first.wait().exits(1, &["default/c", "taken over"]);
    assert_eq!(cluster.consume("t --consumer c"), "new\n");
}

#[test]
fn what_a_pipe_did_not_take_is_not_committed() {
    const RECORDS: usize = 100_000;
    let cluster = Fixture::healthy(1);
    cluster.create("t");
    cluster.produce("t", numbers(0..RECORDS));
    let start = |name: &str| {
        let (output, input) = std::io::pipe().unwrap();
        let process =
            Process::spawn_into(&mut cluster.command(&format!("consume t -g {name}")), input);
        let mut lines = BufReader::new(output).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "0");
        (process, lines)
    };

    let (mut process, lines) = start("closed");
    drop(lines);
    process.wait().succeeds();
    // The pipe and its reader's buffer hold 72 KiB, or some 14,000 of these lines.
    assert!((1..RECORDS / 4).contains(&cluster.committed("closed")[0].unwrap()));

    let (mut process, lines) = start("full");
    process.signal(Signal::INT);
    process.wait().succeeds();
    assert_eq!(cluster.committed("full"), [Some(1 + lines.count())]);
}

#[test]
fn a_position_beyond_a_lost_tail_reports_the_gap_and_misses_no_new_record() {
    let mut cluster = Fixture::healthy(1);
    cluster.create("t");
    for line in ["kept\n", "doomed\n", "doomed too\n"] {
        cluster.produce("t", line);
    }
    assert_eq!(cluster.consume("t -g g"), "kept\ndoomed\ndoomed too\n");
    cluster.terminate(0);
    for path in files_containing(&cluster.data_dir(0), "doomed") {
        let mut bytes = fs::read(&path).unwrap();
        let at = position(&bytes, "doomed").unwrap();
        bytes[at] ^= 1;
        fs::write(&path, bytes).unwrap();
    }
    cluster.start(0);
    wait_until("the node to serve", || cluster.run("topic list").status.success());
    cluster.run("consume t --until-end").exits(1, &["cluster recover"]);
    cluster.run("cluster recover --yes").succeeds();

    cluster.produce("t", "new\n");
    let outcome = cluster.run("consume t -g g --until-end").exits(0, &["may have been lost"]);
    assert_eq!(outcome.text(), "new\n");
    assert_eq!(cluster.group("g")["lag"], 0);
}
