//! Printing that survives a closed pipe, which `println!` answers with a panic.

use std::ffi::OsStr;
use std::fmt::Display;
use std::io::{self, Write};
use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;

use super::failure::{Failure, Result};

/// The flag of every command that reports.
#[derive(clap::Args)]
pub(super) struct Format {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Format {
    /// Prints whichever form of a report was asked for.
    pub(super) fn print(&self, json: Value, text: impl Display) -> Result {
        let report = if self.json { format!("{json}\n") } else { format!("{text}\n") };
        io::stdout().write_all(report.as_bytes()).map_err(Failure::output)
    }
}

/// Prints a line on standard error.
pub(super) fn note(line: impl Display) {
    // There is nowhere left to report that this failed.
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Lines up rows under their headings.
pub(super) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        join(cells, "  ").trim_end().to_owned()
    };
    join(rows.iter().map(line), "\n")
}

/// A cell of a table.
pub(super) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

pub(super) fn join(items: impl IntoIterator<Item: Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Quotes a word of a command to copy, if a shell would change it.
pub(super) fn shell_word(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=,".contains(c)) {
        word.into_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// "1 line", "2 lines".
pub(super) fn count(number: impl Into<u64>, noun: &str) -> String {
    match number.into() {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// A time in milliseconds since 1970, as RFC 3339 if it is one of the years that has.
pub(super) fn time(ms: i64) -> String {
    match u64::try_from(ms) {
        Ok(ms @ ..253_402_300_800_000) => {
            humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(ms)).to_string()
        }
        _ => ms.to_string(),
    }
}

/// Describes a gap, after the name of the log that has it.
pub(super) fn gap(offsets: &Range<u64>) -> String {
    let (first, last) = (offsets.start, offsets.end.saturating_sub(1));
    format!("skips offsets {first} to {last}, where acknowledged records may have been lost")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_words_that_a_shell_would_change_are_quoted() {
        assert_eq!(shell_word("0=a:1,1=b:1".as_ref()), "0=a:1,1=b:1");
        assert_eq!(shell_word("/Ann's $data".as_ref()), r"'/Ann'\''s $data'");
    }

    #[test]
    fn columns_are_as_wide_as_their_widest_cell() {
        let rows = [["größenordnung", "1"], ["a", "22"]].map(|row| row.map(String::from));
        assert_eq!(
            table(["NAME", "N"], rows),
            "NAME           N\ngrößenordnung  1\na              22"
        );
    }
}
