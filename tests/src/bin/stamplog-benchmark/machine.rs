//! What Linux says about processes and memory.

use std::env;
use std::fs::{self, File};
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, ensure};
use rustix::fs::{Advice, fadvise};

/// The unit of times in `/proc`, on every architecture that Rust supports.
const TICKS_PER_SECOND: f64 = 100.0;

/// Measures the servers and the generator from its start on.
pub(crate) struct Meter {
    servers: Vec<u32>,
    began: Instant,
    before: Usage,
}

#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub(crate) seconds: f64,
    pub(crate) server_cpu_seconds: f64,
    /// The part of that which JVMs spent on compiling.
    pub(crate) compiler_cpu_seconds: f64,
    /// Of this process, and of those children that have ended.
    pub(crate) generator_cpu_seconds: f64,
    pub(crate) disk_read_mb: f64,
    /// Resident sets leave out the page cache. Each is the sum over the servers.
    pub(crate) peak_mib: f64,
    pub(crate) resident_mib: f64,
}

impl Meter {
    pub(crate) fn start(servers: Vec<u32>) -> anyhow::Result<Meter> {
        for server in &servers {
            fs::write(format!("/proc/{server}/clear_refs"), "5").context("reset a peak")?;
        }
        Ok(Meter { before: totals(&servers)?, servers, began: Instant::now() })
    }

    pub(crate) fn sees_compilers(&self) -> bool {
        self.before.compiler_cpu_seconds > 0.0
    }

    pub(crate) fn read(&self) -> anyhow::Result<Usage> {
        let (now, before) = (totals(&self.servers)?, self.before);
        Ok(Usage {
            seconds: self.began.elapsed().as_secs_f64(),
            server_cpu_seconds: now.server_cpu_seconds - before.server_cpu_seconds,
            compiler_cpu_seconds: now.compiler_cpu_seconds - before.compiler_cpu_seconds,
            generator_cpu_seconds: now.generator_cpu_seconds - before.generator_cpu_seconds,
            disk_read_mb: now.disk_read_mb - before.disk_read_mb,
            ..now
        })
    }
}

impl Usage {
    /// Of the servers' CPU time. A JVM that is warm has little left to compile.
    pub(crate) fn compiler_percent(&self) -> f64 {
        100.0 * self.compiler_cpu_seconds / self.server_cpu_seconds.max(1.0 / TICKS_PER_SECOND)
    }
}

fn totals(servers: &[u32]) -> anyhow::Result<Usage> {
    let sum = |file: &str, name: &str| -> anyhow::Result<f64> {
        let of = |server| number(&format!("/proc/{server}/{file}"), name);
        servers.iter().map(of).sum::<Option<f64>>().context("a server has exited")
    };
    Ok(Usage {
        seconds: 0.0,
        server_cpu_seconds: servers.iter().copied().map(cpu_seconds).sum::<anyhow::Result<_>>()?,
        compiler_cpu_seconds: servers.iter().copied().map(compiler_cpu_seconds).sum(),
        generator_cpu_seconds: cpu_seconds(std::process::id())?,
        // Not every kernel accounts for I/O.
        disk_read_mb: sum("io", "read_bytes").unwrap_or(0.0) / 1e6,
        peak_mib: sum("status", "VmHWM")? / 1024.0,
        resident_mib: sum("status", "VmRSS")? / 1024.0,
    })
}

/// In user space and in the kernel, with the children that it has waited for.
fn cpu_seconds(process: u32) -> anyhow::Result<f64> {
    seconds_in(&fs::read_to_string(format!("/proc/{process}/stat"))?, 4).context("no CPU times")
}

fn compiler_cpu_seconds(process: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let stats = threads.flat_map(|thread| fs::read_to_string(thread.path().join("stat")));
    stats.filter(|stat| stat.contains("CompilerThre")).filter_map(|it| seconds_in(&it, 2)).sum()
}

/// The sum of the first so many times in a `stat` file.
fn seconds_in(stat: &str, times: usize) -> Option<f64> {
    let ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(times);
    Some(ticks.map(|it| it.parse::<f64>().ok()).sum::<Option<f64>>()? / TICKS_PER_SECOND)
}

/// What follows `NAME:` in a file of such lines.
fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let mut lines = text.lines().filter_map(|line| line.split_once(':'));
    lines.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned())
}

fn number(path: &str, name: &str) -> Option<f64> {
    field(path, name)?.split(' ').next()?.parse().ok()
}

pub(crate) fn describe() -> String {
    format!(
        "{} cores of {}, {:.0} GiB of memory, Linux {}",
        std::thread::available_parallelism().map_or(0, usize::from),
        field("/proc/cpuinfo", "model name").unwrap_or("an unknown processor".into()),
        number("/proc/meminfo", "MemTotal").unwrap_or(0.0) / f64::from(1 << 20),
        fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default().trim(),
    )
}

/// Gives each run the same start. The last run's files are gone by now; the sync finishes their
/// removal. On a virtual machine the first touch of a page halves the page cache's speed.
pub(crate) fn settle(folder: &Path, touch_gib: u16) -> anyhow::Result<()> {
    rustix::fs::syncfs(File::open(folder)?)?;
    if touch_gib > 0 {
        let mut command = Command::new(env::current_exe()?);
        // In huge pages it takes a seventh of the time, and glibc reads this only at a start.
        command
            .args(["touch", &touch_gib.to_string()])
            .env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
        ensure!(command.status()?.success(), "could not touch memory; lower --touch-gib");
    }
    Ok(())
}

/// Leaves alone half of what is available.
pub(crate) fn touch(gib: u16) {
    let available_kib = number("/proc/meminfo", "MemAvailable").unwrap_or(0.0) as usize;
    black_box(vec![1_u8; (usize::from(gib) << 30).min(available_kib / 2 * 1024)]);
}

/// All files under `folder`, with their sizes. Those that vanish meanwhile are left out.
pub(crate) fn files(folder: &Path) -> Vec<(PathBuf, u64)> {
    let sized = |path: PathBuf| path.metadata().ok().map(|metadata| (path, metadata.len()));
    stamplog_tests::files_under(folder).filter_map(sized).collect()
}

/// Drops the clean pages of a file from the page cache.
pub(crate) fn evict(file: &File) -> anyhow::Result<()> {
    Ok(fadvise(file, 0, None, Advice::DontNeed)?)
}
