//! `stamplog-upheaval`: grows, shrinks and restarts a cluster under load. It checks every record,
//! and shows the longest write of each step.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use stamplog_tests::Cluster;
use stamplog_tests::upheaval::{Report, grow_and_shrink, rolling_restart};

const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Parser)]
#[command(about)]
struct Args {
    /// The binary to run
    stamplog: PathBuf,
    /// Records of 1,000 bytes a second
    #[arg(long, default_value_t = 10_000)]
    rate: u64,
    /// That of the topic
    #[arg(long, default_value = "replicated")]
    durability: String,
}

fn show(Report { records, steps }: Report) {
    steps.iter().for_each(|(what, wait)| println!("{what}: the longest write took {wait:.0?}"));
    println!("{records} records, each stored once and read in its key's order, with no error\n");
}

fn main() -> Result<()> {
    let Args { stamplog, rate, durability } = Args::parse();
    let cluster = |nodes| Cluster::new(&stamplog, nodes, &std::env::temp_dir());
    show(grow_and_shrink(&mut cluster(1), &durability, rate)?);
    let restarts = rolling_restart(&mut cluster(3), &durability, rate, 3)?;
    let is_brief = restarts.steps.iter().all(|(_, wait)| *wait <= LONGEST_PAUSE);
    show(restarts);
    ensure!(is_brief, "a restart has paused the writes for more than {LONGEST_PAUSE:?}");
    Ok(())
}
