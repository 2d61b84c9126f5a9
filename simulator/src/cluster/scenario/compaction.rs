//! Scenarios in which a compaction is disturbed.

use std::time::Duration;

use super::script::{SECOND, Script};
use crate::cluster::control::Outcome;
use crate::cluster::nodes::{Death, Life};
use crate::cluster::paths::COMPACTING;
use crate::cluster::plan::Plan;
use crate::cluster::policy::Compaction;
use crate::cluster::trouble::Trouble;
use crate::history::ReadLog;

pub(super) fn eagerly(plan: &mut Plan) {
    plan.policy.compaction =
        Some(Compaction { keys: 20, delay: SECOND, tombstone_time: 2 * SECOND });
}

/// No peer can make up for a loss, and the keys need several passes.
pub(super) fn alone(plan: &mut Plan) {
    let delay = Duration::from_millis(100);
    plan.policy.compaction = Some(Compaction { keys: 20, delay, tombstone_time: SECOND });
    (plan.nodes, plan.replicas, plan.settings.compaction_bytes) = (1, 1, 100);
}

pub(super) fn crashes(s: &mut Script<'_>) -> Outcome {
    for death in [Death::Kill, Death::PowerCut] {
        let mut operations = 0;
        while crash_after(s, operations, death)? {
            operations += 1;
        }
        let is_thorough = operations > 20 && s.reached("compaction-multi-pass") > 0;
        s.expect(is_thorough, &format!("{death:?}: a pass is over after {operations} operations"))?;
    }
    Ok(())
}

/// Says whether the crash came before a second pass had begun.
fn crash_after(s: &mut Script<'_>, operations: u64, death: Death) -> Outcome<bool> {
    let passes = s.reached(COMPACTING);
    s.write(8)?;
    s.until("a compaction begins", |s| s.reached(COMPACTING) > passes)?;
    let passes = s.reached(COMPACTING);
    s.cluster.stage.disks[0].crash_after(operations);
    let at_latest = s.cluster.now() + SECOND;
    s.cluster.processes[0].life = Life::Doomed { death, at_latest, downtime: Duration::MAX };
    let what = format!("{death:?} after {operations} more operations on the disk");
    s.cluster.announce("crash-in-compaction", &what);
    s.until(&what, |s| matches!(s.cluster.processes[0].life, Life::Down { .. }))?;
    let was_in_time = s.reached(COMPACTING) == passes;

    s.cluster.check_disks()?;
    s.start(&[0]);
    s.read(ReadLog::new(0))?;
    s.until("the compaction is carried out", |s| {
        s.log(0).entries.iter().all(|stored| stored.records().next().is_none())
    })?;
    s.cluster.check_disks()?;
    Ok(was_in_time)
}

/// A quiet primary orders the removal of its own tombstones only once.
pub(super) fn late_backup(s: &mut Script<'_>) -> Outcome {
    let [a, _, c] = s.cast();
    let tombstones = |s: &Script<'_>, node| {
        let compacted = s.log(node).base.compacted;
        compacted.iter().flat_map(|it| it.records()).filter(|(_, it)| it.value.is_none()).count()
    };
    s.write(15)?;
    let delay = Duration::from_millis(300);
    s.impose("slow-disk", &format!("the disk of node {c} is slow"), [Trouble::SlowDisk(c, delay)]);
    s.until(&format!("node {a} has compacted, and keeps tombstones"), |s| tombstones(s, a) > 0)?;
    s.until(&format!("later, so has node {c}"), |s| tombstones(s, c) > 0)?;
    s.lift("its disk is quick again");
    s.until("the tombstones are gone from both", |s| tombstones(s, a) + tombstones(s, c) == 0)
}
