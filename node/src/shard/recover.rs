//! Brings a node's groups back from its disk.
//!
//! The order is what makes a crash during recovery harmless: first judge every log without
//! touching it, then make the verdicts durable, then repair the logs, and only then record that
//! the page cache can be trusted again.

use std::collections::BTreeMap;

use stamplog_storage::{DataDir, GroupId, GroupRecord, Journal, Log, Replay, Scan};
use stamplog_vsr::{OpNumber, StoredLog, Suspicion};

use super::checkpoint::weight;
use super::shard_of;
use crate::NodeError;
use crate::machine::{Machine, Partition};

/// What one shard starts with.
pub(super) struct Recovered {
    pub(super) journal: Journal,
    pub(super) groups: BTreeMap<GroupId, Opened>,
    /// Deletions that a stop interrupted.
    pub(super) deleting: Vec<GroupId>,
    pub(super) deleted_through: u64,
}

/// A group whose log is synced and ready.
pub(super) struct Opened {
    pub(super) record: GroupRecord,
    pub(super) log: Log,
    pub(super) replayed: Replayed,
}

/// What was derived from a log's checkpoint and tail.
pub(super) struct Replayed {
    pub(super) machine: Machine,
    pub(super) stored: StoredLog,
    /// The weight of the entries after the checkpoint.
    pub(super) tail_weight: u64,
}

pub(super) fn recover(dir: &DataDir, shards: usize) -> Result<Vec<Recovered>, NodeError> {
    let no_journal = || NodeError::NoJournal { dir: dir.path().into() };
    let mut state = Journal::recover(dir)?.ok_or_else(no_journal)?;
    let page_cache_survived = dir.page_cache_survived();

    let mut scans = BTreeMap::new();
    for (&group, record) in state.groups.iter_mut().filter(|(_, record)| !record.deleting) {
        let (scan, replayed) = replay(dir, group, record.state.commit)?;
        let before = record.state;
        record.state =
            before.after_restart(record.durability, scan.head, scan.ending, page_cache_survived);
        let found = || scan.damage.clone().unwrap_or(format!("it ends at op {}", scan.head.op));
        // Cutting the log at the damage would destroy the only copy of what follows it.
        let damaged = record.state.suspicion == Some(Suspicion::Damaged);
        if damaged && record.configuration.nodes().len() == 1 {
            let (dir, group) = (dir.path().into(), group.to_string());
            return Err(NodeError::OnlyCopyDamaged { dir, group, damage: found() });
        }
        if record.state.suspicion != before.suspicion {
            tracing::warn!(%group, "this replica may have lost entries, and is suspect: {}", found());
        }
        scans.insert(group, (scan, replayed));
    }

    let journals = Journal::start(dir, &state, shards, |group| shard_of(group, shards))?;
    let deleted_through = state.deleted_through;
    let start = |journal| Recovered {
        journal,
        groups: BTreeMap::new(),
        deleting: Vec::new(),
        deleted_through,
    };
    let mut recovered: Vec<_> = journals.into_iter().map(start).collect();
    for (group, record) in state.groups {
        let shard = &mut recovered[shard_of(group, shards)];
        match scans.remove(&group) {
            Some((scan, replayed)) => {
                let log = scan.open(record.state.mark, record.segment_bytes)?;
                shard.groups.insert(group, Opened { record, log, replayed });
            }
            None => shard.deleting.push(group),
        }
    }
    dir.record_page_cache()?;
    Ok(recovered)
}

/// Opens the empty log of a group that is not in the journal.
pub(super) fn open_new(
    dir: &DataDir,
    group: GroupId,
    record: GroupRecord,
) -> Result<Opened, NodeError> {
    let (scan, replayed) = replay(dir, group, OpNumber(0))?;
    if scan.head.op > OpNumber(0) {
        let cause = "it has entries that the journal knows nothing of; move them away".to_owned();
        return Err(NodeError::Unreadable { group: group.to_string(), cause });
    }
    Ok(Opened { log: scan.open(OpNumber(0), record.segment_bytes)?, record, replayed })
}

fn replay(dir: &DataDir, group: GroupId, commit: OpNumber) -> Result<(Scan, Replayed), NodeError> {
    let mut replayed =
        Replayed { machine: Machine::new(group), stored: StoredLog::default(), tail_weight: 0 };
    let mut outcome = Ok(());
    let scan = Log::scan(dir, group, |item| {
        if outcome.is_ok() {
            outcome = replayed.take(item, commit);
        }
    })?;
    outcome.map_err(|cause| NodeError::Unreadable { group: group.to_string(), cause })?;
    replayed.stored.views = scan.views.clone();
    Ok((scan, replayed))
}

impl Replayed {
    fn take(&mut self, item: Replay<'_>, commit: OpNumber) -> Result<(), String> {
        match item {
            Replay::Checkpoint { position, state } => {
                self.machine = Machine::Partition(Partition::restore(state)?);
                self.stored.commit = position;
            }
            Replay::Entry(entry) => {
                self.tail_weight += weight(entry);
                self.machine.on_append(entry);
                if entry.op <= commit {
                    self.machine.on_commit(entry.op)?;
                    self.stored.commit = entry.position();
                } else {
                    self.stored.uncommitted.push(entry.extent());
                }
            }
        }
        Ok(())
    }
}
