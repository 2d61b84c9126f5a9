//! Where a reader starts, as people write it.

use std::time::UNIX_EPOCH;

use stamplog_client::{Reset, Start};

/// Reads `start`, `end`, `OFFSET`, `-N` or `@TIME`.
pub(crate) fn parse_start(text: &str) -> Result<Start, &'static str> {
    const FORMS: &str = "expected start, end, an offset, -N for the last N, or @TIME";
    const TIMES: &str = "a time is like @2026-01-31T09:30:00Z or @2026-01-31T10:30:00+01:00, a \
                         date in UTC like @2026-01-31, or milliseconds since 1970";
    let text = text.trim().to_ascii_uppercase();
    match text.split_at_checked(1) {
        _ if text == "START" => Ok(Start::Beginning),
        _ if text == "END" => Ok(Start::End),
        Some(("@", time)) => parse_time(time.trim()).map(Start::Time).ok_or(TIMES),
        Some(("-", count)) => count.parse().map(Start::Last).or(Err(FORMS)),
        _ => text.parse().map(Start::Offset).or(Err(FORMS)),
    }
}

pub(crate) fn parse_reset(text: &str) -> Result<Reset, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "fail" => Ok(Reset::Fail),
        "start" => Ok(Reset::Start),
        "end" => Ok(Reset::End),
        _ => Err("expected fail, start or end"),
    }
}

/// A time of day needs its zone: a guess would silently be hours off.
fn parse_time(text: &str) -> Option<i64> {
    if let Ok(milliseconds) = text.parse() {
        return Some(milliseconds);
    }
    if text.len() == "2026-01-31".len() {
        return utc_ms(&format!("{text}T00:00:00"));
    }
    if let Some(utc) = text.strip_suffix('Z') {
        return utc_ms(utc);
    }
    let (local, zone) = text.split_at_checked(text.len().checked_sub("+01:00".len())?)?;
    let (sign, zone) = zone.split_at_checked(1)?;
    let ahead_ms = utc_ms(&format!("1970-01-01T{zone}:00"))?;
    match sign {
        "+" => Some(utc_ms(local)? - ahead_ms),
        "-" => Some(utc_ms(local)? + ahead_ms),
        _ => None,
    }
}

/// Of a time without a zone. Rounds up, so that no record from before it is read.
fn utc_ms(text: &str) -> Option<i64> {
    if text.contains(['Z', '+']) {
        return None;
    }
    let time = humantime::parse_rfc3339_weak(text).ok()?.duration_since(UNIX_EPOCH).ok()?;
    time.as_nanos().div_ceil(1_000_000).try_into().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    #[test]
    fn a_start_reads_in_every_form() {
        const NEW_YEAR: i64 = 1_767_225_600_000;
        for (text, start) in [
            (" Start ", Start::Beginning),
            ("end", Start::End),
            ("7", Start::Offset(7)),
            ("-7", Start::Last(7)),
            ("@1767225600000", Start::Time(NEW_YEAR)),
            ("@-5", Start::Time(-5)),
            ("@2026-01-01", Start::Time(NEW_YEAR)),
            ("@2026-01-01t00:00:00.25z", Start::Time(NEW_YEAR + 250)),
            ("@2026-01-01T00:00:00.0001Z", Start::Time(NEW_YEAR + 1)),
            ("@2026-01-01 05:30:00+05:30", Start::Time(NEW_YEAR)),
            ("@2025-12-31T16:00:00.5-08:00", Start::Time(NEW_YEAR + 500)),
        ] {
            assert_eq!(parse_start(text), Ok(start), "{text}");
        }
    }

    #[test]
    fn a_doubtful_start_is_refused() {
        let times = ["T00:00:00", "T00:00:00.123456", "T00:00:00+24:00", "T00:00:00Z+01:00"];
        let times = times.map(|time| format!("@2026-01-01{time}"));
        let others = ["", "-", "--1", "1.5", "é", "@", "@today", "@2026-02-30", "2026-01-01"];
        for text in times.iter().map(String::as_str).chain(others) {
            assert!(parse_start(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_zone_shifts_a_time_by_its_own_length(
            time in "20[0-9é]{2}-[01][0-9]-[0-3][0-9][T é][0-2][0-9]:[0-6][0-9]:[0-6][0-9](\\.[0-9é]{1,12})?",
            hours in 0..24_i64,
        ) {
            let shifted = parse_time(&format!("{time}-{hours:02}:00"));
            prop_assert_eq!(shifted, parse_time(&format!("{time}Z")).map(|ms| ms + hours * 3_600_000));
        }
    }
}
