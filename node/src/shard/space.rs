//! Keeps disk space in reserve, so that a full disk stops records but not the cluster's own work.

use stamplog_storage::DataDir;

const CHECK_TICKS: u32 = 10;

pub(super) struct Space {
    dir: DataDir,
    reserve_bytes: u64,
    is_short: bool,
    written_bytes: u64,
    ticks: u32,
}

impl Space {
    pub(super) fn new(dir: DataDir, reserve_bytes: u64) -> Self {
        let mut space = Self { dir, reserve_bytes, is_short: false, written_bytes: 0, ticks: 0 };
        space.check();
        space
    }

    /// Whether records must be refused.
    pub(super) fn is_short(&self) -> bool {
        self.is_short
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
        match (std::mem::replace(&mut self.is_short, available < self.reserve_bytes), self.is_short)
        {
            (false, true) => tracing::error!("this node takes no records: {}", self.explain()),
            (true, false) => tracing::info!("the disk has room again"),
            _ => {}
        }
    }
}
