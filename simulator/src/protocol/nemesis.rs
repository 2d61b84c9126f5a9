//! Chooses faults, their victims and their moments, and ends them after a while.

mod damage;
mod links;

use rand::seq::SliceRandom;
use stamplog_vsr::{Input, NodeId, Role};

use super::agenda::{TICK, Time};
use super::node::{Device, Pause};
use super::plan::pick;
use super::world::{Season, World};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    Kill,
    KillEverywhere,
    PowerCut,
    PowerCutEverywhere,
    CrashInDiskCall,
    Stop,
    Pause,
    ShardHang,
    TickJump,
    Isolate,
    Split,
    OneWay,
    Bridge,
    Flap,
    SlowLink,
    Reset,
    FlipBit,
    RotEverywhere,
    RotAtFork,
    TruncateFile,
    RemoveFile,
    LoseJournal,
    Wipe,
    LoseQuorum,
    FailSync,
    FullDisk,
    SlowDisk,
    HungDisk,
    NoDescriptors,
}

/// Each kind, and the most weight that a seed gives it.
pub(super) const FAULTS: &[(Fault, usize)] = &[
    (Fault::Kill, 4),
    (Fault::KillEverywhere, 1),
    (Fault::PowerCut, 4),
    (Fault::PowerCutEverywhere, 2),
    (Fault::CrashInDiskCall, 4),
    (Fault::Stop, 2),
    (Fault::Pause, 2),
    (Fault::ShardHang, 2),
    (Fault::TickJump, 2),
    (Fault::Isolate, 4),
    (Fault::Split, 3),
    (Fault::OneWay, 3),
    (Fault::Bridge, 2),
    (Fault::Flap, 2),
    (Fault::SlowLink, 2),
    (Fault::Reset, 2),
    (Fault::FlipBit, 8),
    (Fault::RotEverywhere, 2),
    (Fault::RotAtFork, 1),
    (Fault::TruncateFile, 4),
    (Fault::RemoveFile, 3),
    (Fault::LoseJournal, 1),
    (Fault::Wipe, 4),
    (Fault::LoseQuorum, 2),
    (Fault::FailSync, 3),
    (Fault::FullDisk, 2),
    (Fault::SlowDisk, 2),
    (Fault::HungDisk, 3),
    (Fault::NoDescriptors, 2),
];

/// When a replica is most exposed. Faults at random times would seldom hit these.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Moment {
    Start,
    ViewChange,
    ViewStart,
    Transfer,
    Cut,
    Sync,
    Commit,
    Trust,
    Damage,
    Repair,
    Rebase,
    Sleep,
    Waking,
}

pub(super) const MOMENTS: &[Moment] = {
    use Moment::*;
    &[
        Start, ViewChange, ViewStart, Transfer, Cut, Sync, Commit, Trust, Damage, Repair, Rebase,
        Sleep, Waking,
    ]
};

impl World {
    pub(super) fn schedule_fault(&mut self) {
        let delay = self.up_to(2 * self.plan.mix.interval);
        self.after(delay, |world| {
            if world.season == Season::Faults {
                let victim =
                    world.primary().filter(|_| world.chance(0.3)).unwrap_or(world.any_node());
                world.strike(victim);
                world.schedule_fault();
            }
        });
    }

    /// The node that serves in the latest view.
    pub(super) fn primary(&self) -> Option<NodeId> {
        let serving = self.nodes().filter(|&node| self[node].role() == Some(Role::Primary));
        serving.max_by_key(|&node| self[node].running().map(|group| group.replica.view()))
    }

    /// Leaves the primary half working, for the standstill. One that is dead is easy to replace.
    pub(super) fn cripple_primary(&mut self) {
        use Fault::*;
        let Some(primary) = self.primary() else { return };
        for _ in 0..self.up_to(3) {
            let faults = [
                OneWay,
                OneWay,
                Split,
                Flap,
                HungDisk,
                HungDisk,
                FullDisk,
                NoDescriptors,
                ShardHang,
            ];
            let fault = pick(&mut self.random, &faults);
            self.inject(primary, fault);
        }
    }

    /// Perhaps strikes just after this moment, at `node` or at another.
    pub(super) fn aim(&mut self, node: NodeId, moment: Moment) {
        let mix = &self.plan.mix;
        let chance = match moment {
            Moment::Sync | Moment::Commit => mix.aim / 4.0,
            Moment::Cut | Moment::Damage | Moment::Repair => mix.aim * 2.0,
            _ => mix.aim,
        };
        if !mix.moments.contains(&moment) || self.now() < self.next_aim || !self.chance(chance) {
            return;
        }
        self.next_aim = self.now() + TICK;
        let longest = pick(&mut self.random, &[0, self.plan.disk_time, 2 * TICK]);
        let delay = self.up_to(longest);
        let others = [
            self.any_node(),
            self.plan.configuration.primary(
                self[node].record().map_or_else(Default::default, |record| record.state.view),
            ),
        ];
        let victim = if self.chance(0.6) { node } else { pick(&mut self.random, &others) };
        self.after(delay, move |world| {
            if world.season == Season::Faults {
                world.strike(victim);
            }
        });
    }

    /// Logs differ only for moments, so that fault is always aimed.
    pub(super) fn aim_at_fork(&mut self, node: NodeId) {
        if self.plan.mix.faults.contains(&Fault::RotAtFork)
            && self.now() >= self.next_aim
            && self.checker.fork_of(node).is_some()
        {
            self.next_aim = self.now() + TICK;
            let delay = self.up_to(3 * TICK);
            self.after(delay, move |world| {
                if world.season == Season::Faults {
                    world.inject(node, Fault::RotAtFork);
                }
            });
        }
    }

    pub(super) fn aim_at_start(&mut self, node: NodeId) {
        if self.plan.mix.faults.contains(&Fault::CrashInDiskCall) && self.chance(0.3) {
            self.arm_crash(node, 40);
        }
    }

    /// How long a fault lasts. Some are over at once, and a few outlast several others.
    pub(super) fn outage(&mut self) -> Time {
        let usual = self.plan.mix.outage;
        let longest = pick(&mut self.random, &[TICK, usual, usual, usual, usual, 4 * usual]);
        1 + self.up_to(longest)
    }

    fn cure_later(&mut self, cure: impl FnOnce(&mut Self) + 'static) {
        let delay = self.outage();
        self.after(delay, |world| {
            if world.season == Season::Faults {
                cure(world);
            }
        });
    }

    fn note(&mut self, node: NodeId, name: &'static str) {
        self.trace.fault(node, name, format_args!(""));
    }

    fn strike(&mut self, node: NodeId) {
        let fault = pick(&mut self.random, &self.plan.mix.faults);
        self.inject(node, fault);
    }

    fn inject(&mut self, node: NodeId, fault: Fault) {
        self.examine_logs();
        let (is_up, is_awake) = (self[node].process.is_some(), self[node].is_awake());
        match fault {
            Fault::Kill if is_up => self.crash([node], "kill", false),
            Fault::KillEverywhere => self.crash(self.nodes(), "kill", false),
            Fault::PowerCut => self.crash([node], "power cut", true),
            Fault::PowerCutEverywhere => self.crash(self.nodes(), "power cut", true),
            Fault::CrashInDiskCall => self.arm_crash(node, 8),
            Fault::Stop if is_awake && !self[node].is_stopping() => {
                self.note(node, "stop");
                self.on_node(node, |world| world.begin_stop(node));
            }
            Fault::Pause if is_awake => self.pause(node, "pause", Pause::Process),
            Fault::ShardHang if is_awake => {
                // Often later than a backup that is awake gives up, so that this is tested too.
                let unnoticed = self.up_to(6 * self.plan.limits.silence_ticks * TICK);
                self.pause(node, "hung shard", Pause::Shard(self.now() + unnoticed));
            }
            Fault::TickJump if is_awake => {
                let ticks = 2 + self.up_to(3 * self.plan.limits.silence_ticks);
                self.trace.fault(node, "clock jump", format_args!(" of {ticks} ticks"));
                self.on_node(node, |world| {
                    (0..ticks).try_for_each(|_| world.step(node, Input::Tick))
                });
            }
            Fault::Kill | Fault::Stop | Fault::Pause | Fault::ShardHang | Fault::TickJump => {}
            Fault::Isolate
            | Fault::Split
            | Fault::OneWay
            | Fault::Bridge
            | Fault::Flap
            | Fault::SlowLink
            | Fault::Reset => self.strike_links(node, fault),
            Fault::FlipBit | Fault::TruncateFile | Fault::RemoveFile => self.damage(node, fault),
            Fault::RotEverywhere => {
                self.nodes().for_each(|node| self.damage(node, Fault::FlipBit));
                if self.chance(0.5) {
                    self.crash(self.nodes(), "kill", false);
                }
            }
            Fault::RotAtFork => self.rot_at_fork(node),
            Fault::LoseJournal => self.lose_journal(node),
            Fault::Wipe => self.strike_wipe(node),
            Fault::LoseQuorum if self.plan.mix.over_budget => self.lose_quorum(),
            Fault::LoseQuorum => {}
            Fault::FailSync => {
                self.note(node, "failed sync");
                self[node].disk.fail_next_sync();
                self[node].ailments.sync_will_fail = true;
            }
            Fault::FullDisk => {
                self[node].harm.head_note = true;
                let room = self.up_to(12 * (self.plan.workload.payload_bytes as u64 + 64));
                self.trace.fault(node, "full disk", format_args!(", but for {room} bytes"));
                self[node].disk.set_capacity(self[node].disk.used_bytes() + room);
                self.cure_disk_later(node);
            }
            Fault::SlowDisk => {
                self.note(node, "slow disk");
                self[node].ailments.slowness = self.up_to(10 * TICK);
                self.cure_disk_later(node);
            }
            Fault::HungDisk => {
                let device =
                    pick(&mut self.random, &[Device::Journal, Device::Syncs, Device::Reads]);
                self.trace.fault(node, "hung disk", format_args!(": {device:?}"));
                self[node].ailments.hung = Some(device);
                self.cure_disk_later(node);
            }
            Fault::NoDescriptors => {
                self[node].harm.head_note = true;
                self.note(node, "no descriptors");
                self[node].disk.set_out_of_descriptors(true);
                self.cure_disk_later(node);
            }
        }
    }

    fn crash(
        &mut self,
        nodes: impl IntoIterator<Item = NodeId>,
        name: &'static str,
        loses_power: bool,
    ) {
        for node in nodes {
            self.note(node, name);
            self.end_process(node, loses_power);
        }
    }

    fn arm_crash(&mut self, node: NodeId, within_calls: u64) {
        self[node].harm.head_note = true;
        let calls = self.up_to(within_calls);
        self[node].disk.crash_after(calls);
        self[node].ailments.crash = Some(self.chance(0.5));
    }

    fn pause(&mut self, node: NodeId, name: &'static str, pause: Pause) {
        self.note(node, name);
        self[node].process().pause = Some(pause);
        self.cure_later(move |world| world.resume(node));
    }

    pub(super) fn resume(&mut self, node: NodeId) {
        if self[node].is_paused() {
            self.trace.tell(node, format_args!("resumes"));
            self[node].process().pause = None;
            let mut backlog = std::mem::take(&mut self[node].process().backlog);
            // Clients, peers and the disk have queues of their own, and any may be read first.
            if self.plan.mix.reorders {
                backlog.shuffle(&mut self.random);
            }
            for event in backlog {
                self.agenda.after(0, event);
            }
        }
    }

    fn cure_disk_later(&mut self, node: NodeId) {
        self.cure_later(move |world| {
            world.trace.tell(node, format_args!("its disk works again"));
            world.cure_disk(node);
        });
    }

    pub(super) fn cure_disk(&mut self, node: NodeId) {
        let machine = &mut self[node];
        (machine.ailments.slowness, machine.ailments.hung) = (0, None);
        machine.disk.set_capacity(u64::MAX);
        machine.disk.set_out_of_descriptors(false);
    }
}
