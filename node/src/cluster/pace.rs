//! The limit on how fast a node copies replicas that are moving.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

/// What an idle spell saves up. Shards look once a tick, and would otherwise waste the rest of it.
const BURST: Duration = Duration::from_millis(100);

pub(crate) struct Pace {
    bytes_per_second: u64,
    /// How far the bytes so far are ahead of the rate, with [`BURST`], and as of when.
    debt: Mutex<(Duration, Instant)>,
}

impl Pace {
    pub(crate) fn new(bytes_per_second: u64) -> Self {
        Self { bytes_per_second, debt: Mutex::new((Duration::ZERO, Instant::now())) }
    }

    /// How long the next copy must wait.
    pub(crate) fn delay(&self) -> Duration {
        self.change(|debt| debt).saturating_sub(BURST)
    }

    pub(crate) fn charge(&self, bytes: u64) {
        self.change(|debt| debt.saturating_add(self.time_of(bytes)));
    }

    /// For what is written to a partition during its move. That is copied on top of the rate, or a
    /// busy partition's move would never end.
    pub(crate) fn refund(&self, bytes: u64) {
        self.change(|debt| debt.saturating_sub(self.time_of(bytes)));
    }

    fn time_of(&self, bytes: u64) -> Duration {
        Duration::from_micros(bytes.saturating_mul(1_000_000) / self.bytes_per_second)
    }

    fn change(&self, change: impl FnOnce(Duration) -> Duration) -> Duration {
        let (mut debt, now) = (self.debt.lock().unwrap(), Instant::now());
        *debt = (change(debt.0.saturating_sub(now - debt.1)), now);
        debt.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn copies_wait_for_the_rate_less_what_was_written_meanwhile() {
        let pace = Pace::new(1000);
        tokio::time::advance(Duration::from_secs(60)).await;
        pace.charge(3100);
        assert_eq!(pace.delay(), Duration::from_secs(3));
        tokio::time::advance(Duration::from_secs(1)).await;
        pace.refund(1500);
        assert_eq!(pace.delay(), Duration::from_millis(500));
    }
}
