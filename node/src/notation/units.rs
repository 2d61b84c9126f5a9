//! Sizes and durations as people write them.

use std::ops::RangeInclusive;
use std::time::Duration;

const PREFIXES: [char; 4] = ['K', 'M', 'G', 'T'];

/// Reads `1048576`, `1MiB`, `1.5 gb`. As in `dd`, KB is 1000, and both KiB and K are 1024.
pub(crate) fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let unit_start = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(unit_start);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.is_empty() || fraction.contains('.') {
        return Err("not a size; write one like 1048576, 1MiB or 1.5 GB".into());
    }
    let unit = unit.trim_start();
    let multiplier = multiplier(&unit.to_ascii_uppercase()).ok_or_else(|| {
        format!("{unit:?} is not a unit of size; use B, KiB, MiB, GiB, TiB, KB, MB, GB or TB")
    })?;

    let too_large = || "too many digits for a size".to_owned();
    let digits: u128 = format!("{whole}{fraction}").parse().map_err(|_| too_large())?;
    let scale = fraction.bytes().try_fold(1_u128, |scale, _| scale.checked_mul(10));
    let (scaled, scale) = digits.checked_mul(multiplier).zip(scale).ok_or_else(too_large)?;
    if multiplier == 1 && scaled % scale != 0 {
        return Err("not a whole number of bytes; add a unit, as in 1.5MiB".into());
    }
    u64::try_from(scaled / scale).map_err(|_| too_large())
}

fn multiplier(unit: &str) -> Option<u128> {
    if matches!(unit, "" | "B" | "BYTE" | "BYTES") {
        return Some(1);
    }
    PREFIXES.iter().zip(1..).find_map(|(&prefix, power)| match unit.strip_prefix(prefix)? {
        "" | "I" | "IB" => Some(1024_u128.pow(power)),
        "B" => Some(1000_u128.pow(power)),
        _ => None,
    })
}

/// [`parse_size`] for something that is held in memory.
pub(crate) fn parse_memory_size(text: &str) -> Result<usize, String> {
    usize::try_from(parse_size(text)?).map_err(|_| "more than fits in memory".into())
}

/// Writes a size exactly, in the largest unit that divides it.
pub(crate) fn format_size(bytes: u64) -> String {
    let binary = PREFIXES.iter().zip(1..).map(|(p, n)| (1024_u64.pow(n), format!("{p}iB")));
    let decimal = PREFIXES.iter().zip(1..).map(|(p, n)| (1000_u64.pow(n), format!("{p}B")));
    match binary.chain(decimal).filter(|(unit, _)| bytes > 0 && bytes.is_multiple_of(*unit)).max() {
        Some((unit, name)) => format!("{} {name}", bytes / unit),
        None => format!("{bytes} B"),
    }
}

/// Reads `500ms`, `7d`, `7 days`, as in a connection string.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    // Adding much more than this to the clock overflows it.
    const LONGEST: Duration = Duration::from_secs(100 * 366 * 24 * 60 * 60);
    match stamplog_client::parse_duration(text).map_err(|error| error.to_string())? {
        duration if duration > LONGEST => Err("more than a hundred years".into()),
        duration => Ok(duration),
    }
}

/// A duration within a range of milliseconds.
pub(crate) fn parse_duration_in(
    text: &str,
    allowed_ms: RangeInclusive<u32>,
) -> Result<Duration, String> {
    let [least, most] =
        [allowed_ms.start(), allowed_ms.end()].map(|&ms| Duration::from_millis(ms.into()));
    let duration = Some(parse_duration(text)?).filter(|it| (least..=most).contains(it));
    let [least, most] = [least, most].map(humantime::format_duration);
    duration.ok_or_else(|| format!("give a duration from {least} to {most}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    #[test]
    fn sizes_read_in_every_spelling() {
        for (text, bytes) in [
            ("0", 0),
            ("1048576", 1 << 20),
            ("1MiB", 1 << 20),
            (" 1 mib ", 1 << 20),
            ("1M", 1 << 20),
            ("1 mb", 1_000_000),
            ("1.5GiB", 3 << 29),
            ("0.1 KiB", 102),
            ("12 bytes", 12),
            ("2tb", 2_000_000_000_000),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn a_wrong_size_names_its_cause() {
        for (text, cause) in [
            ("", "not a size"),
            ("-1", "not a size"),
            ("MiB", "not a size"),
            ("1.2.3", "not a size"),
            ("1.5", "whole number"),
            ("1 mob", "\"mob\" is not a unit"),
            ("1,5 MB", "is not a unit"),
            ("16777216 TiB", "too many digits"),
        ] {
            let error = parse_size(text).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn a_duration_that_would_overflow_the_clock_is_refused() {
        assert_eq!(parse_duration("7 days"), Ok(Duration::from_secs(7 * 24 * 60 * 60)));
        assert!(parse_duration("500000000000y").is_err());
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_printed_size_reads_back(number: u64, shift in 0..64_u32, zeros in 0..13_u32) {
            for bytes in [number << shift, (number >> shift).saturating_mul(10_u64.pow(zeros))] {
                prop_assert_eq!(parse_size(&format_size(bytes)), Ok(bytes));
            }
        }

        #[test]
        fn case_and_spaces_do_not_change_a_size(
            text in "[0-9]{1,45}(\\.[0-9]{0,45})?[kmgtKMGTé]?[iI]?[bB]?"
        ) {
            let unit = text.find(char::is_alphabetic).unwrap_or(text.len());
            let respelled = format!(" {} {} ", &text[..unit], text[unit..].to_uppercase());
            prop_assert_eq!(parse_size(&text).ok(), parse_size(&respelled).ok());
        }
    }
}
