//! Durations that users give.

use std::time::Duration;

use humantime::DurationError;
use tokio::time::Instant;

use crate::Error;

/// As good as for ever, and safe to add to an instant.
const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// humantime panics on terms that add up to exactly 2^64 seconds. Those take more digits than this.
const MAX_DIGITS: usize = 15;

/// Reads a duration such as `500ms`, `7d`, `7 days` or `1h 30m`, in any letter case.
///
/// ```
/// assert_eq!(stamplog_client::parse_duration("2 Minutes")?.as_secs(), 120);
/// # Ok::<(), stamplog_client::Error>(())
/// ```
pub fn parse_duration(text: &str) -> Result<Duration, Error> {
    let parsed = if text.matches(|c: char| c.is_ascii_digit()).count() > MAX_DIGITS {
        Err(DurationError::NumberOverflow)
    } else {
        humantime::parse_duration(&text.trim().to_lowercase())
    };
    parsed.map_err(|error| {
        Error::invalid(match error {
            DurationError::NumberOverflow => format!("{text:?} is out of range"),
            _ => format!("{text:?} is no duration; write a number and a unit, as in 500ms or 7d"),
        })
    })
}

/// `start + duration`, for any duration.
pub(crate) fn after(start: Instant, duration: Duration) -> Instant {
    start + duration.min(FOREVER)
}

/// Sleeps until `alarm`, or for ever if there is none.
pub(crate) async fn sleep_until(alarm: Option<Instant>) {
    match alarm {
        Some(alarm) => tokio::time::sleep_until(alarm).await,
        None => std::future::pending().await,
    }
}

/// A timeout for a request, in which 0 would mean the node's default.
pub(crate) fn millis(time: Duration) -> u32 {
    time.as_millis().clamp(1, u32::MAX.into()) as u32
}
