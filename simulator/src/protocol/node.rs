//! A machine, and the process on it that drives one replica as a shard of the real node does.
//!
//! `start` follows the node's `shard/recover.rs` and `shard/judge.rs`, `group` its `shard/group.rs`,
//! `stalled` its `shard/worker/restart.rs`, `repair` its `repair/`, and `upkeep` and `transfer` its
//! `upkeep/`. A change there belongs here too.

mod group;
mod jobs;
mod peers;
mod process;
mod repair;
mod sightings;
mod stalled;
mod start;
mod transfer;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use rand::RngExt;
use stamplog_storage::memory::MemoryDisk;
use stamplog_storage::{DataDir, GroupId, GroupRecord};
use stamplog_vsr::{Incarnation, MAX_REPLICAS, NodeId, OpNumber, Role};

pub(super) use self::group::Group;
pub(super) use self::jobs::Device;
use self::jobs::JournalWriter;
use self::process::Phase;
use self::stalled::Stalled;
pub(super) use self::transfer::read_base;
use self::upkeep::Upkeep;
use super::agenda::Time;
use super::world::{Event, Outcome, Random};

pub(super) const GROUP: GroupId = GroupId { topic: 1, partition: 0 };
pub(super) const DATA_DIR: &str = "/data";
pub(super) const LOG_DIR: &str = "/data/groups/1-0";

/// What outlives a process.
pub(super) struct Machine {
    pub(super) disk: MemoryDisk,
    pub(super) process: Option<Process>,
    pub(super) ailments: Ailments,
    /// The incarnations in its identity.
    pub(super) incarnations: Vec<Incarnation>,
    /// It has started once on this disk, so that its files are all there.
    pub(super) is_founded: bool,
    /// Its journal says so, or would after a start.
    pub(super) may_be_suspect: bool,
    /// Of the files that are kept twice, damage outside the budget hits only the copies with this
    /// extension.
    pub(super) weak_copy: &'static str,
    pub(super) harm: Harm,
}

/// Faults that last until they are cured, across restarts too.
#[derive(Default)]
pub(super) struct Ailments {
    /// Jobs take up to this much longer.
    pub(super) slowness: Time,
    pub(super) hung: Option<Device>,
    pub(super) sync_will_fail: bool,
    /// The disk counts down to a crash, which is a power cut if this is true.
    pub(super) crash: Option<bool>,
}

/// Damage, outside the log's segments, that the node has yet to meet.
#[derive(Default)]
pub(super) struct Harm {
    pub(super) journal_copy: bool,
    pub(super) whole_journal: bool,
    pub(super) identity: bool,
    /// The log's note of its head may be missing or behind.
    pub(super) head_note: bool,
    pub(super) index: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pause {
    Process,
    /// The node's heartbeats go on, and show the hang from this time on.
    Shard(Time),
}

pub(super) struct Process {
    pub(super) run: u64,
    pub(super) pause: Option<Pause>,
    /// What came due during the pause.
    pub(super) backlog: Vec<Event>,
    pub(super) dir: DataDir,
    journal: JournalWriter,
    slot: Slot,
    phase: Phase,
    is_flush_due: bool,
    pub(super) is_short_of_space: bool,
    is_out_of_space: bool,
    reachable: [bool; MAX_REPLICAS],
    /// The peers whose incarnations it has taken over, if it was wiped.
    introduced: [bool; MAX_REPLICAS],
    pub(super) holes: BTreeSet<OpNumber>,
    is_mending: bool,
    /// The hole that was tried last, so that each gets its turn.
    last_hole: OpNumber,
    /// How often in a row a cut at each hole has seemed worth it.
    rounds: BTreeMap<OpNumber, u32>,
    scrubbed: OpNumber,
    pub(super) upkeep: Upkeep,
}

enum Slot {
    Running(Box<Group>),
    Stalled(Box<Stalled>),
}

impl Machine {
    pub(super) fn new(random: &mut Random, group_size: usize) -> Self {
        Self {
            disk: MemoryDisk::new(random.random()),
            process: None,
            ailments: Ailments::default(),
            incarnations: vec![Incarnation(1); group_size],
            is_founded: false,
            may_be_suspect: false,
            weak_copy: if random.random() { "a" } else { "b" },
            harm: Harm::default(),
        }
    }

    pub(super) fn incarnation_of(&self, node: NodeId) -> Incarnation {
        self.incarnations[node.0 as usize]
    }

    pub(super) fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the node is up")
    }

    pub(super) fn is_in_run(&self, run: u64) -> bool {
        self.process.as_ref().is_some_and(|process| process.run == run)
    }

    pub(super) fn is_paused(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.pause.is_some())
    }

    /// Whether it takes inputs.
    pub(super) fn is_awake(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.pause.is_none())
    }

    pub(super) fn answers_heartbeats(&self, now: Time) -> bool {
        self.process.as_ref().is_some_and(|process| match process.pause {
            None => true,
            Some(Pause::Process) => false,
            Some(Pause::Shard(shows_at)) => now < shows_at,
        })
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.phase != Phase::Running)
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.process.is_some() && self.running().is_none()
    }

    pub(super) fn running(&self) -> Option<&Group> {
        match &self.process.as_ref()?.slot {
            Slot::Running(group) => Some(group),
            Slot::Stalled(_) => None,
        }
    }

    pub(super) fn group(&mut self) -> &mut Group {
        match &mut self.process().slot {
            Slot::Running(group) => group,
            Slot::Stalled(_) => panic!("the replica is stalled"),
        }
    }

    /// As of the end of its last turn.
    pub(super) fn role(&self) -> Option<Role> {
        self.running().map(|group| group.role)
    }

    /// The latest that was given to the journal.
    pub(super) fn record(&self) -> Option<&GroupRecord> {
        Some(match &self.process.as_ref()?.slot {
            Slot::Running(group) => &group.record,
            Slot::Stalled(stalled) => &stalled.record,
        })
    }
}

/// Separates an error that ends the process (the outer one) from one that may pass.
fn survivable<T>(result: Outcome<T>) -> Outcome<Outcome<T>> {
    match result {
        Err(error) if error.is_fatal() => Err(error),
        result => Ok(result),
    }
}
