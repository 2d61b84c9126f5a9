//! Scenarios in which a replica needs another base than the one it has.

use std::path::PathBuf;
use std::time::Duration;

use stamplog::BEAT;
use stamplog_storage::GroupId;

use super::script::{SECOND, Script};
use crate::cluster::control::Outcome;
use crate::cluster::damage::Damage;
use crate::cluster::disks::{StoredBase, StoredLog};
use crate::cluster::nodes::Death;
use crate::cluster::trouble::Trouble;
use crate::history::ReadLog;

fn flip(s: &mut Script<'_>, node: usize, group: GroupId, paths: &[PathBuf], what: &str) {
    let random = &mut s.cluster.stage.plan.random(5);
    s.cluster.damage_base(node, group, paths, Damage::Flip, random);
    s.say(&format!("on node {node}, a bit flips in {what}"));
}

fn metadata(s: &Script<'_>, node: usize) -> StoredLog {
    StoredLog::of(&s.cluster.stage.disks[node], GroupId::METADATA)
}

pub(super) fn left_behind(s: &mut Script<'_>) -> Outcome {
    let [a, b, c] = s.cast();
    s.write(10)?;
    s.kill(b);
    s.write(100)?;
    s.until(&format!("the others have deleted all that node {b} would need next"), |s| {
        [a, c].iter().all(|&node| s.log(node).base.op > s.log(b).head())
    })?;
    s.start(&[b]);
    s.await_health()?;
    let path = match s.cluster.stage.plan.policy.compaction {
        Some(_) => "base-with-compacted-transferred",
        None => "base-transferred",
    };
    s.expect(s.reached(path) > 0, "it has taken a peer's base, and the entries after that")?;
    s.write(1)?;
    s.cluster.run_for(2 * SECOND)?;
    s.kill(a);
    s.write(10)?;
    s.expect(s.primary() == b, &format!("node {b} leads"))?;
    s.read(ReadLog::new(0)).map(drop)
}

/// In a new view, a replica needs no base until its primary has told it of one. The upkeep asks it
/// just then, and by the upkeep's next round the need is back, as if nothing had changed.
pub(super) fn hidden_need(s: &mut Script<'_>) -> Outcome {
    let [a, b, c] = s.cast();
    // A topic's first partition is on the shard of the topic's id.
    let hang = Trouble::HungShard(b, s.group.topic as usize);
    s.write(10)?;
    s.impose("hung-shard", &format!("the partition's shard on node {b} hangs"), [hang]);
    s.cluster.run_for(2 * SECOND)?;
    s.write(100)?;
    s.until(&format!("the others have deleted all that node {b} would need next"), |s| {
        [a, c].iter().all(|&node| s.log(node).base.op > s.log(b).head())
    })?;
    s.lift("the shard runs again");
    s.impose("no-sockets", "it cannot connect, to fetch a base", [Trouble::NoSockets(b)]);
    s.cluster.run_for(2 * SECOND)?;
    let head = s.log(b).head();
    s.expect(head < s.log(a).base.op, "it is still behind")?;

    s.impose("hung-shard", "the shard hangs until the upkeep has asked it again", [hang]);
    // Its rounds fall on the beats, and the election is to fit between two.
    let into_round = Duration::from_millis((s.cluster.now().as_millis() % BEAT.as_millis()) as u64);
    s.cluster.run_for(4 * BEAT - into_round)?;
    let reigns = s.reigns();
    s.kill(a);
    s.start(&[a]);
    s.until("the others have begun a new view", |s| s.reigns() > reigns)?;
    s.lift("the shard runs again, and the node can connect");
    s.until(&format!("node {b} has taken a base"), |s| s.log(b).base.op > head)
}

/// No peer has the entry any more, and without the damaged replica there is no primary to say so.
pub(super) fn hole_below_bases(s: &mut Script<'_>) -> Outcome {
    let [a, b, c] = s.cast();
    s.write(10)?;
    s.kill(b);
    s.start(&[b]);
    s.until("a restart has synced the log", |s| s.state(b).mark.0 >= 10)?;
    s.kill(b);
    s.damage(b, s.group, 5, Damage::Flip);
    s.write(10)?;
    s.until("the others have compacted that entry away", |s| {
        [a, c].iter().all(|&node| s.log(node).base.op.0 >= 10)
    })?;
    s.write(1)?;
    s.end_nodes(&[a, c], Death::PowerCut);
    s.start(&[a, b, c]);
    s.expects_gap = true;
    s.write(10)?;
    s.expect(s.reached("log-cut-at-hole") == 1, &format!("node {b} has given up its damaged log"))
}

pub(super) fn snapshot_damage(s: &mut Script<'_>) -> Outcome {
    let ([_, b, _], copies) = (s.cast(), StoredBase::copies(GroupId::METADATA));
    s.write(30)?;
    for number in 0..4 {
        let settings = s.cluster.stage.plan.topic_settings();
        s.call(async move |client| client.create_topic(&format!("t{number}"), settings).await)?;
    }
    s.cluster.await_upkeep()?;
    let has_snapshots = (0..3).all(|node| metadata(s, node).base.op.0 > 0);
    s.expect(has_snapshots, "each node has the topic's creation only in a snapshot")?;

    for (count, what) in [(1, "one copy of the snapshot"), (2, "both copies of the snapshot")] {
        s.cluster.run_for(2 * SECOND)?;
        s.kill(b);
        flip(s, b, GroupId::METADATA, &copies[..count], what);
        s.isolate(b);
        s.start(&[b]);
        s.cluster.run_for(3 * SECOND)?;
        s.expect(s.log(b).head().0 == 30, "it keeps all 30 records")?;
        let (is_whole, what) =
            (metadata(s, b).flaw.is_none(), ["waits for a peer", "mends itself"]);
        s.expect(is_whole == (count == 1), &format!("it {}", what[usize::from(count == 1)]))?;
        s.reconnect(b);
        s.await_health()?;
    }
    let is_whole = metadata(s, b).flaw.is_none() && s.log(b).head().0 == 30;
    s.expect(
        is_whole && s.reached("metadata-snapshot-installed") == 1,
        "it has taken a peer's snapshot, and has deleted nothing",
    )
}

/// The entries that the cut removes were all that kept the snapshot's last segment on the disk.
pub(super) fn cut_to_base(s: &mut Script<'_>) -> Outcome {
    let has_rolled = |log: StoredLog| log.entries.iter().any(|it| it.path != log.entries[0].path);
    let mut names = (0..).map(|number| format!("s{number}"));
    while !has_rolled(metadata(s, 0)) {
        let name = names.next().expect("numbers do not end");
        s.call(async move |client| client.create_stream(&name).await)?;
    }
    s.cluster.run_for(SECOND / 2)?;
    s.isolate(0);
    let client = s.client.clone();
    drop(s.cluster.spawn(async move |_| client.create_stream("late").await));
    s.until("node 0 has a snapshot, and after it an uncommitted entry in the same segment", |s| {
        let log = metadata(s, 0);
        log.base.segment <= log.base.op && log.base.op.0 > 0 && log.entries.len() == 1
    })?;
    s.cluster.run_for(2 * SECOND)?;
    s.reconnect(0);
    s.await_health()?;
    s.until("its cut has left no useless segment behind", |s| metadata(s, 0).spent.is_empty())
}

pub(super) fn rot(s: &mut Script<'_>) -> Outcome {
    let ([a, b, c], copies) = (s.cast(), StoredBase::copies(s.group));
    s.write(40)?;
    s.cluster.await_upkeep()?;
    flip(s, a, s.group, &copies[..1], "one copy of the base");
    flip(s, b, s.group, &copies, "both copies of the base");
    flip(s, c, s.group, &copies, "both copies of the base");
    s.cluster.await_repairs()?;
    s.expect(s.reached("base-rewritten") == 3, "each has written its base again, from memory")?;

    let (compacted, _) = s.log(a).base.compacted_file.expect("it has compacted");
    flip(s, a, s.group, &[compacted], "the compacted records");
    s.read(ReadLog::new(0))?;
    s.cluster.await_repairs()?;
    s.expect(s.reached("base-repaired-from-peer") == 1, "it has taken those of a peer")
}
