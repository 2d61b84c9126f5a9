//! Finds holes, and fills them with what the peers lend, one hole at a time.

use stamplog_storage::{Patch, Patched, ReadError, ReadJob, Seek};
use stamplog_vsr::{
    Input, Lack, NodeId, Offer, Offset, OpNumber, PATIENT_ROUNDS, is_worth_cutting,
};

use super::stalled::Stage;
use super::{Device, Slot, survivable};
use crate::protocol::nemesis::Moment;
use crate::protocol::paths;
use crate::protocol::world::{Outcome, World};

/// One round of the peers, for one hole.
struct Attempt {
    /// The entry that could not be read. The hole may begin before it.
    op: OpNumber,
    hole: OpNumber,
    is_running: bool,
    patch: Patch,
    /// The reason of each peer that was asked.
    lacks: Vec<Lack>,
}

impl World {
    /// Runs a read, and notices if it rebuilds a damaged index on its way.
    pub(in crate::protocol) fn read<T>(&mut self, node: NodeId, read: impl FnOnce() -> T) -> T {
        let machine = &mut self[node];
        let index = || machine.disk.contents(machine.harm.index.as_ref()?).ok();
        let (before, result) = (index(), read());
        if index() != before {
            machine.harm.index = None;
            self.trace.reach(paths::INDEX_REBUILT);
        }
        result
    }

    /// Notes the hole that a read met, and gives its entry.
    pub(in crate::protocol) fn report_read(
        &mut self,
        node: NodeId,
        error: &ReadError,
    ) -> Option<OpNumber> {
        if matches!(error, ReadError::Trimmed) {
            self.trace.reach(paths::READ_TRIMMED);
        }
        let ReadError::Damaged { hole, .. } = error else { return None };
        if self[node].process().holes.insert(hole.op()) {
            self.trace.tell(node, format_args!("finds a hole at op {}: {error}", hole.op()));
        }
        Some(hole.op())
    }

    pub(super) fn scrub(&mut self, node: NodeId) -> Outcome {
        if self[node].running().is_none() || !self.chance(self.plan.scrub) {
            return Ok(());
        }
        if let Ok(Some(_)) = survivable(self[node].group().log.rescue())? {
            self.trace.reach_at(node, paths::RESCUED);
        }
        let group = self[node].group();
        let (base, commit) = (group.log.base(), group.replica.commit().op);
        if self[node].group().log.first_offset() < base.end_offset && self.chance(0.3) {
            let from = Seek::Offset(Offset(self.up_to(base.end_offset.0 - 1)));
            self.read_committed(node, from, ReadJob::scrub_and_sync, |_, _| {});
        }
        let scrubbed = self[node].process().scrubbed;
        let next = if (base.op..commit).contains(&scrubbed) { scrubbed } else { base.op }.next();
        self.read_committed(
            node,
            Seek::Op(next),
            ReadJob::scrub_and_sync,
            move |world, entries| {
                world[node].process().scrubbed = entries.last().map_or(next, |entry| entry.op);
            },
        );
        Ok(())
    }

    pub(super) fn mend(&mut self, node: NodeId) {
        let process = self[node].process();
        let later = process.holes.range(process.last_hole.next()..).next();
        let Some(&op) = later.or(process.holes.first()).filter(|_| !process.is_mending) else {
            return;
        };
        process.rounds.retain(|op, _| process.holes.contains(op));
        process.last_hole = op;
        let (job, is_running) = match &process.slot {
            // Only another base mends a base.
            Slot::Running(group) if op <= group.log.base().op => return,
            Slot::Running(group) => {
                (group.log.mend_job(op, group.replica.views(), group.replica.head().op), true)
            }
            Slot::Stalled(stalled) => {
                let Stage::Waiting(log) = &stalled.stage else { return };
                (log.mend_job(stalled.record.state.commit), false)
            }
        };
        process.is_mending = true;
        self.offload(
            node,
            Device::Reads,
            move |_| job.run(),
            move |world, result| match result {
                Ok(Some(patch)) => {
                    let attempt =
                        Attempt { op, hole: patch.op(), is_running, patch, lacks: Vec::new() };
                    world.ask_next(node, attempt)
                }
                Ok(None) if is_running => world.on_mended(node, op),
                Ok(None) | Err(_) => {
                    world[node].process().is_mending = false;
                    Ok(())
                }
            },
        );
    }

    fn ask_next(&mut self, node: NodeId, mut attempt: Attempt) -> Outcome {
        let Some(peer) = self.peers_of(node).nth(attempt.lacks.len()) else {
            self[node].process().is_mending = false;
            let waiver = self[node].record().expect("the node is up").state.waiver;
            let lacks: Vec<_> = self.peers_of(node).zip(attempt.lacks).collect();
            let is_worth = is_worth_cutting(&self.plan.configuration, waiver, &lacks);
            let rounds = self[node].process().rounds.entry(attempt.op).or_default();
            *rounds = if is_worth { *rounds + 1 } else { 0 };
            let cuts = *rounds > if attempt.is_running { PATIENT_ROUNDS } else { 0 };
            return if cuts { self.cut_at_hole(node, attempt.hole) } else { Ok(()) };
        };
        let delay = self.up_to(self.plan.network_time);
        self.step_after(node, delay, move |world| {
            let answers = world.can_reach(node, peer) && world[peer].is_awake();
            let Some(offer) = answers.then(|| world.lend(peer, node, attempt.patch.op())).flatten()
            else {
                return world.on_lack(node, attempt, Lack::Unknown);
            };
            let lack = offer.otherwise;
            let apply = move |_: &mut Self| (attempt.patch.apply(&offer), attempt);
            world.offload(node, Device::Syncs, apply, move |world, (patched, attempt)| {
                match survivable(patched)? {
                    Ok(Patched::Part) => {
                        world.trace.reach(paths::MENDED_IN_PART);
                        world.ask_next(node, attempt)
                    }
                    Ok(Patched::Done) => world.on_filled(node, &attempt),
                    Ok(Patched::Nothing) => world.on_lack(node, attempt, lack),
                    Err(_) => world.on_lack(node, attempt, Lack::Unknown),
                }
            });
            Ok(())
        });
        Ok(())
    }

    fn on_lack(&mut self, node: NodeId, mut attempt: Attempt, lack: Lack) -> Outcome {
        if attempt.patch.op() != attempt.hole {
            if attempt.is_running {
                self[node].process().holes.insert(attempt.patch.op());
            }
            return self.on_filled(node, &attempt);
        }
        attempt.lacks.push(lack);
        self.ask_next(node, attempt)
    }

    fn on_filled(&mut self, node: NodeId, attempt: &Attempt) -> Outcome {
        let path = if attempt.is_running { paths::MENDED_RUNNING } else { paths::MENDED_AT_START };
        self.trace.reach(path);
        self.trace.tell(node, format_args!("mends its hole at op {}", attempt.hole));
        self.aim(node, Moment::Repair);
        self.on_mended(node, attempt.op)
    }

    fn on_mended(&mut self, node: NodeId, op: OpNumber) -> Outcome {
        let process = self[node].process();
        process.is_mending = false;
        match &mut process.slot {
            Slot::Running(_) => drop(process.holes.remove(&op)),
            Slot::Stalled(stalled) if matches!(stalled.stage, Stage::Waiting(_)) => {
                stalled.stage = Stage::Due;
            }
            Slot::Stalled(_) => {}
        }
        self.step(node, Input::Mended)
    }

    pub(in crate::protocol) fn lend(
        &mut self,
        node: NodeId,
        to: NodeId,
        op: OpNumber,
    ) -> Option<Offer> {
        let history = |node: NodeId| Some(self[node].record()?.state.waiver.view);
        if history(node) != history(to) {
            return None;
        }
        let mut offer = self.read_offer(node, op, self.plan.offer_bytes)?;
        // Damage ends a read quietly. The asker must not cut its log while this one needs it.
        if let Some(last) = offer.entries.last() {
            self.read_offer(node, last.op.next(), 0);
            if self[node].is_stalled() {
                self.trace.reach(paths::LENT_WHILE_STALLED);
            }
        }
        if offer.otherwise != Lack::Unknown && !self[node].process().holes.is_empty() {
            offer.otherwise = Lack::Lost;
        }
        Some(offer)
    }

    fn read_offer(&mut self, node: NodeId, op: OpNumber, max_bytes: usize) -> Option<Offer> {
        let (job, commit, otherwise) = match &self[node].process().slot {
            Slot::Running(group) => {
                let job = group.log.read_job(Seek::Op(op), group.replica.head().op, max_bytes);
                (job, group.replica.commit().op, group.replica.lack())
            }
            Slot::Stalled(stalled) => {
                let Stage::Waiting(log) = &stalled.stage else { return None };
                let otherwise = if op <= log.stop() { Lack::Lost } else { Lack::Unknown };
                (log.read_job(Seek::Op(op), max_bytes), stalled.record.state.commit, otherwise)
            }
        };
        let none = |otherwise| Offer { entries: Vec::new(), commit: OpNumber(0), otherwise };
        match self.read(node, || job.run()) {
            Ok(entries) => Some(Offer { entries, commit, otherwise }),
            Err(ReadError::Trimmed) => Some(Offer { entries: Vec::new(), commit, otherwise }),
            Err(error) => (self.report_read(node, &error) == Some(op)).then(|| none(Lack::Lost)),
        }
    }
}
