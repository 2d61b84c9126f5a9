//! A harness that runs real Stamplog processes on loopback.
//!
//! Whatever it starts is killed when its handle is dropped, and a failing test prints the
//! standard error of every process that it still holds. A condition that never comes true is a
//! panic, not a hang.

mod cluster;
pub mod crowd;
mod files;
mod http;
mod kafka;
mod mount;
mod outcome;
mod ports;
mod process;
mod sasl;
mod tls;
pub mod upheaval;
mod wait;

pub use cluster::Cluster;
pub use files::files_under;
pub use http::{Http, Reply};
pub use kafka::{Kafka, Sent};
pub use mount::Mount;
pub use outcome::Outcome;
pub use ports::Ports;
pub use process::Process;
pub use rustix::process::Signal;
pub use sasl::{Login, Manner, Mechanism, Refusal};
pub use tls::Tls;
pub use wait::{PATIENCE, wait_for, wait_until};
