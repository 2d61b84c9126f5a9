//! When to look through a folder of the store again.
//!
//! A write that was given up, or a deposed primary's, may land at any time after the look that was
//! to find it. So the looks are repeated, ever more seldom.

use std::time::Duration;

use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(6 * 3600);

#[derive(Clone, Copy)]
pub(super) struct Rounds {
    pub(super) due: Instant,
    pause: Duration,
}

impl Rounds {
    /// The first is due at once.
    pub(super) fn begin() -> Self {
        Self { due: Instant::now(), pause: FIRST_PAUSE }
    }

    pub(super) fn is_due(&self) -> bool {
        self.due <= Instant::now()
    }

    /// A look that was not due counts for nothing.
    pub(super) fn on_done(&mut self) {
        if self.is_due() {
            *self =
                Self { due: Instant::now() + self.pause, pause: LONGEST_PAUSE.min(3 * self.pause) };
        }
    }
}
