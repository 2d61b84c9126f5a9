//! Scenarios in which stored bytes rot or vanish.

use stamplog_storage::GroupId;

use super::script::{SECOND, Script};
use crate::cluster::control::Outcome;
use crate::cluster::damage::Damage;
use crate::cluster::disks::StoredLog;
use crate::cluster::nodes::Death;
use crate::history::ReadLog;

/// Runs without the scrub, so that it is a reader who meets the damage.
pub(super) fn bit_rot(s: &mut Script<'_>) -> Outcome {
    let [a, b, _] = s.cast();
    s.write(50)?;
    s.await_health()?;
    s.damage(b, s.group, 7, Damage::Flip);
    s.kill(a);
    s.write(10)?;
    s.expect(
        s.primary() == b && s.log(b).flaw.is_some(),
        &format!("node {b} leads, and knows nothing of its damage"),
    )?;
    let log = s.read(ReadLog::new(0))?;
    s.expect(log.records.len() == 60, "a new reader gets all 60 records from it, byte for byte")?;
    let is_repaired = s.reached("hole-repaired") == 1 && s.log(b).flaw.is_none();
    s.expect(is_repaired, "that read met the bad checksum, and the file was repaired from a peer")
}

pub(super) fn wiped_disk(s: &mut Script<'_>) -> Outcome {
    let [a, b, _] = s.cast();
    s.write(100)?;
    s.end_nodes(&[a], Death::Wipe);
    s.write(20)?;
    s.start(&[a]);
    s.until(&format!("node {a} has rejoined as a suspect, which does not vote"), |s| {
        s.state(a).suspicion.is_some()
    })?;
    s.until("it is trusted again", |s| s.state(a).suspicion.is_none())?;
    s.expect(s.log(a).head().0 == 120, "it has copied all 120 records")?;
    s.await_health()?;
    s.kill(b);
    s.write(20).map(drop)
}

pub(super) fn lost_quorum(s: &mut Script<'_>) -> Outcome {
    let [a, b, c] = s.cast();
    s.write(50)?;
    s.cluster.run_for(2 * SECOND)?;
    s.cluster.stage.ledger.borrow_mut().over_budget = true;
    s.end_nodes(&[a, b], Death::Wipe);
    let pending = s.write_in_vain()?;

    let plan = s.call(async |client| client.plan_recovery().await)?;
    let keeps_all = plan.logs.iter().any(|log| log.uncommitted == (50..50));
    s.expect(
        keeps_all,
        "`cluster recover` says that 50 records stay, and that any later may be lost",
    )?;
    s.recover(plan)?;
    let offset = s.acknowledged(pending)?;
    s.expects_gap = true;
    s.expect(
        offset > 1 << 32,
        &format!("node {c} alone acknowledges the write, at offset {offset}"),
    )?;
    s.end_nodes(&[c], Death::PowerCut);
    s.start(&[c]);
    s.write(10)?;

    s.start(&[a, b]);
    s.await_health()?;
    s.expect(
        !s.state(c).waiver.is_open(),
        "the empty nodes have the log, and quorums count again",
    )?;
    s.kill(c);
    s.write(10).map(drop)
}

pub(super) fn rot_everywhere(s: &mut Script<'_>) -> Outcome {
    s.write(50)?;
    s.cluster.run_for(SECOND)?;
    for (node, op) in s.cast().into_iter().zip([10, 11, 40]) {
        s.damage(node, s.group, op, Damage::Flip);
    }
    s.cluster.await_repairs()?;
    s.expect(
        s.reached("hole-repaired") == 3,
        "the scrub has found all three, and each was repaired from a peer",
    )
}

pub(super) fn metadata(s: &mut Script<'_>) -> Outcome {
    let ([_, b, _], settings) = (s.cast(), s.cluster.stage.plan.topic_settings());
    s.write(30)?;
    s.call(async |client| client.create_topic("second", settings).await)?;
    s.cluster.run_for(2 * SECOND)?;
    s.kill(b);
    s.say("the first entry of the metadata is the one that created the topic");
    s.damage(b, GroupId::METADATA, 1, Damage::Flip);
    s.isolate(b);
    s.start(&[b]);
    s.cluster.run_for(3 * SECOND)?;
    let has_all = s.reached("damage-found") > 0 && s.log(b).head().0 == 30;
    s.expect(has_all, &format!("node {b} cannot read its metadata, and keeps all 30 records"))?;
    s.reconnect(b);
    s.await_health()?;
    let metadata = StoredLog::of(&s.cluster.stage.disks[b], GroupId::METADATA);
    let is_whole = metadata.flaw.is_none() && metadata.head().0 == 2 && s.log(b).head().0 == 30;
    s.expect(is_whole, "it has repaired its metadata from a peer, and has deleted nothing")
}

pub(super) fn deleted_segment(s: &mut Script<'_>) -> Outcome {
    s.write(10)?;
    s.until("all is synced", |s| s.cast().iter().all(|&node| s.state(node).mark.0 == 10))?;
    for node in s.cast() {
        s.damage(node, s.group, 1, Damage::Remove);
    }
    s.write(5)?;
    s.cluster.await_repairs()?;
    s.expect(s.reached("open-segment-rescued") == 3, "each scrub has written the file again")?;
    s.end_nodes(&[0, 1, 2], Death::Kill);
    s.start(&[0, 1, 2]);
    s.write(5).map(drop)
}
