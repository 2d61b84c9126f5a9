//! A replicated message log: the server and its command line.
//!
//! [`run`] is one node. It takes its network, disk, clock and randomness from a [`Host`], so the
//! simulator runs the code that ships.
//!
//! A write goes through the modules in this order:
//!
//! 1. `grpc`, `kafka` or `http` translates the request, on a connection that `door` has let in,
//!    once `gate` is open.
//! 2. `broker` authorises and checks it, and routes it to the shard that owns its group.
//! 3. `shard` drives that group's replica: it writes the log and the journal.
//! 4. `peer` carries the replica's messages to the other nodes.
//! 5. `machine` holds the state that a group derives from its log.
//!
//! `cluster` knows who the other nodes are and which of them are up. `repair` looks for damage in the
//! logs, and mends it from the other replicas. `security` has the hashes and TLS, and `memory` the budget
//! of the buffers that clients fill. `upkeep` keeps the logs bounded, and moves old records to the
//! object store, which `tier` reads. `metrics` counts what they all do. `notation` has the JSON and
//! the units that `cli` and `http` share.

mod broker;
pub mod cli;
mod cluster;
mod config;
mod context;
mod door;
mod error;
mod faults;
mod gate;
mod grpc;
mod holes;
mod host;
mod http;
mod kafka;
mod machine;
mod memory;
mod metrics;
mod notation;
mod peer;
mod recent;
mod repair;
mod seats;
mod secret;
mod security;
mod server;
mod shard;
mod tier;
mod upkeep;

pub use config::{BEAT, Config, Listen};
pub use error::NodeError;
pub use host::{Accepted, Host, Listener, OsHost};
pub use secret::Secret;
pub use security::{Security, TlsFiles};
pub use server::run;
pub use tier::{Bucket, Listing, Store, StoreSettings};

/// Makes a property test try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(7400), failure_persistence: None, ..Config::default() }
}
