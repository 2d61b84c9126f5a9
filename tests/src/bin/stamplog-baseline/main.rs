//! The yardstick for Stamplog's speed: a bare relay that copies bytes to three files, with no
//! checksums, offsets or failover, and a command that compares the two on this hardware.

mod compare;
mod load;
mod relay;
mod store;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use stamplog_client::parse_duration;

use store::Storage;

/// What the client sends at a time: as much as 256 records of 1 KiB.
const FRAME_BYTES: usize = 256 * 1024;
/// Each has one frame, or batch, in flight.
const PRODUCERS: usize = 4;

/// A bare three-process relay, as a baseline for Stamplog's throughput
#[derive(Parser)]
#[command(name = "stamplog-baseline")]
enum Command {
    /// Measure the relay once, and print the figures as JSON
    Relay {
        #[command(flatten)]
        storage: Storage,
        /// How long to send
        #[arg(long, default_value = "5s", value_parser = parse_duration)]
        duration: Duration,
        /// A folder on the disk to measure
        #[arg(long, default_value = ".")]
        dir: PathBuf,
    },
    /// Measure the relay and Stamplog in turn, and print a Markdown table
    Compare(compare::Args),
    /// Be one of the relay's three processes
    #[command(hide = true)]
    Serve(relay::Args),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Relay { storage, duration, dir } => {
            println!("{}", serde_json::to_string(&load::measure(storage, duration, &dir)?)?);
            Ok(())
        }
        Command::Compare(args) => compare::run(&args),
        Command::Serve(args) => relay::serve(&args),
    }
}
