//! What a run and a sweep both need: their settings, a runtime, and waits that Ctrl-C ends.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rand::SeedableRng;
pub(crate) use rand::rngs::Xoshiro256PlusPlus as Random;
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub(crate) struct Session {
    pub(crate) binary: PathBuf,
    pub(crate) parent: PathBuf,
    pub(crate) seed: u64,
    pub(crate) nodes: usize,
    pub(crate) runtime: Runtime,
    interrupted: CancellationToken,
}

impl Session {
    pub(crate) fn new(binary: PathBuf, parent: PathBuf, seed: u64, nodes: usize) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let interrupted = CancellationToken::new();
        for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
            let mut signals = runtime.block_on(async { signal(kind) })?;
            let interrupted = interrupted.clone();
            runtime.spawn(async move {
                signals.recv().await;
                interrupted.cancel();
            });
        }
        Ok(Self { binary, parent, seed, nodes, runtime, interrupted })
    }

    /// Separate streams keep one purpose's choices from shifting with another's timing.
    pub(crate) fn random(&self, purpose: u64) -> Random {
        Random::seed_from_u64(self.seed ^ purpose << 48)
    }

    pub(crate) fn check_interrupt(&self) -> Result<()> {
        ensure!(!self.interrupted.is_cancelled(), "interrupted, so there is no verdict");
        Ok(())
    }

    pub(crate) fn block_on<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let done = self.runtime.block_on(self.interrupted.run_until_cancelled(work));
        done.ok_or_else(|| anyhow!("interrupted"))
    }

    pub(crate) fn sleep(&self, duration: Duration) -> Result<()> {
        self.block_on(async { tokio::time::sleep(duration).await })
    }

    /// Calls `probe` until it gives a value rather than a reason to wait, or fails.
    pub(crate) fn wait_for<T>(
        &self,
        what: &str,
        mut probe: impl FnMut() -> Result<Result<T, String>>,
    ) -> Result<T> {
        const LIMIT: Duration = Duration::from_secs(60);
        let began = Instant::now();
        loop {
            match probe()? {
                Ok(value) => return Ok(value),
                Err(why) => ensure!(began.elapsed() < LIMIT, "waited {LIMIT:?} for {what}: {why}"),
            }
            self.check_interrupt()?;
            thread::sleep((began.elapsed() / 5).clamp(Duration::from_millis(50), LIMIT / 60));
        }
    }
}

/// The harness reports by panics, after which the logs must still be saved.
pub(crate) fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        Err(anyhow!("{}", panic.downcast_ref::<String>().map_or("a panic", String::as_str)))
    })
}

/// Drawn only on a terminal.
pub(crate) fn progress(total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {wide_msg}");
    let style = style.expect("the template is valid");
    ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear)
}

pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    stamplog_client::parse_duration(text).map_err(|error| error.to_string())
}
