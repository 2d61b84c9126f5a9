//! How a line becomes a record.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use bytes::Bytes;
use clap::builder::{OsStringValueParser, TypedValueParser};
use stamplog_client::Record;

use crate::notation::json;

/// A byte of a record takes up to six in JSON: `\u0000`.
const JSON_GROWTH: usize = 6;
/// Room in a line of JSON for the names of the fields, those of many headers included.
const JSON_FRAME_BYTES: usize = 1 << 20;

#[derive(Clone, clap::Args)]
pub(super) struct Shape {
    /// Give every record this key
    #[arg(short, long, allow_hyphen_values = true, value_parser = bytes())]
    key: Option<Bytes>,
    /// Split each line into key and value at the first SEPARATOR, in which \t is a tab
    #[arg(short = 'K', long, value_name = "SEPARATOR", allow_hyphen_values = true)]
    #[arg(value_parser = bytes().try_map(separator), conflicts_with_all = ["key", "json"])]
    key_separator: Option<Bytes>,
    /// Add a header to every record; may be repeated
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = bytes().try_map(header))]
    header: Vec<(String, Bytes)>,
    /// Write to this partition, whatever the key
    #[arg(short, long)]
    pub(super) partition: Option<u32>,
    /// Write an empty value as null, which deletes its key from a compacted topic
    #[arg(short = 'Z', long, conflicts_with = "json")]
    tombstones: bool,
    /// Read a JSON object a line, as `consume --json` prints them
    #[arg(long)]
    json: bool,
    /// With --json, place records by their keys, and not in the partitions that the lines name
    #[arg(long, requires = "json", conflicts_with = "partition")]
    pub(super) repartition: bool,
    /// Something about the lines so far that the user should know.
    #[arg(skip)]
    pub(super) warning: Option<String>,
}

fn bytes() -> impl TypedValueParser<Value = Bytes> {
    OsStringValueParser::new().map(|text: OsString| Bytes::from(text.into_vec()))
}

/// Reads `\t`, `\0` and `\\`, since a shell makes a tab hard to type and a NUL impossible. Any
/// other backslash stands for itself.
fn separator(text: Bytes) -> Result<Bytes, &'static str> {
    let (mut separator, mut rest) = (Vec::new(), &text[..]);
    loop {
        let (byte, after) = match rest {
            [] if separator.is_empty() => return Err("the separator cannot be empty"),
            [] => return Ok(separator.into()),
            [b'\n', ..] | [b'\\', b'n', ..] => {
                return Err("a line feed ends a record, so it cannot also end a key");
            }
            [b'\\', b't', after @ ..] => (b'\t', after),
            [b'\\', b'0', after @ ..] => (0, after),
            [b'\\', b'\\', after @ ..] => (b'\\', after),
            [byte, after @ ..] => (*byte, after),
        };
        separator.push(byte);
        rest = after;
    }
}

fn header(text: Bytes) -> Result<(String, Bytes), &'static str> {
    let equals = memchr::memchr(b'=', &text).filter(|&at| at > 0).ok_or("expected NAME=VALUE")?;
    let name = str::from_utf8(&text[..equals]).or(Err("a header's name must be UTF-8"))?;
    Ok((name.to_owned(), text.slice(equals + 1..)))
}

impl Shape {
    /// No longer line can make a record within the limit.
    pub(super) fn max_line_bytes(&self, max_record_bytes: usize) -> usize {
        if self.json {
            max_record_bytes.saturating_mul(JSON_GROWTH).saturating_add(JSON_FRAME_BYTES)
        } else {
            max_record_bytes.saturating_add(self.key_separator.as_ref().map_or(0, Bytes::len))
        }
    }

    /// `None` for a blank line that cannot be a record, such as editors leave at the end of a file.
    pub(super) fn record(
        &mut self,
        line: Bytes,
        partitions: u32,
    ) -> Result<Option<Record>, String> {
        let mut record = match &self.key_separator {
            Some(separator) => match split(&line, separator) {
                Ok((key, value)) => self.with_value(value).key(key),
                Err(_) if line.trim_ascii().is_empty() => return Ok(None),
                Err(error) => return Err(error),
            },
            None if !self.json => self.with_value(line),
            None if line.trim_ascii().is_empty() => return Ok(None),
            None => {
                let (record, named) = json::record::read(&line)?;
                let partition = named.and_then(|named| self.place(named, partitions));
                partition.into_iter().fold(record, Record::partition)
            }
        };
        if let Some(key) = &self.key {
            record = record.key(key.clone());
        }
        for (name, value) in &self.header {
            record = record.header(name, value.clone());
        }
        Ok(Some(self.partition.into_iter().fold(record, Record::partition)))
    }

    fn with_value(&self, value: Bytes) -> Record {
        if self.tombstones && value.is_empty() { Record::null() } else { Record::new(value) }
    }

    /// Where a record goes whose line names a partition. In a topic with fewer partitions, the
    /// records of each still stay together and in order.
    fn place(&mut self, named: u32, partitions: u32) -> Option<u32> {
        if self.repartition || self.key.is_some() || self.partition.is_some() {
            return None;
        }
        let partition = named % partitions;
        if partition != named && self.warning.is_none() {
            self.warning = Some(format!(
                "warning: the topic has no partition {named}, so its records go to partition \
                 {partition}, and likewise for others; --repartition places records by their keys"
            ));
        }
        Some(partition)
    }
}

/// A line without a key would go to any partition, out of order with its kin, so it is refused.
fn split(line: &Bytes, separator: &[u8]) -> Result<(Bytes, Bytes), String> {
    let Some(at) = memchr::memmem::find(line, separator) else {
        let separator = String::from_utf8_lossy(separator);
        return Err(format!("there is no {separator:?} to end a key; add one, or leave out -K"));
    };
    Ok((line.slice(..at), line.slice(at + separator.len()..)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_separator_has_three_escapes() {
        for (text, bytes) in [
            (r"\t", "\t"),
            ("\t", "\t"),
            (r"\0:", "\0:"),
            (r"\\t", r"\t"),
            (r"\", r"\"),
            (r"\|", r"\|"),
        ] {
            assert_eq!(separator(text.into()), Ok(bytes.into()), "{text}");
        }
        assert!(["", "\n", r"a\n"].into_iter().all(|text| separator(text.into()).is_err()));
    }
}
