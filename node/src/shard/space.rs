//! Keeps disk space in reserve, so that a full disk stops records but not the cluster's own work.

use stamplog_storage::DataDir;

const CHECK_TICKS: u32 = 10;

pub(super) struct Space {
    dir: DataDir,
    reserve_bytes: u64,
    available_bytes: u64,
    written_bytes: u64,
    ticks: u32,
}

impl Space {
    pub(super) fn new(dir: DataDir, reserve_bytes: u64) -> Self {
        let mut space =
            Self { dir, reserve_bytes, available_bytes: u64::MAX, written_bytes: 0, ticks: 0 };
        space.check();
        space
    }

    /// Whether new records must be refused.
    pub(super) fn is_short(&self) -> bool {
        self.available_bytes < self.reserve_bytes
    }

    /// Whether even those that a primary has accepted must be. They get half of the reserve,
    /// because their producers could otherwise be told neither yes nor no.
    pub(super) fn is_exhausted(&self) -> bool {
        self.available_bytes < self.reserve_bytes / 2
    }

    pub(super) fn explain(&self) -> String {
        format!(
            "its disk is full: less than the reserve of {} bytes is free; delete a topic or add space",
            self.reserve_bytes
        )
    }

    pub(super) fn on_written(&mut self, bytes: u64) {
        self.written_bytes += bytes;
        // Fast writes would use up the reserve between two checks by the clock.
        if self.written_bytes > (self.reserve_bytes / 32).max(64 << 10) {
            self.check();
        }
    }

    pub(super) fn on_tick(&mut self) {
        self.ticks += 1;
        if self.ticks >= CHECK_TICKS {
            self.check();
        }
    }

    fn check(&mut self) {
        (self.written_bytes, self.ticks) = (0, 0);
        let Ok(available) = self.dir.available_bytes() else { return };
        let was_short = self.is_short();
        self.available_bytes = available;
        match (was_short, self.is_short()) {
            (false, true) => tracing::error!("this node takes no records: {}", self.explain()),
            (true, false) => tracing::info!("the disk has room again"),
            _ => {}
        }
    }
}
