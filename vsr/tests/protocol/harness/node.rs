//! One machine: what outlives a crash, and the process that does not.

use std::collections::{BTreeSet, VecDeque};
use std::ops::RangeInclusive;

use stamplog_vsr::{Incarnation, NodeId, Notice, OpNumber, Replica, Ticket, WriteId};

use super::disk::Disk;

/// A read that the replica has asked for.
#[derive(Debug)]
pub(super) struct Load {
    pub(super) id: WriteId,
    pub(super) ops: RangeInclusive<OpNumber>,
    pub(super) max_bytes: u64,
}

#[derive(Debug)]
pub(super) struct Process {
    pub(super) replica: Replica,
    pub(super) nonce: u64,
    /// The nodes that the replica was last told it can reach.
    pub(super) reachable: BTreeSet<NodeId>,
    pub(super) loads: VecDeque<Load>,
    pub(super) needs_flush: bool,
}

/// Faults that last until they are switched off, across restarts too.
#[derive(Debug, Default)]
pub(crate) struct Ailments {
    /// It takes no inputs. Its peers can still reach its node, and are slow to find out.
    pub(crate) paused: bool,
    pub(super) paused_ticks: u64,
    pub(crate) syncs_stall: bool,
    pub(crate) saves_stall: bool,
    pub(crate) appends_fail: bool,
    pub(crate) loads_fail: bool,
    pub(crate) loads_stall: bool,
}

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) id: NodeId,
    pub(crate) disk: Disk,
    pub(crate) ailments: Ailments,
    /// The latest incarnation that it has stored for each node, itself included.
    pub(super) incarnations: Vec<Incarnation>,
    /// The peers that it has introduced itself to since its disk was new.
    pub(super) introduced: BTreeSet<NodeId>,
    pub(super) process: Option<Process>,
    /// What its replicas have reported, over all runs.
    pub(crate) notices: Vec<Notice>,
    pub(crate) confirmed: Ticket,
    pub(crate) syncs: usize,
}

impl Node {
    pub(super) fn new(id: NodeId, group_size: usize) -> Self {
        Self {
            id,
            disk: Disk::default(),
            ailments: Ailments::default(),
            incarnations: vec![Incarnation(1); group_size],
            introduced: BTreeSet::new(),
            process: None,
            notices: Vec::new(),
            confirmed: Ticket(0),
            syncs: 0,
        }
    }

    pub(super) fn incarnation(&self) -> Incarnation {
        self.incarnations[self.id.0 as usize]
    }

    pub(crate) fn is_up(&self) -> bool {
        self.process.is_some()
    }

    /// Whether it takes inputs.
    pub(crate) fn is_running(&self) -> bool {
        self.is_up() && !self.ailments.paused
    }

    pub(crate) fn replica(&self) -> &Replica {
        &self.process.as_ref().expect("the node is up").replica
    }

    pub(super) fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the node is up")
    }
}
