//! Each test breaks a promise behind the nodes' backs, and sees the checks notice.

use std::io::IoSlice;

use stamplog_client::RecoveryPlan;
use stamplog_storage::{Disk, entry_format};

use super::script::SECOND;
use super::*;
use crate::cluster::audit::unrepaired_log;
use crate::cluster::damage::Damage;
use crate::cluster::nodes::Death;
use crate::cluster::trouble::Trouble;
use crate::history::{Loss, RecordId};

fn fails_with(words: &str, script: fn(&mut Script<'_>) -> Outcome) -> Report {
    let report = scenario("test", script, "").with(&[Persisted]).run(0, &Options::default());
    assert!(!report.ok && report.violations[0].contains(words), "{report:#?}");
    report
}

/// Gives node 1 another entry as op 3, in its segment.
fn replace_an_entry(s: &mut Script<'_>) -> Outcome {
    s.write(5)?;
    let mut stored = s.log(1).entries.remove(2);
    stored.entry.append_time_ms += 1;
    let (header, file) = (
        entry_format::encode_header(&stored.entry),
        s.cluster.stage.disks[1].open(&stored.path).unwrap(),
    );
    file.write_at(stored.bytes.start, &[IoSlice::new(&header)]).unwrap();
    file.sync().unwrap();
    s.cluster.run_for(4 * SECOND)
}

#[test]
fn replicas_that_disagree_on_a_committed_entry_are_caught() {
    // A redo log would have the true entry, and be the first to contradict this one.
    let scenario = scenario("test", replace_an_entry, "").tuned(memory::without_redo);
    let report = scenario.with(&[Persisted]).run(0, &Options::default());
    let words = "have committed different entries as op 3";
    assert!(!report.ok && report.violations[0].contains(words), "{report:#?}");
}

#[test]
fn a_redo_record_that_contradicts_its_segment_is_caught() {
    fails_with("not void in a redo log: op 3", replace_an_entry);
}

#[test]
fn a_view_that_falls_is_caught() {
    fails_with("fell from", |s| {
        let disk = s.cluster.stage.disks[2].clone();
        let journal =
            disk.files().into_iter().filter(|(path, _)| path.starts_with("/data/journal"));
        let old: Vec<_> = journal.map(|(path, _)| (disk.contents(&path).unwrap(), path)).collect();
        s.kill(0);
        s.write(1)?;
        s.cluster.check_disks()?;
        for (bytes, path) in old {
            let file = disk.open(&path).unwrap();
            file.write_at(0, &[IoSlice::new(&bytes)]).unwrap();
            file.sync().unwrap();
        }
        s.cluster.check_disks()
    });
}

#[test]
fn a_second_primary_in_one_view_is_caught() {
    fails_with("of group 0-0 had a primary on node", |s| {
        // A new cluster begins in view 0, or in view 1 if node 0 is the last to be ready.
        s.kill(0);
        s.cluster.run_for(SECOND)?;
        // Behind the ledger's back, so that nothing excuses it.
        s.end_nodes(&[1, 2], Death::Kill);
        s.cluster.stage.disks.iter().for_each(|disk| disk.wipe());
        s.start(&[0, 1, 2]);
        s.cluster.run_for(SECOND)
    });
}

#[test]
fn a_persisted_record_that_is_on_no_disk_is_caught_and_the_timeline_is_short() {
    let report = fails_with("is synced on 0 disks", |s| {
        s.write(30)?;
        s.kill(0);
        s.write(5)?;
        let id = s.cluster.stage.history.borrow_mut().on_sent(0, 0);
        s.cluster.stage.on_committed(id, 0, 35);
        s.cluster.step()
    });
    let story = ["30 acknowledged, up to 0@29", "node 0 is killed", "led_view=1", "BROKEN PROMISE"];
    let mut lines = report.timeline.iter();
    let in_order = story.iter().all(|words| lines.any(|line| line.contains(words)));
    assert!(in_order && report.timeline.len() < 20, "{:#?}", report.timeline);
}

#[test]
fn a_flipped_bit_and_a_lost_end_count_as_unrepaired() {
    fails_with("the end", |s| {
        s.write(5)?;
        s.until("the mark is saved", |s| s.state(2).mark.0 == 5)?;
        assert_eq!(unrepaired_log(&s.cluster.stage), None);
        s.damage(2, s.group, 4, Damage::Truncate);
        assert!(unrepaired_log(&s.cluster.stage).unwrap().contains("ends at op 3, not 5"));
        s.damage(1, s.group, 1, Damage::Flip);
        assert!(unrepaired_log(&s.cluster.stage).unwrap().contains("is damaged at byte 52"));
        s.expect(false, "the end")
    });
}

/// Ends all replicas but the last `left`, and gives the plan for going on with those.
fn lose_quorum(s: &mut Script<'_>, left: usize) -> Outcome<RecoveryPlan> {
    s.write(5)?;
    s.cluster.run_for(2 * SECOND)?;
    let lost = s.replicas[..s.replicas.len() - left].to_vec();
    s.end_nodes(&lost, Death::Wipe);
    s.cluster.run_for(5 * SECOND)?;
    s.call(async |client| client.plan_recovery().await)
}

#[test]
fn a_waiver_that_the_operator_did_not_order_excuses_nothing() {
    fails_with("is synced on 1 disks of the 2 needed", |s| {
        let plan = lose_quorum(s, 1)?;
        s.call(async move |client| client.recover(&plan, None).await)?;
        s.write(1).map(drop)
    });
}

#[test]
fn under_a_waiver_a_record_that_one_survivor_lacks_is_caught_whatever_the_durability() {
    let script = |s: &mut Script<'_>| {
        let plan = lose_quorum(s, 2)?;
        s.recover(plan)?;
        s.write(1)?;
        let (primary, end) = (s.primary(), s.cluster.stage.history.borrow().acknowledged_end(0));
        let backup = s.replicas[3..].iter().copied().find(|&node| node != primary).unwrap();
        let (id, head) = (RecordId(s.cluster.stage.sent()), s.log(primary).head());
        s.impose("pause", "the other survivor is paused", [Trouble::Paused(backup)]);
        let _pending = s.send();
        s.cluster.run_for(SECOND / 5)?;
        assert_eq!(s.log(primary).head(), head.next());
        s.cluster.stage.on_committed(id, 0, end);
        s.cluster.step()
    };
    for durability in [&[Replicated], &[Persisted]] {
        let five = scenario("test", script, "").tuned(|plan| (plan.nodes, plan.replicas) = (5, 5));
        let report = five.with(durability).run(0, &Options::default());
        let first = report.violations.first().expect("it is caught");
        assert!(first.contains("under a waiver") && first.contains("1 disks of the 2"), "{first}");
    }
}

#[test]
fn a_recovery_excuses_the_loss_of_no_record_that_it_kept_or_that_came_later() {
    fails_with("the end", |s| {
        let plan = lose_quorum(s, 1)?;
        s.recover(plan)?;
        s.write(1)?;
        let stage = s.cluster.stage.clone();
        for (id, partition, offset) in stage.history.borrow().acknowledged() {
            let loss = Loss::Record { id, partition, offset };
            assert!(stage.ledger.borrow().excuse(&loss).is_err(), "{loss:?}");
        }
        s.expect(false, "the end")
    });
}
