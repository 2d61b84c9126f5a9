//! Finds out from a log's files whether its replica can start, and as what.

use stamplog_storage::{BrokenLog, DataDir, GroupId, GroupRecord, Log, Replay, Scan};
use stamplog_vsr::{OpNumber, Position, StoredLog};

use super::checkpoint::weight;
use crate::NodeError;
use crate::machine::Machine;

/// What a log's files mean, and the record that says so.
pub(super) struct Judged {
    pub(super) record: GroupRecord,
    pub(super) verdict: Verdict,
}

pub(super) enum Verdict {
    Open(Box<Scanned>),
    Wait(Box<Broken>),
}

/// A log that cannot be read to its end.
pub(super) struct Broken {
    pub(super) log: BrokenLog,
    pub(super) damage: String,
    /// How much of what can be read is known to be committed.
    pub(super) commit: Position,
}

pub(super) struct Scanned {
    scan: Scan,
    replayed: Replayed,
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

/// Reads a log's tail, and changes nothing. If it stops at a hole other than `give_up_at`, the
/// replica waits for a repair.
pub(super) fn judge(
    dir: &DataDir,
    group: GroupId,
    record: GroupRecord,
    page_cache_survived: bool,
    give_up_at: Option<OpNumber>,
) -> Result<Judged, NodeError> {
    let before = record.state;
    let (scan, replayed) = replay(dir, group, before.commit)?;
    let (head, owed) = (scan.head.op, scan.owed(before.mark, page_cache_survived));
    let found = scan.damage.clone().unwrap_or_else(|| {
        format!(
            "the log in {} ends at op {head}, and was written through op {owed}",
            scan.path().display(),
        )
    });
    // A cut would destroy the only copy of whatever follows, or hide that something is gone.
    let is_only_copy_short = head < owed && record.configuration.nodes().len() == 1;
    let waits = scan.stopped_at_hole(before.mark, page_cache_survived) || is_only_copy_short;
    if waits && give_up_at != Some(head.next()) {
        let record = GroupRecord { state: before.before_repair(page_cache_survived), ..record };
        let log = scan.into_broken(page_cache_survived)?;
        let broken = Broken { log, damage: found, commit: replayed.stored.commit };
        return Ok(Judged { record, verdict: Verdict::Wait(Box::new(broken)) });
    }
    let ending = scan.judged_ending(page_cache_survived);
    let state = before.after_restart(record.durability, scan.head, ending, page_cache_survived);
    if state.suspicion != before.suspicion {
        let found = scan.damage.clone().unwrap_or(format!("it ends at op {head}"));
        tracing::warn!(%group, "this replica may have lost entries, and is suspect: {found}");
    }
    let verdict = Verdict::Open(Box::new(Scanned { scan, replayed }));
    Ok(Judged { record: GroupRecord { state, ..record }, verdict })
}

impl Scanned {
    /// `record` is the judged one, and is durable.
    pub(super) fn open(self, record: GroupRecord) -> Result<Opened, NodeError> {
        let log = self.scan.open(record.state.mark, record.segment_bytes)?;
        Ok(Opened { record, log, replayed: self.replayed })
    }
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
    Scanned { scan, replayed }.open(record)
}

fn replay(dir: &DataDir, group: GroupId, commit: OpNumber) -> Result<(Scan, Replayed), NodeError> {
    let mut replayed =
        Replayed { machine: Machine::new(group), stored: StoredLog::default(), tail_weight: 0 };
    let mut outcome = Ok(());
    let scan = Log::scan(dir, group, |item| {
        if outcome.is_ok() {
            outcome = replayed.take(group, item, commit);
        }
    })?;
    if let (Machine::Partition(partition), Some(base)) = (&mut replayed.machine, &scan.base_state) {
        outcome = outcome.and(partition.keep_start_of(base));
    }
    outcome.map_err(|cause| NodeError::Unreadable { group: group.to_string(), cause })?;
    replayed.stored.views = scan.views.clone();
    Ok((scan, replayed))
}

impl Replayed {
    fn take(&mut self, group: GroupId, item: Replay<'_>, commit: OpNumber) -> Result<(), String> {
        match item {
            Replay::Checkpoint { position, state } => {
                self.machine = Machine::restore(group, state)?;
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
