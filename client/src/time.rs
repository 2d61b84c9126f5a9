//! Durations that users give.

use std::time::Duration;

use tokio::time::Instant;

use crate::Error;

/// As good as for ever, and safe to add to an instant.
const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

/// Reads a duration such as `500ms`, `7d`, `7 days` or `1h 30m`, in any letter case.
///
/// ```
/// assert_eq!(stamplog_client::parse_duration("2 Minutes")?.as_secs(), 120);
/// # Ok::<(), stamplog_client::Error>(())
/// ```
pub fn parse_duration(text: &str) -> Result<Duration, Error> {
    humantime::parse_duration(&text.trim().to_lowercase()).map_err(|error| {
        Error::invalid(match error {
            humantime::DurationError::NumberOverflow => format!("{text:?} is out of range"),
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
