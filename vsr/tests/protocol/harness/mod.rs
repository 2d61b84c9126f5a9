//! A group of replicas on model disks and a model network, checked after every step.
//!
//! Nothing happens by itself. A [`Cluster`] lists the [`Event`]s that could happen next, and either
//! a script runs them in order or the random test picks among them.

mod base;
mod checker;
mod cluster;
mod disk;
mod driver;
mod faults;
mod moves;
mod network;
mod node;
mod script;
mod trace;

use stamplog_vsr::{Limits, NodeId};

pub(crate) use checker::is_majority;
pub(crate) use cluster::{Cluster, Event};
pub(crate) use network::{Envelope, Kind};

pub(crate) const A: NodeId = NodeId(0);
pub(crate) const B: NodeId = NodeId(1);
pub(crate) const C: NodeId = NodeId(2);
pub(crate) const D: NodeId = NodeId(3);
pub(crate) const E: NodeId = NodeId(4);

/// The defaults, except that primaries stay where a script has put them.
pub(crate) fn limits() -> Limits {
    Limits { return_ticks: u64::MAX, ..Limits::default() }
}
