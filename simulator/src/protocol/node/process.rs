//! A process's turns and ticks, and the ways in which it ends.

use stamplog_storage::{DataDir, Journal, WriteError};
use stamplog_vsr::{Input, Message, NodeId, OpNumber};

use super::jobs::JournalWriter;
use super::{Process, Slot};
use crate::protocol::agenda::{TICK, Time};
use crate::protocol::paths;
use crate::protocol::world::{Outcome, World};

const HANDOVER_LIMIT: Time = 10 * TICK;
const CLOSE_LIMIT: Time = 30 * TICK;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Running,
    HandingOver { until: Time },
    Closing { until: Time },
}

impl World {
    pub(super) fn spawn(&mut self, node: NodeId, dir: DataDir, journal: Journal, slot: Slot) {
        self.runs += 1;
        self[node].process = Some(Process {
            run: self.runs,
            pause: None,
            backlog: Vec::new(),
            dir,
            journal: JournalWriter::new(journal),
            slot,
            phase: Phase::Running,
            is_flush_due: false,
            is_short_of_space: false,
            is_out_of_space: false,
            reachable: Default::default(),
            introduced: Default::default(),
            holes: Default::default(),
            is_mending: false,
            last_hole: OpNumber(0),
            rounds: Default::default(),
            scrubbed: OpNumber(0),
            upkeep: Default::default(),
        });
        // No two clocks run alike.
        let period = TICK - 10 + self.up_to(20);
        self.step_after(node, 0, move |world| world.keep_time(node, period));
    }

    fn keep_time(&mut self, node: NodeId, period: Time) -> Outcome {
        self.step_after(node, period, move |world| world.keep_time(node, period));
        self[node].process().journal.is_paused = false;
        self.watch_space(node)?;
        self.watch_peers(node)?;
        self.tick_stalled(node);
        if self[node].is_stalled() && self.chance(1.0 / self.plan.limits.heartbeat_ticks as f64) {
            self.peers_of(node).for_each(|peer| self.send(node, peer, Message::wake()));
        }
        self.scrub(node)?;
        self.mend(node);
        self.keep_up(node);
        self.step(node, Input::Tick)?;
        self.flush(node)
    }

    fn watch_space(&mut self, node: NodeId) -> Outcome {
        let reserve = self.plan.reserve_bytes;
        let process = self[node].process();
        let Ok(available) = process.dir.available_bytes() else { return Ok(()) };
        process.is_out_of_space = available < reserve / 2;
        let is_short = available < reserve;
        if std::mem::replace(&mut process.is_short_of_space, is_short) == is_short {
            return Ok(());
        }
        self.tell_of_willingness(node)
    }

    pub(super) fn tell_of_willingness(&mut self, node: NodeId) -> Outcome {
        let &mut Process { is_short_of_space: full, phase, .. } = self[node].process();
        self.step(node, Input::Full(full))?;
        self.step(node, Input::Willing(phase == Phase::Running && !full))
    }

    /// Ends the turn after a moment, in which more inputs may join it.
    pub(in crate::protocol) fn flush_soon(&mut self, node: NodeId) {
        if !std::mem::replace(&mut self[node].process().is_flush_due, true) {
            let delay = self.up_to(3);
            self.step_after(node, delay, move |world| {
                world[node].process().is_flush_due = false;
                world.flush(node)
            });
        }
    }

    fn flush(&mut self, node: NodeId) -> Outcome {
        if self[node].running().is_some() {
            self.flush_group(node)?;
        }
        self.commit_journal(node);
        self.advance_stop(node)
    }

    /// As on SIGTERM.
    pub(in crate::protocol) fn begin_stop(&mut self, node: NodeId) -> Outcome {
        self[node].process().phase = Phase::HandingOver { until: self.now() + HANDOVER_LIMIT };
        self.tell_of_willingness(node)
    }

    fn advance_stop(&mut self, node: NodeId) -> Outcome {
        let (now, phase) = (self.now(), self[node].process().phase);
        let replica = self[node].running().map(|group| &group.replica);
        match phase {
            Phase::HandingOver { until }
                if now >= until || replica.is_none_or(|replica| !replica.is_handing_over()) =>
            {
                self[node].process().phase = Phase::Closing { until: now + CLOSE_LIMIT };
                self.step(node, Input::Close)?;
                self.flush_soon(node);
            }
            Phase::Closing { until } => {
                let is_closed = replica.is_none_or(|replica| replica.is_closed());
                if is_closed {
                    self.trace.reach_at(node, paths::CLEAN_STOP);
                }
                if is_closed || now >= until {
                    let reboots = self.chance(0.5);
                    self.end_process(node, reboots);
                }
            }
            Phase::Running | Phase::HandingOver { .. } => {}
        }
        Ok(())
    }

    pub(in crate::protocol) fn stop_on_error(&mut self, node: NodeId, error: &WriteError) {
        if self[node].disk.has_crashed() {
            return;
        }
        self.trace.reach(paths::FATAL_ERROR);
        self.trace.tell(node, format_args!("stops: {error}"));
        // A kill may come before the node has noted the failure.
        if self.chance(0.7) {
            self[node].process().dir.distrust_page_cache();
            self[node].may_be_suspect = true;
        }
        self.end_process(node, false);
    }

    /// Ends the processes whose disks have reached their crash points.
    pub(in crate::protocol) fn bury_crashed(&mut self) {
        for node in self.nodes() {
            if let Some(loses_power) = self[node].ailments.crash
                && self[node].disk.has_crashed()
            {
                let name =
                    if loses_power { "power cut in a disk call" } else { "kill in a disk call" };
                self.trace.fault(node, name, format_args!(""));
                self.end_process(node, loses_power);
            }
        }
    }

    /// Ends the process, if there is one, and starts another after a while.
    pub(in crate::protocol) fn end_process(&mut self, node: NodeId, loses_power: bool) {
        let machine = &mut self[node];
        if loses_power {
            machine.disk.power_cut();
            machine.may_be_suspect = true;
        } else {
            machine.disk.kill();
        }
        (machine.process, machine.ailments.crash) = (None, None);
        self.checker.on_end(node, loses_power);
        let downtime = self.outage();
        self.start_after(node, downtime);
    }
}
