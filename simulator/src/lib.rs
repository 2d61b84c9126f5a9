//! Runs Stamplog under simulated faults, and checks its promises.
//!
//! A [`Level`] turns a seed into a [`Report`]. The seed decides a cluster, its limits, a workload
//! and a series of faults, and a replay gives the same trace. [`history`] judges what clients saw,
//! and [`bank`] what transactions did, here and in the tests on real processes.

pub mod bank;
mod child;
mod cluster;
pub mod history;
mod level;
#[cfg(feature = "planted")]
pub mod planted;
mod protocol;
mod report;

pub use child::run_child;
pub use cluster::{SCENARIOS, Scenario};
pub use level::{Level, Options};
pub use report::{Counters, Report, TraceHash};

/// The levels that `--level` chooses from. The first is the default.
pub const LEVELS: &[Level] = &[cluster::LEVEL, protocol::LEVEL];
