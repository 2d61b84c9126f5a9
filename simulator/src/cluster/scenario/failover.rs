//! Scenarios in which a primary is replaced.

use std::time::Duration;

use stamplog_client::{ReaderOptions, Start};
use stamplog_storage::GroupId;

use super::script::{SECOND, Script};
use crate::cluster::control::Outcome;
use crate::cluster::trouble::Trouble;
use crate::cluster::workload::{self, TOPIC};

pub(super) fn view_change(s: &mut Script<'_>) -> Outcome {
    let [a, ..] = s.cast();
    s.write(20)?;
    s.kill(a);
    let took = s.write(20)?;
    s.expect(s.primary() != a && took < SECOND, "the failover took less than a second")?;
    s.start(&[a]);
    s.until(&format!("node {a} has caught up, and leads again"), |s| s.primary() == a)?;
    s.write(20).map(drop)
}

pub(super) fn partition(s: &mut Script<'_>) -> Outcome {
    let [a, ..] = s.cast();
    s.write(20)?;
    s.isolate(a);
    let pending = s.send();
    s.until(&format!("node {a} takes a record, which it cannot commit"), |s| {
        s.log(a).head().0 == 21
    })?;
    let offset = s.acknowledged(pending)?;
    let node = s.primary();
    s.expect(
        node != a,
        &format!(
            "the majority has elected node {node}, which commits the retry at offset {offset}"
        ),
    )?;
    s.write(20)?;
    s.expect(s.log(a).head().0 == 21, &format!("node {a} has got no further"))?;
    s.reconnect(a);
    s.await_health()?;
    s.expect(s.reached("stale-tail-cut") > 0, &format!("node {a} has dropped its uncommitted copy"))
}

pub(super) fn flapping_primary(s: &mut Script<'_>) -> Outcome {
    let [a, ..] = s.cast();
    // Only a node that the heartbeats have shown up and linked can fail.
    s.cluster.run_for(SECOND)?;
    for _ in 0..3 {
        s.until(&format!("node {a} leads"), |s| s.primary() == a)?;
        s.isolate(a);
        s.write(5)?;
        s.cluster.run_for(SECOND)?;
        s.reconnect(a);
    }
    let reigns = s.reigns();
    for _ in 0..3 {
        s.cluster.run_for(6 * SECOND)?;
        s.isolate(a);
        s.write(5)?;
        s.cluster.run_for(2 * SECOND)?;
        s.reconnect(a);
    }
    s.expect(s.reigns() == reigns, "its further failures have cost no failover")?;
    s.cluster.run_for(70 * SECOND)?;
    s.expect(s.primary() != a, "its sixth failure keeps it waiting for over a minute")?;
    s.until(&format!("node {a} has stayed up, and leads again"), |s| s.primary() == a)?;
    s.write(5).map(drop)
}

pub(super) fn hung_shard(s: &mut Script<'_>) -> Outcome {
    let [a, ..] = s.cast();
    s.write(20)?;
    let waiting = s.cluster.spawn(async |stage| {
        let client = workload::connect(stage, 21).await;
        let options = ReaderOptions::default().from(Start::Offset(20));
        client.reader(TOPIC, options).await?.next().await.map(drop)
    });
    s.cluster.run_for(SECOND)?;
    let metadata_reigns = s.cluster.timeline.record().reigns(GroupId::METADATA);
    // A topic's first partition is on the shard of the topic's id.
    let hang = Trouble::HungShard(a, s.group.topic as usize);
    s.impose("hung-shard", &format!("the partition's shard on node {a} hangs"), [hang]);
    let took = s.write(20)?;
    s.expect(s.primary() != a && took < 3 * SECOND, "the partition failed over within 3 s")?;
    let read = s.cluster.finish(waiting, "a reader at the end still waits on the hung shard")?;
    s.expect(read.is_ok(), "a reader that waited at the end has followed it")?;
    let what =
        format!("node {a} is still up, and the metadata on its other shard has had no view change");
    let reigns = s.cluster.timeline.record().reigns(GroupId::METADATA);
    s.expect(reigns == metadata_reigns, &what)
}

pub(super) fn interrupted_transfer(s: &mut Script<'_>) -> Outcome {
    let [a, b, c] = s.cast();
    s.isolate(c);
    s.write(200)?;
    s.kill(a);
    let slow = Trouble::SlowDisk(b, Duration::from_millis(100));
    s.impose("slow-disk", &format!("the disk of node {b} is slow"), [slow]);
    s.reconnect(c);
    s.until(&format!("node {c} is in a new view, and copies from node {b}"), |s| {
        s.log(c).head().0 > 0
    })?;
    s.kill(b);
    let (head, view) = (s.log(c).head(), s.state(c).view);
    s.expect(
        head.0 < 200 && view.0 > 0,
        &format!("node {c} is left in view {view} with {head} of 200 entries"),
    )?;
    s.start(&[a]);
    s.write(20).map(drop)
}

pub(super) fn dead_successor(s: &mut Script<'_>) -> Outcome {
    let [a, b, _] = s.cast();
    s.kill(b);
    s.write(20)?;
    s.kill(a);
    let took = s.write(20)?;
    s.expect(s.reigns() == 2 && took < SECOND, "that took one election, and less than a second")
}

pub(super) fn lagging_successor(s: &mut Script<'_>) -> Outcome {
    let [a, b, c] = s.cast();
    s.kill(b);
    s.write(300)?;
    let slow = [a, c].map(|node| Trouble::SlowDisk(node, Duration::from_millis(100)));
    s.impose("slow-disk", "the other disks are slow, so catching up will take a while", slow);
    s.start(&[b]);
    s.until(&format!("node {b}, the next in turn, begins to copy"), |s| s.log(b).head().0 > 0)?;
    s.kill(a);
    let killed_at = s.cluster.now();
    s.until(&format!("node {b} has voted for node {c}"), |s| s.state(b).view.0 % 3 == 2)?;
    let is_quick = s.cluster.now() < killed_at + SECOND && s.log(b).head().0 < 300;
    s.expect(is_quick, "that took less than a second, and did not wait for the copy")?;
    s.write(20)?;
    s.expect(
        s.primary() == c && s.log(b).head().0 == 320,
        &format!("writes resumed once node {b} had caught up"),
    )
}

pub(super) fn one_way(s: &mut Script<'_>) -> Outcome {
    let [a, ..] = s.cast();
    for is_deaf in [true, false] {
        let (fault, verb) = if is_deaf { ("deaf-node", "receive") } else { ("mute-node", "send") };
        let drops = s.peers(a).into_iter().map(|peer| match is_deaf {
            true => Trouble::OneWay(peer, a),
            false => Trouble::OneWay(a, peer),
        });
        let before = s.reigns();
        s.impose(fault, &format!("node {a}, the primary, cannot {verb}"), drops);
        for _ in 0..3 {
            s.write(10)?;
            s.cluster.run_for(2 * SECOND)?;
        }
        s.expect(s.reigns() == before + 1, "there has been just one view change")?;
        s.lift("the network is whole again");
        s.until(&format!("node {a} leads again"), |s| s.primary() == a)?;
    }
    Ok(())
}

pub(super) fn lost_reply(s: &mut Script<'_>) -> Outcome {
    let ([a, b, c], clients) = (s.cast(), s.cluster.stage.plan.clients());
    for primary_dies in [false, true] {
        s.write(5)?;
        let (first, retries) = (s.log(a).head().0, s.reached("retry-after-commit"));
        s.impose(
            "mute-node",
            &format!("node {a} cannot send to its clients"),
            [Trouble::OneWay(a, clients)],
        );
        let pending = s.send();
        s.cluster.run_for(Duration::from_millis(100))?;
        let is_stored = [a, b, c].iter().all(|&node| s.log(node).head().0 == first + 1);
        s.expect(
            is_stored,
            &format!("a record is stored at offset {first}, but the reply is lost"),
        )?;
        if primary_dies {
            s.kill(a);
        }
        s.lift("the producer's connection breaks, and it sends the record again");
        s.cluster.reset_connections(a, clients);
        let is_first =
            s.acknowledged(pending)? == first && s.reached("retry-after-commit") > retries;
        s.expect(
            is_first,
            &format!("node {} recognises it, and answers with offset {first}", s.primary()),
        )?;
    }
    Ok(())
}
