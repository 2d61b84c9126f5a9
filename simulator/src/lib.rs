//! Runs real Stamplog nodes and clients under simulated faults.
//!
//! A seed decides a cluster, its limits, a workload and a series of faults. The nodes and clients
//! talk gRPC over turmoil's network and clock, and write to disks in memory. Afterwards the
//! faults are healed, and what the clients saw is checked against Stamplog's promises.

mod check;
mod child;
mod disks;
mod history;
mod host;
mod nemesis;
mod nodes;
mod plan;
mod run;
mod timeline;
mod workload;

pub use child::run_child;
pub use plan::Plan;
pub use run::{Report, run};
