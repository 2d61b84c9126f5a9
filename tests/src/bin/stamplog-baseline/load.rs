//! Starts the relay's three processes and sends them frames.

use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use stamplog_tests::{PATIENCE, Process, wait_until};
use tempfile::TempDir;

use crate::relay::{connect, read_answer};
use crate::store::Storage;
use crate::{FRAME_BYTES, PRODUCERS};

/// The result of one run, named as in `stamplog bench --json`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Figures {
    pub(crate) mb_per_s: f64,
    pub(crate) p50_ms: f64,
    pub(crate) p99_ms: f64,
}

/// Runs the relay in a new folder under `parent`, and removes that folder.
pub(crate) fn measure(
    storage: Storage,
    duration: Duration,
    parent: &Path,
) -> anyhow::Result<Figures> {
    let folder = TempDir::with_prefix_in("relay-", parent)?;
    let (second, second_address) = start(storage, &folder.path().join("1"), &[])?;
    let (third, third_address) = start(storage, &folder.path().join("2"), &[])?;
    let followers = [second_address, third_address];
    let (first, address) = start(storage, &folder.path().join("0"), &followers)?;

    let mut frame = vec![0; FRAME_BYTES];
    rand::fill(&mut frame[..]);
    let began = Instant::now();
    let results = thread::scope(|scope| {
        [(); PRODUCERS]
            .map(|()| scope.spawn(|| produce(address, &frame, began + duration)))
            .map(|producer| producer.join().expect("no producer panics"))
    });
    let elapsed = began.elapsed();
    for mut process in [first, second, third] {
        ensure!(process.is_running(), "a process of the relay exited: {}", process.stderr());
    }

    let mut latencies = results.into_iter().collect::<anyhow::Result<Vec<_>>>()?.concat();
    ensure!(!latencies.is_empty(), "no frame was sent; give a longer --duration");
    latencies.sort_unstable();
    let percentile_ms =
        |percent: usize| latencies[latencies.len() * percent / 100].as_secs_f64() * 1e3;
    Ok(Figures {
        mb_per_s: (latencies.len() * FRAME_BYTES) as f64 / 1e6 / elapsed.as_secs_f64(),
        p50_ms: percentile_ms(50),
        p99_ms: percentile_ms(99),
    })
}

fn start(
    storage: Storage,
    dir: &Path,
    followers: &[SocketAddr],
) -> anyhow::Result<(Process, SocketAddr)> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["serve", "--dir"]).arg(dir);
    command.args(storage.sync.then_some("--sync"));
    command.args(storage.shared_file.then_some("--shared-file"));
    command.args(followers.iter().map(|address| format!("--follower={address}")));
    let mut process = Process::spawn(&mut command);
    wait_until("the relay to listen", || process.lines_printed() > 0 || !process.is_running());
    let address = String::from_utf8(process.stdout())?.trim().parse();
    let address = address.with_context(|| format!("the relay failed: {}", process.stderr()))?;
    Ok((process, address))
}

/// Sends one frame at a time until `end`, and returns how long each took.
fn produce(address: SocketAddr, frame: &[u8], end: Instant) -> anyhow::Result<Vec<Duration>> {
    let mut stream = connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut latencies = Vec::new();
    while Instant::now() < end {
        let sent = Instant::now();
        stream.write_all(frame)?;
        let stored = read_answer(&mut stream)?;
        latencies.push(sent.elapsed());
        ensure!(stored == latencies.len() as u64, "frame {} got answer {stored}", latencies.len());
    }
    Ok(latencies)
}
