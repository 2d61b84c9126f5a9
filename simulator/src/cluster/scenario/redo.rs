//! Scenarios in which records are durable only in a redo log.

use super::script::{SECOND, Script};
use crate::cluster::control::Outcome;
use crate::cluster::disks::{StoredLog, durable, is_redo};
use crate::cluster::nodes::Death;

pub(super) fn cut_then_power_cut(s: &mut Script<'_>) -> Outcome {
    let [a, ..] = s.cast();
    let disk = s.cluster.stage.disks[a].clone();
    s.write(5)?;
    s.isolate(a);
    let pending = s.send();
    s.until(&format!("node {a} makes a record durable that it cannot commit"), |s| {
        StoredLog::of(&durable(&disk), s.group).head().0 == 6
    })?;
    let stale = s.log(a).entries[5].entry.clone();
    let is_redone = StoredLog::of(&disk.synced_view(), s.group).head().0 < 6;
    s.expect(is_redone, "only its redo log has synced that record")?;
    s.acknowledged(pending)?;
    // These fill the segment, so they take a real sync, and no later record covers the stale one.
    s.write(40)?;
    s.reconnect(a);
    s.until(&format!("node {a} has cut the record, and has synced the new primary's"), |s| {
        s.state(a).mark.0 == 46
    })?;
    s.end_nodes(&[a], Death::PowerCut);
    let log = StoredLog::of(&durable(&disk), s.group);
    let is_gone = log.head().0 == 46 && log.entries.iter().all(|stored| stored.entry != stale);
    s.expect(is_gone, "a replay of its redo log does not bring the record back")?;
    s.start(&[a]);
    s.write(5).map(drop)
}

pub(super) fn rot(s: &mut Script<'_>) -> Outcome {
    let [a, b, _] = s.cast();
    let disk = s.cluster.stage.disks[b].clone();
    s.write(20)?;
    s.cluster.run_for(SECOND / 10)?;
    s.end_nodes(&[b], Death::PowerCut);
    let (path, _) = disk.files().into_iter().find(|(path, _)| is_redo(path)).expect("it has one");
    // The first frame's header, so that nothing says whose records it had.
    disk.flip_byte(&path, 50).expect("the file has a frame");
    s.say(&format!("a bit flips in the first frame of the redo log of node {b}"));
    s.isolate(b);
    s.start(&[b]);
    s.until(&format!("node {b} is suspect"), |s| s.state(b).suspicion.is_some())?;
    s.reconnect(b);
    s.await_health()?;
    s.kill(a);
    s.write(5).map(drop)
}
