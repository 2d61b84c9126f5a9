//! Runs the relay and Stamplog in turn, so that both meet the same moods of the machine.

use std::fs;
use std::hint::black_box;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use stamplog_client::parse_duration;
use stamplog_tests::Cluster;

use crate::PRODUCERS;
use crate::load::{self, Figures};
use crate::store::Storage;

const NODES: usize = 3;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The path of a release build of `stamplog`
    binary: PathBuf,
    /// How many times to run each
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long each run sends
    #[arg(long, default_value = "5s", value_parser = parse_duration)]
    duration: Duration,
    /// A folder on the disk to measure
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// How many GiB of memory to touch and free before each run
    #[arg(long, default_value_t = 4)]
    touch_gib: u16,
}

/// All rounds of one durability.
#[derive(Default)]
struct Rounds {
    relay_separate: Vec<Figures>,
    relay_shared: Vec<Figures>,
    stamplog: Vec<Figures>,
    peak_rss_kib: [u64; NODES],
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    ensure!(
        args.binary.is_file(),
        "{} is not a file; build it with `cargo build --release`",
        args.binary.display()
    );
    ensure!(args.dir.is_dir(), "--dir {} is not a folder", args.dir.display());
    let rows = [
        measure(args, "replicated", false)?.row("replicated"),
        measure(args, "persisted", true)?.row("persisted"),
    ];
    println!(
        "| Durability | Relay MB/s | Stamplog MB/s | Ratio | Relay p50 / p99 ms \
         | Stamplog p50 / p99 ms | Peak RSS of each node, MiB | Relay's files |"
    );
    println!("|---|---|---|---|---|---|---|---|\n{}", rows.join("\n"));
    Ok(())
}

fn measure(args: &Args, durability: &str, sync: bool) -> anyhow::Result<Rounds> {
    let mut rounds = Rounds::default();
    for round in 1..=args.rounds {
        let relay = |shared_file| {
            settle(args);
            load::measure(Storage { sync, shared_file }, args.duration, &args.dir)
        };
        let (separate, shared) = (relay(false)?, relay(true)?);
        settle(args);
        let stamplog = bench(args, durability, &mut rounds.peak_rss_kib)?;
        eprintln!(
            "{durability}, round {round} of {}: relay {:.0} MB/s with a file each and {:.0} with \
             one, Stamplog {:.0}",
            args.rounds, separate.mb_per_s, shared.mb_per_s, stamplog.mb_per_s
        );
        rounds.relay_separate.push(separate);
        rounds.relay_shared.push(shared);
        rounds.stamplog.push(stamplog);
    }
    Ok(rounds)
}

/// Gives each run the same start. The last run's files are gone by now; the sync finishes their
/// removal. On a virtual machine the first touch of a page halves the page cache's speed.
fn settle(args: &Args) {
    rustix::fs::sync();
    black_box(vec![1_u8; usize::from(args.touch_gib) << 30]);
}

/// Runs `stamplog bench` on a new cluster with default settings.
fn bench(args: &Args, durability: &str, peak_rss_kib: &mut [u64]) -> anyhow::Result<Figures> {
    let mut cluster = Cluster::new(&args.binary, NODES, &args.dir);
    cluster.start_all("");
    let output = cluster
        .command(&format!(
            "bench --json --durability {durability} --duration {}ms --record-size 1KiB \
             --batch 256 --producers {PRODUCERS} --partitions {PRODUCERS} --in-flight 1",
            args.duration.as_millis()
        ))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "`stamplog bench` ended with {}", output.status);
    for (node, peak) in peak_rss_kib.iter_mut().enumerate() {
        *peak = high_water_kib(cluster.process(node).id())?.max(*peak);
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn high_water_kib(process: u32) -> anyhow::Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    Ok(value.context("a node exited during the run")?.trim_end_matches("kB").trim().parse()?)
}

impl Rounds {
    /// Which of the relay's layouts is faster depends on the file system, so the better counts.
    fn row(&self, durability: &str) -> String {
        let speed = |runs| median(runs, |run| run.mb_per_s);
        let (relay, files) = if speed(&self.relay_shared) > speed(&self.relay_separate) {
            (&self.relay_shared, "one")
        } else {
            (&self.relay_separate, "one a producer")
        };
        let cells = [
            durability.to_owned(),
            speed_cell(relay),
            speed_cell(&self.stamplog),
            format!("{:.2}", speed(&self.stamplog) / speed(relay)),
            latency_cell(relay),
            latency_cell(&self.stamplog),
            self.peak_rss_kib.map(|kib| kib.div_ceil(1024).to_string()).join(", "),
            files.to_owned(),
        ];
        format!("| {} |", cells.join(" | "))
    }
}

fn speed_cell(runs: &[Figures]) -> String {
    let speeds = sorted(runs, |run| run.mb_per_s);
    let (lowest, highest) = (speeds[0], speeds[speeds.len() - 1]);
    format!("{:.0} ({lowest:.0} to {highest:.0})", median(runs, |run| run.mb_per_s))
}

fn latency_cell(runs: &[Figures]) -> String {
    format!("{:.1} / {:.1}", median(runs, |run| run.p50_ms), median(runs, |run| run.p99_ms))
}

fn median(runs: &[Figures], figure: fn(&Figures) -> f64) -> f64 {
    let values = sorted(runs, figure);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

fn sorted(runs: &[Figures], figure: fn(&Figures) -> f64) -> Vec<f64> {
    let mut values: Vec<_> = runs.iter().map(figure).collect();
    values.sort_by(f64::total_cmp);
    values
}
