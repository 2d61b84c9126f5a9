//! Moves a replica's base: stage it, take it up, and sweep, with any fault in between.

use stamplog_storage::{LogView, Snapshot, StagedBase, WriteError};
use stamplog_vsr::{Entry, Input, NodeId, OpNumber, View, ViewTable};

use super::{Device, survivable};
use crate::protocol::agenda::{TICK, Time};
use crate::protocol::check::state_of;
use crate::protocol::nemesis::Moment;
use crate::protocol::paths;
use crate::protocol::world::{Outcome, Season, World};

/// How long a staged base waits for a sync, or for a view change to end.
const ADOPTION_LIMIT: Time = 30 * TICK;

#[derive(Default)]
pub(in crate::protocol) struct Upkeep {
    pub(super) is_busy: bool,
    /// The files of the next base are being written, or wait to be taken up.
    pub(in crate::protocol) is_writing: bool,
    owes_sweep: bool,
}

/// A base to be.
pub(super) struct Draft {
    pub(super) snapshot: Snapshot,
    pub(super) records: Vec<Entry>,
    pub(super) origin: Origin,
}

pub(super) struct Origin {
    pub(super) waiver_view: View,
    pub(super) lender: Option<NodeId>,
    /// The entries that the base stands for. Only the checker looks at them.
    pub(super) prefix: Vec<Entry>,
}

struct Rebase {
    staged: StagedBase,
    views: ViewTable,
    origin: Origin,
    deadline: Time,
}

impl World {
    /// Begins one piece of work. None is always first, so that none that fails holds up the others.
    pub(super) fn keep_up(&mut self, node: NodeId) {
        if self[node].running().is_none() || self[node].process().upkeep.is_busy {
            return;
        }
        if self[node].process().upkeep.owes_sweep && self.chance(0.5) {
            self.sweep(node);
        } else if let Some(op) = self.place_to_trim(node) {
            self.trim(node, op);
        } else {
            self.heal_by_base(node);
        }
    }

    pub(super) fn end_upkeep(&mut self, node: NodeId) -> Outcome {
        let upkeep = &mut self[node].process().upkeep;
        (upkeep.is_busy, upkeep.is_writing) = (false, false);
        Ok(())
    }

    /// After the faults, random trims would hide a replica that nothing else helps.
    fn place_to_trim(&mut self, node: NodeId) -> Option<OpNumber> {
        let group = self[node].running()?;
        let (base, commit) = (group.log.base().op, group.replica.commit().op);
        let op = if self.season != Season::Faults {
            // Orders bring the replicas of a real partition to the same base.
            let damaged = self.machines.iter().filter_map(|machine| {
                let base = machine.running()?.log.base().op;
                machine.process.as_ref()?.holes.contains(&base).then_some(base)
            });
            damaged.filter(|&op| base < op && op <= commit).max().filter(|_| self.chance(0.3))?
        } else if self.chance(self.plan.bases.trim) {
            let op = OpNumber(base.0 + self.up_to(commit.0 - base.0));
            let log = self[node].group().log.view();
            let ends = log.boundaries().map(|end| end.op).take_while(|&end| end <= commit);
            match self.up_to(2) {
                0 => commit,
                1 => ends.last()?,
                _ => op,
            }
        } else {
            return None;
        };
        (op > OpNumber(0)).then_some(op)
    }

    fn trim(&mut self, node: NodeId, op: OpNumber) {
        let prefix = self.checker.log_of(node)[..op.0 as usize].to_vec();
        let (position, state) = (prefix[prefix.len() - 1].position(), state_of(&prefix).into());
        let records = self.checker.records_of(&prefix);
        let group = self[node].group();
        let mut views = group.replica.views().clone();
        views.cut(op);
        let origin = Origin { waiver_view: group.replica.waiver().view, lender: None, prefix };
        let log = group.log.view();
        group.log.flush_index();
        let snapshot = Snapshot { position, views, state };
        self.stage(node, log, Draft { snapshot, records, origin });
    }

    pub(super) fn stage(&mut self, node: NodeId, log: LogView, draft: Draft) {
        let Draft { snapshot, records, origin } = draft;
        let upkeep = &mut self[node].process().upkeep;
        (upkeep.is_busy, upkeep.is_writing, upkeep.owes_sweep) = (true, true, true);
        let views = snapshot.views.clone();
        let stage = move |_: &mut Self| {
            if records.is_empty() {
                return log.stage(&snapshot, None);
            }
            let mut writer = log.begin_compacted()?;
            writer.append(records)?;
            log.stage(&snapshot, writer.finish(Default::default())?)
        };
        self.offload(node, Device::Syncs, stage, move |world, staged| match survivable(staged)? {
            Ok(staged) => {
                let deadline = world.now() + ADOPTION_LIMIT;
                world.adopt(node, Rebase { staged, views, origin, deadline })
            }
            Err(error) => {
                if let Some(hole) = WriteError::hole(&error) {
                    world.trace.reach_at(node, paths::BASE_HIDDEN);
                    world[node].process().holes.insert(hole.op());
                }
                world.end_upkeep(node)
            }
        });
    }

    fn adopt(&mut self, node: NodeId, rebase: Rebase) -> Outcome {
        let Some(group) = self[node].running() else { return self.end_upkeep(node) };
        let (position, replica) = (rebase.staged.position(), &group.replica);
        let replaces_all = position.op > replica.head().op;
        let (is_ours, is_ready) = match replaces_all {
            true => (rebase.origin.lender.is_some(), replica.accepts_base(position, &rebase.views)),
            false => (
                replica.views().view_of(position.op) == rebase.views.last_view(),
                replica.commit().op.min(replica.synced().op) >= position.op,
            ),
        };
        let is_current = rebase.origin.waiver_view == replica.waiver().view;
        if !is_ours || !is_current || self.now() > rebase.deadline {
            self.trace.reach(paths::BASE_OUTDATED);
            return self.end_upkeep(node);
        }
        self.flush_soon(node);
        if is_ready {
            self.rebase(node, rebase, replaces_all)?;
            return self.end_upkeep(node);
        }
        self.trace.reach(paths::BASE_WAITS);
        let delay = 1 + self.up_to(2 * TICK);
        self.step_after(node, delay, move |world| world.adopt(node, rebase));
        if replaces_all { Ok(()) } else { self.step(node, Input::Hasten) }
    }

    fn rebase(&mut self, node: NodeId, rebase: Rebase, replaces_all: bool) -> Outcome {
        let Rebase { staged, origin: Origin { lender, prefix, .. }, .. } = rebase;
        let (position, holes) = (staged.position(), &self[node].process().holes);
        let (op, hole) = (position.op, holes.first().copied());
        let log = &self[node].group().log;
        let path = match lender {
            _ if replaces_all => paths::BASE_INSTALLED,
            Some(_) if hole == Some(log.base().op) => paths::BASE_MENDED,
            Some(_) if hole.is_some_and(|hole| hole <= op) => paths::BASE_OVER_HOLE,
            _ if position == log.head() => paths::TRIMMED_AT_HEAD,
            _ if log.view().boundaries().any(|end| end == position) => paths::TRIMMED_AT_END,
            _ => paths::TRIMMED_INSIDE,
        };
        self.checker.before_rebase(node, &prefix);
        if !matches!(survivable(self[node].group().log.rebase(staged))?, Ok(true)) {
            self.trace.reach(paths::BASE_OUTDATED);
            return Ok(());
        }
        self.checker.on_rebased(node, &prefix);
        self.trace.reach(path);
        self.trace.hash(node, &[op.0]);
        self.trace.tell(node, format_args!("{path}, at op {op}"));
        self[node].process().holes.retain(|&hole| hole > op);
        self.aim(node, Moment::Rebase);
        if replaces_all {
            return self.step(node, Input::Installed(position));
        }
        self.step(node, Input::Trimmed(op))?;
        self.step(node, Input::Mended)
    }

    fn sweep(&mut self, node: NodeId) {
        self[node].process().upkeep.is_busy = true;
        let log = self[node].group().log.view();
        self.offload(
            node,
            Device::Syncs,
            move |_| log.sweep(),
            move |world, result| {
                world[node].process().upkeep.owes_sweep = survivable(result)?.is_err();
                world.aim(node, Moment::Rebase);
                world.end_upkeep(node)
            },
        );
    }
}
