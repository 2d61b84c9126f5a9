//! What a start would make of a log, found by the scan that a start runs.

use stamplog_vsr::{HardState, OpNumber, Suspicion};

use crate::{DataDir, Effect, GroupId, GroupRecord, Log};

#[derive(Clone, Copy)]
pub(super) struct Outlook {
    group: GroupId,
    /// The journal's, if it has a record of the group.
    pub(super) state: Option<HardState>,
    pub(super) suspicion: Option<Suspicion>,
    pub(super) page_cache_survived: bool,
    pub(super) checkpoint: Option<OpNumber>,
    pub(super) drops_checkpoint: bool,
    /// How far the log must reach.
    pub(super) owed: OpNumber,
    /// The last entry that a start reaches, and what it does about damage before and after it.
    head: OpNumber,
    before: Effect,
    after: Effect,
}

impl Outlook {
    pub(super) fn of(
        dir: &DataDir,
        group: GroupId,
        record: Option<&GroupRecord>,
        has_journal: bool,
    ) -> Self {
        let page_cache_survived = dir.page_cache_survived();
        let mut outlook = Self {
            group,
            state: record.map(|record| record.state),
            suspicion: record.and_then(|record| record.state.suspicion),
            page_cache_survived,
            checkpoint: None,
            drops_checkpoint: false,
            owed: record.map_or(OpNumber(0), |record| record.state.mark),
            head: OpNumber(0),
            before: Effect::NodeStops,
            after: Effect::NodeStops,
        };
        // The walk meets, and reports, whatever makes the scan fail.
        let Ok(scan) = Log::scan(dir, group, |_| {}) else { return outlook };
        outlook.head = scan.head.op;
        outlook.checkpoint = scan.layout.checkpoint.map(|(point, _)| point.cursor.op);
        outlook.drops_checkpoint = scan.layout.unusable_checkpoint;
        let Some(GroupRecord { state, durability, configuration, .. }) = record else {
            if has_journal && scan.head.op == OpNumber(0) {
                outlook.after = Effect::CutsTornTail { suspect: false };
            } else if has_journal {
                outlook.before = outlook.without_replica();
                outlook.after = outlook.without_replica();
            }
            return outlook;
        };

        let is_alone = configuration.nodes().len() == 1;
        outlook.owed = scan.owed(state.mark, page_cache_survived);
        let is_short = scan.head.op < outlook.owed;
        let ending = scan.judged_ending(page_cache_survived);
        let at_hole = scan.stopped_at_hole(state.mark, page_cache_survived);
        let next = match at_hole || (is_alone && is_short) {
            true => state.before_repair(page_cache_survived),
            false => state.after_restart(*durability, scan.head, ending, page_cache_survived),
        };
        outlook.suspicion = next.suspicion;
        outlook.before = if is_alone { Effect::ReadsFail } else { Effect::RepairsLater };
        outlook.after = match () {
            () if is_alone && (at_hole || is_short) => outlook.without_replica(),
            () if at_hole => Effect::WaitsForRepair,
            () if is_short => Effect::Refills,
            () => Effect::CutsTornTail { suspect: next.suspicion.is_some() },
        };
        outlook
    }

    /// For compacted records: a start reads none of them, and all are synced.
    pub(super) fn of_compacted(self, last: OpNumber) -> Self {
        Self { state: None, checkpoint: Some(last), owed: last, after: self.before, ..self }
    }

    /// What comes of damage that keeps entry `op` from being read.
    pub(super) fn effect_at(&self, op: OpNumber) -> Effect {
        if op <= self.head { self.before } else { self.after }
    }

    /// What comes of a replica that can never start.
    pub(super) fn without_replica(&self) -> Effect {
        if self.group == GroupId::METADATA { Effect::NodeStops } else { Effect::ReplicaStops }
    }
}
