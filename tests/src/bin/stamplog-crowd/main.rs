//! Measures one node's memory, and its service of normal clients, beside a crowd of bad ones.

mod loads;
mod normal;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stamplog_client::parse_duration;
use stamplog_tests::Cluster;
use stamplog_tests::crowd::Target;
use tokio::runtime::{Builder, Runtime};

use crate::loads::{Crowd, Load};

/// Starts one node on loopback, and keeps a crowd of idle, stalled and oversized clients beside it.
///
/// It exits with 1 if the node's resident memory reaches twice its budget, or if a round of a
/// normal client fails or takes over 10 s. It needs Linux.
#[derive(Parser)]
#[command(name = "stamplog-crowd", version)]
struct Cli {
    /// The `stamplog` to measure
    binary: PathBuf,
    /// Run only these loads [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Load>,
    /// How long the whole crowd stays
    #[arg(long, default_value = "20s", value_parser = parse_duration)]
    duration: Duration,
    /// The node's memory budget, in MiB
    #[arg(long, default_value_t = 256)]
    budget: u64,
    /// Multiplies the number of connections of every load
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Write the node's log to this file
    #[arg(long)]
    log: Option<PathBuf>,
}

fn main() -> ExitCode {
    match measure(&Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

fn measure(cli: &Cli) -> Result<()> {
    ensure!(cli.binary.is_file(), "there is no {}", cli.binary.display());
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    let mut cluster = Cluster::new(&cli.binary, 1, &env::temp_dir());
    let target = Target::start(&mut cluster, &format!("--memory-budget {}MiB", cli.budget));
    let node = cluster.process(0);
    let crowd_runtime = runtime()?;
    let mut crowd = crowd_runtime.block_on(Crowd::prepare(&target, &cli.only, cli.scale))?;
    let before = memory_mib(node.id(), "VmRSS")?;
    crowd_runtime.block_on(crowd.gather())?;

    // They have a thread of their own, so that their latencies are not the crowd's.
    let clients = thread::scope(|scope| {
        let clients = scope.spawn(|| runtime()?.block_on(normal::run(&target, cli.duration)));
        crowd_runtime.block_on(async {
            while !clients.is_finished() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        });
        clients.join().expect("the normal clients do not panic")
    });
    let log = node.stderr();
    if let Some(path) = &cli.log {
        fs::write(path, &log).with_context(|| format!("cannot write {}", path.display()))?;
    }
    ensure!(node.is_running() && !log.contains("panicked"), "the node has failed:\n{log}");
    let (peak, last) = (memory_mib(node.id(), "VmHWM")?, memory_mib(node.id(), "VmRSS")?);

    let clients = clients?;
    crowd.print();
    normal::print(&clients);
    println!("Resident memory with a budget of {} MiB:", cli.budget);
    println!("{before} MiB before the crowd, {peak} MiB at the peak, {last} MiB at the end");
    ensure!(peak < 2 * cli.budget, "the peak is not under {} MiB", 2 * cli.budget);
    ensure!(clients.iter().all(normal::Rounds::is_served), "a normal client was not served");
    ensure!(crowd.has_kept_the_idle(), "the node has closed idle connections");
    Ok(())
}

fn memory_mib(process: u32, field: &str) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kib = line.and_then(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok());
    Ok(kib.with_context(|| format!("the node has no {field}"))? >> 10)
}
