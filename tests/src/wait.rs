//! Waiting for conditions instead of for time.

use std::thread;
use std::time::{Duration, Instant};

/// How long a condition may take. It only turns a hang into a failure, so it is generous.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Calls `probe` until it gives a value.
///
/// # Panics
///
/// After [`PATIENCE`], naming `what`.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    let mut pause = Duration::from_millis(1);
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "waited {PATIENCE:?} in vain for {what}");
        thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(25));
    }
}

/// [`wait_for`] a condition that has no value.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
