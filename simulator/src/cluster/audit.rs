//! The promises that only the disks can show to be kept.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use stamplog_storage::GroupId;
use stamplog_vsr::{Entry, HardState, NodeId, OpNumber};

use super::disks::{Redone, Stored, StoredBase, StoredLog, durable};
use super::stage::Stage;
use super::survey::Survey;
use super::workload::content;

#[derive(Default)]
pub(super) struct Audit {
    /// What each node's synced journal last said of each group, by the epoch that added it.
    states: BTreeMap<(usize, GroupId, u64), HardState>,
    /// The counter of the last base that was shown to the history.
    bases: BTreeMap<(usize, GroupId), u64>,
}

impl Audit {
    /// A node's journal was wiped, or lost a frame that only one of its copies had.
    pub(super) fn forget(&mut self, node: usize) {
        self.states.retain(|(other, ..), _| *other != node);
        self.bases.retain(|(other, _), _| *other != node);
    }

    /// Checks that no view has fallen, that the replicas agree on every committed op, and that no
    /// redo record counts whose entry has been replaced.
    pub(super) fn check(&mut self, stage: &Stage) -> Result<(), String> {
        let mut committed = BTreeMap::<(GroupId, OpNumber), (usize, Entry)>::new();
        for (node, journal) in Survey::take(stage).journals.into_iter().enumerate() {
            let disk = durable(&stage.disks[node]);
            // A replay would overwrite the very entries that contradict its records.
            let unreplayed = stage.disks[node].synced_view();
            let redone = Redone::all(&unreplayed);
            for (group, record) in journal.unwrap_or_default().groups {
                if record.deleting || !stage.ledger.borrow().lasting_groups().any(|it| it == group)
                {
                    continue;
                }
                let now = record.state;
                let since =
                    record.configuration.member(NodeId(node as u32)).expect("it is a member").since;
                let before = self.states.insert((node, group, since), now).unwrap_or_default();
                if now.view < before.view || now.log_view < before.log_view {
                    return Err(format!(
                        "the views of group {group} on node {node} fell from {before:?} to {now:?}"
                    ));
                }
                let StoredLog { base, entries, .. } = StoredLog::of(&disk, group);
                // Over the budget, both copies of the journal may have lost the latest epoch.
                let counts = |it: &&Redone| {
                    (it.group, it.epoch) == (group, record.redo_epoch)
                        && !stage.ledger.borrow().over_budget
                };
                let before = LazyCell::new(|| StoredLog::of(&unreplayed, group).entries);
                for Redone { entry, .. } in redone.iter().filter(counts) {
                    let differs = |log: &[Stored]| {
                        let at = entry.op.0.checked_sub(base.op.next().0);
                        at.and_then(|at| log.get(at as usize)).is_some_and(|it| it.entry != *entry)
                    };
                    if differs(&entries) || differs(&before) {
                        return Err(format!(
                            "a cut entry is not void in a redo log: op {} of group {group} on node {node}",
                            entry.op
                        ));
                    }
                }
                if base.is_whole
                    && self.bases.insert((node, group), base.counter) != Some(base.counter)
                {
                    show_compacted(stage, node, group, base)?;
                }
                for stored in entries.into_iter().take_while(|stored| stored.entry.op <= now.commit)
                {
                    let place = (group, stored.entry.op);
                    match committed.get(&place) {
                        None => drop(committed.insert(place, (node, stored.entry))),
                        Some((_, entry)) if *entry == stored.entry => {}
                        Some((other, entry)) => {
                            return Err(format!(
                                "nodes {other} and {node} have committed different entries as op {} of group {group}, of the views {} and {}",
                                entry.op, entry.view, stored.entry.view
                            ));
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

/// Has the history judge what a base has kept, which a reader sees only if that replica leads.
fn show_compacted(
    stage: &Stage,
    node: usize,
    group: GroupId,
    base: StoredBase,
) -> Result<(), String> {
    if group.is_internal() {
        return Ok(());
    }
    let place = format!("the base of group {group} on node {node}");
    let mut records = BTreeMap::new();
    for (offset, record) in base.compacted.iter().flat_map(|stored| stored.records()) {
        let id = content::check(stage, &record.key, &record.value, &record.headers);
        records
            .insert(offset, id.map_err(|why| format!("{place} has, at offset {offset}, {why}"))?);
    }
    let (offsets, history) = (base.start..base.end_offset, &mut stage.history.borrow_mut());
    history.on_start(group.partition, base.start);
    history.on_compacted_copy(place, group.partition, offsets, records, base.gaps);
    Ok(())
}

/// The first log that has a flaw, or is shorter than its journal says.
pub(super) fn unrepaired_log(stage: &Stage) -> Option<String> {
    let journals = Survey::take(stage).journals.into_iter().enumerate();
    let mut records = journals.flat_map(|(node, journal)| {
        journal.unwrap_or_default().groups.into_iter().map(move |record| (node, record))
    });
    records.find_map(|(node, (group, record))| {
        let (log, mark) = (StoredLog::of(&stage.disks[node], group), record.state.mark);
        let head = log.head();
        let short = || (head < mark).then(|| format!("log {group} ends at op {head}, not {mark}"));
        let flaw = log.flaw.or_else(short).filter(|_| !record.deleting)?;
        Some(format!("on node {node}, {flaw}"))
    })
}
