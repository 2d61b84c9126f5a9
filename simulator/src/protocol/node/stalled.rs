//! A replica that a hole keeps from starting, and its start once the hole is filled or given up.

use stamplog_storage::{BrokenLog, GroupRecord, OpenError};
use stamplog_vsr::{Input, NodeId, OpNumber, Waiver, WriteId};

use super::jobs::Awaiting;
use super::process::Phase;
use super::start::{Scanned, Verdict};
use super::{Device, Machine, Slot, survivable};
use crate::protocol::check::Promise;
use crate::protocol::nemesis::Moment;
use crate::protocol::paths;
use crate::protocol::world::{Outcome, World};

pub(super) struct Stalled {
    pub(super) record: GroupRecord,
    pub(super) stage: Stage,
    /// As the start that first met the hole found it.
    page_cache_survived: bool,
    give_up_at: Option<OpNumber>,
    /// The operator's decision that it starts with.
    waiver: Option<Waiver>,
    last_id: WriteId,
}

pub(super) enum Stage {
    Waiting(Box<BrokenLog>),
    /// The log is scanned again at the next tick.
    Due,
    Busy,
    /// The verdict is on its way to the journal.
    Judged(Box<Scanned>),
}

impl Stalled {
    pub(super) fn new(record: GroupRecord, stage: Stage, page_cache_survived: bool) -> Box<Self> {
        Box::new(Self {
            record,
            stage,
            page_cache_survived,
            give_up_at: None,
            waiver: None,
            last_id: WriteId(0),
        })
    }
}

impl Machine {
    fn stalled(&mut self) -> &mut Stalled {
        match &mut self.process().slot {
            Slot::Stalled(stalled) => stalled,
            Slot::Running(_) => panic!("the replica is running"),
        }
    }
}

impl World {
    pub(super) fn tick_stalled(&mut self, node: NodeId) {
        let process = self[node].process();
        let Slot::Stalled(stalled) = &mut process.slot else { return };
        match &stalled.stage {
            Stage::Waiting(log) => drop(process.holes.insert(log.stop())),
            Stage::Due if process.phase == Phase::Running => {
                process.holes.clear();
                stalled.stage = Stage::Busy;
                let (dir, record) = (process.dir.clone(), stalled.record.clone());
                let (survived, give_up_at) = (stalled.page_cache_survived, stalled.give_up_at);
                let judge =
                    move |world: &mut Self| world.judge(node, &dir, record, survived, give_up_at);
                self.offload(node, Device::Reads, judge, move |world, result| {
                    if let Some((record, verdict)) = world.or_later(node, result)? {
                        world.on_judged(node, record, verdict);
                    }
                    Ok(())
                });
            }
            _ => {}
        }
    }

    fn on_judged(&mut self, node: NodeId, record: GroupRecord, verdict: Verdict) {
        self[node].stalled().record = record.clone();
        self[node].stalled().stage = match verdict {
            Verdict::Wait(log) => Stage::Waiting(log),
            Verdict::Open(scanned) => {
                self[node].process().journal.put(record, Awaiting::Verdict);
                Stage::Judged(scanned)
            }
        };
    }

    pub(super) fn open_stalled(&mut self, node: NodeId) {
        let stalled = self[node].stalled();
        let Stage::Judged(scanned) = std::mem::replace(&mut stalled.stage, Stage::Busy) else {
            unreachable!("only a judged replica waits for the journal");
        };
        let (record, waiver, last_id) = (stalled.record.clone(), stalled.waiver, stalled.last_id);
        self.offload(
            node,
            Device::Syncs,
            move |_| scanned.open(record),
            move |world, result| {
                let Some(opened) = world.or_later(node, result)? else { return Ok(()) };
                if matches!(world[node].process().phase, Phase::Closing { .. }) {
                    return Ok(());
                }
                world[node].process().slot = world.restart(node, opened, last_id);
                world.tell_of_nodes(node)?;
                waiver.map_or(Ok(()), |waiver| world.step(node, Input::Overrule(waiver)))
            },
        );
        self.aim(node, Moment::Repair);
    }

    /// A step that failed for want of something, such as a file descriptor, starts over.
    fn or_later<T>(&mut self, node: NodeId, result: Result<T, OpenError>) -> Outcome<Option<T>> {
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(OpenError::Write(error)) if error.is_fatal() => return Err(error),
            Err(OpenError::Read(_) | OpenError::Write(_)) => self.trace.reach(paths::START_PUT_OFF),
            Err(error) => self.checker.fail(Promise::Restart, format!("node {node}: {error}")),
        }
        self[node].stalled().stage = Stage::Due;
        Ok(None)
    }

    /// Gives the replica an operator's decision. A stalled one first gives up its hole.
    pub(in crate::protocol) fn overrule(&mut self, node: NodeId, waiver: Waiver) -> Outcome {
        let Slot::Stalled(stalled) = &mut self[node].process().slot else {
            self.flush_soon(node);
            return self.step(node, Input::Overrule(waiver));
        };
        let Stage::Waiting(log) = &stalled.stage else { return Ok(()) };
        let op = log.stop();
        stalled.waiver = Some(waiver);
        self.cut_at_hole(node, op)
    }

    /// Starts the replica again without the entries from `op` on. A running one ends as if killed.
    pub(super) fn cut_at_hole(&mut self, node: NodeId, op: OpNumber) -> Outcome {
        let slot = &mut self[node].process().slot;
        let path = match slot {
            Slot::Running(group) => {
                if group.is_checkpoint_running || survivable(group.log.expose(op))?.is_err() {
                    return Ok(());
                }
                let mut stalled = Stalled::new(group.record.clone(), Stage::Due, true);
                (stalled.give_up_at, stalled.last_id) = (Some(op), group.replica.last_id());
                *slot = Slot::Stalled(stalled);
                self.checker.on_end(node, false);
                paths::CUT_AT_HOLE_RUNNING
            }
            Slot::Stalled(stalled) if matches!(stalled.stage, Stage::Waiting(_)) => {
                (stalled.give_up_at, stalled.stage) = (Some(op), Stage::Due);
                paths::CUT_AT_HOLE_AT_START
            }
            Slot::Stalled(_) => return Ok(()),
        };
        self.trace.reach(path);
        self.trace.tell(node, format_args!("gives up its hole at op {op}"));
        Ok(())
    }
}
