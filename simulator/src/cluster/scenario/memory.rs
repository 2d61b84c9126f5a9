//! Scenarios in which a replica restarts, and may have forgotten something.

use super::script::{SECOND, Script};
use crate::cluster::control::Outcome;
use crate::cluster::damage::Damage;
use crate::cluster::disks::{StoredLog, durable};
use crate::cluster::nodes::Death;
use crate::cluster::plan::Plan;
use crate::cluster::trouble::Trouble;
use crate::history::ReadLog;

pub(super) fn power_loss(s: &mut Script<'_>) -> Outcome {
    s.write(100)?;
    s.cluster.run_for(2 * SECOND)?;
    s.write(100)?;
    let settings = s.cluster.stage.plan.topic_settings();
    s.call(async |client| client.create_topic("late", settings).await)?;
    let synced =
        s.cast().map(|n| StoredLog::of(&durable(&s.cluster.stage.disks[n]), s.group).head().0);
    s.say(&format!(
        "another topic is created; the disks have synced {synced:?} of the 200 records"
    ));
    s.end_nodes(&[0, 1, 2], Death::PowerCut);
    s.start(&[0, 1, 2]);
    s.write(10)?;
    let topics = s.call(async |client| client.list_topics().await)?;
    s.expect(topics.len() == 2, "the cluster is back unaided, with both topics")?;

    s.expects_gap = s.is_replicated();
    let log = s.read(ReadLog::starting_at(0, 200))?;
    let told = if s.expects_gap { "is told of a gap, and gets" } else { "just gets" };
    let holds = log.records.len() == 10 && log.gaps.is_empty() != s.expects_gap;
    s.expect(holds, &format!("a reader that had reached offset 200 {told} the 10 new records"))
}

/// Only A and B have some records. With B away and A forgetful, A and C must elect nobody.
fn lone_witness(
    s: &mut Script<'_>,
    forgets: bool,
    harm: impl FnOnce(&mut Script<'_>, usize) -> Outcome,
) -> Outcome {
    let [a, b, c] = s.cast();
    s.write(10)?;
    s.isolate(c);
    s.write(10)?;
    harm(s, a)?;
    let others = [a, c, s.cluster.stage.plan.clients()];
    s.impose(
        "isolation",
        &format!("node {b} is cut off"),
        others.map(|other| Trouble::Cut(b, other)),
    );
    s.reconnect(c);
    s.start(&[a]);
    if !forgets {
        return s.write(10).map(drop);
    }
    let pending = s.write_in_vain()?;
    let problems = s.cluster.problems()?;
    s.say(&format!("the status says: {problems}"));
    s.reconnect(b);
    let offset = s.acknowledged(pending)?;
    s.expect(offset == 20, "the write is acknowledged at offset 20, after all the others")
}

pub(super) fn witness_power_cut(s: &mut Script<'_>) -> Outcome {
    let forgets = s.is_replicated();
    lone_witness(s, forgets, |s, a| {
        if !forgets {
            s.until("a persisted witness has synced all, and so cannot forget", |s| {
                s.state(a).mark.0 == 20
            })?;
        }
        s.end_nodes(&[a], Death::PowerCut);
        Ok(())
    })
}

pub(super) fn witness_wiped(s: &mut Script<'_>) -> Outcome {
    lone_witness(s, true, |s, a| {
        s.end_nodes(&[a], Death::Wipe);
        Ok(())
    })
}

/// A replay would mend the damage, and the witness would forget nothing.
pub(super) fn without_redo(plan: &mut Plan) {
    plan.settings.redo_bytes = 0;
}

pub(super) fn witness_damaged(s: &mut Script<'_>) -> Outcome {
    lone_witness(s, true, |s, a| {
        s.kill(a);
        s.damage(a, s.group, 20, Damage::Flip);
        Ok(())
    })
}

pub(super) fn witness_cut_short(s: &mut Script<'_>) -> Outcome {
    lone_witness(s, true, |s, a| {
        s.until(&format!("node {a} has noted how long its log is"), |s| s.state(a).mark.0 == 20)?;
        s.kill(a);
        s.damage(a, s.group, 20, Damage::Truncate);
        Ok(())
    })
}

pub(super) fn unsynced_backup(s: &mut Script<'_>) -> Outcome {
    let [a, b, c] = s.cast();
    s.write(10)?;
    s.kill(c);
    s.cluster.run_for(2 * SECOND)?;
    s.impose("slow-disk", &format!("syncs on node {b} hang"), [Trouble::SlowDisk(b, 10 * SECOND)]);
    let pending = s.send();
    s.until(&format!("node {b} has written a record"), |s| s.log(b).head().0 == 11)?;
    s.kill(b);
    let synced =
        |s: &Script<'_>| StoredLog::of(&durable(&s.cluster.stage.disks[b]), s.group).head().0;
    s.expect(synced(s) == 10, "the record is only in its page cache")?;
    s.lift("its disk works again");
    s.start(&[b]);
    s.acknowledged(pending)?;
    s.expect(synced(s) == 11, &format!("the record is acknowledged, and node {b} has synced it"))?;
    s.end_nodes(&[b], Death::PowerCut);
    s.start(&[b, c]);
    if s.is_replicated() {
        s.await_health()?;
    }
    s.kill(a);
    s.write(10).map(drop)
}

pub(super) fn idle_suspect(s: &mut Script<'_>) -> Outcome {
    let [a, b, _] = s.cast();
    s.write(20)?;
    // A power cut gives a `persisted` replica no cause to suspect itself.
    s.end_nodes(&[b], if s.is_replicated() { Death::PowerCut } else { Death::Wipe });
    s.start(&[b]);
    s.until(&format!("node {b} is suspect"), |s| s.state(b).suspicion.is_some())?;
    s.until("it is trusted again, though nobody has written", |s| s.state(b).suspicion.is_none())?;
    s.await_health()?;
    s.kill(a);
    let took = s.write(20)?;
    s.expect(took < SECOND, "the failover took less than a second")
}

pub(super) fn restarted_voter(s: &mut Script<'_>) -> Outcome {
    let [a, ..] = s.cast();
    s.write(10)?;
    s.isolate(a);
    s.impose(
        "pause",
        &format!("node {a} is paused, so it still believes that it leads"),
        [Trouble::Paused(a)],
    );
    s.write(10)?;
    let primary = s.primary();
    let voter = s.peers(a).into_iter().find(|&node| node != primary).expect("there are three");
    let view = s.state(voter).view;
    s.kill(primary);
    s.kill(voter);
    s.start(&[voter]);
    s.until(&format!("node {voter}, which voted for view {view}, is back"), |s| {
        s.cluster.processes[voter].serves
    })?;
    s.lift(&format!("node {a} wakes up, and reaches it"));
    s.write(10)?;
    let now = s.state(a).view;
    s.expect(
        now > view && s.state(voter).view >= now,
        &format!("they have gone on to view {now}, not back to view 0"),
    )
}

pub(super) fn quiet_restart(s: &mut Script<'_>) -> Outcome {
    s.write(30)?;
    s.end_nodes(&[0, 1, 2], Death::Kill);
    s.start(&[0, 1, 2]);
    let log = s.read(ReadLog::new(0))?;
    s.expect(log.records.len() == 30, "nobody writes, and a new reader gets all 30 records")
}
