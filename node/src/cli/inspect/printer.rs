//! Prints what the inspection meets as it goes, so that memory does not grow with the damage.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::path::Path;

use serde_json::{Value, json};
use stamplog_proto::batch::{self, BatchHeader, Part};
use stamplog_storage::{Finding, GroupId, Identity, Observer};
use stamplog_vsr::{Entry, EntryKind, Offset, OpNumber};

use super::Args;
use super::contents::{Source, escape};
use super::summary::{Row, groups_text, identity_json, identity_text};
use crate::cli::failure::{Failure, Result};
use crate::cli::progress::Progress;

const BYTES_BETWEEN_UPDATES: u64 = 1 << 20;

pub(super) struct Printer<'a> {
    args: &'a Args,
    output: BufWriter<Stdout>,
    /// The first failure to write, after which nothing more is read.
    failure: Option<io::Error>,
    progress: Progress,
    bytes_read: u64,
    source: Source,
    has_warned_of_commit: bool,
    has_warned_of_transactions: bool,
    findings: u64,
    damage: u64,
}

impl<'a> Printer<'a> {
    pub(super) fn new(args: &'a Args) -> Self {
        Self {
            args,
            output: BufWriter::new(io::stdout()),
            failure: None,
            progress: Progress::new(None, "reading the journal"),
            bytes_read: 0,
            source: Source {
                group: GroupId::METADATA,
                name: None,
                commit: OpNumber(0),
                start: Offset(0),
                stable: Offset(0),
                aborted: Default::default(),
            },
            has_warned_of_commit: false,
            has_warned_of_transactions: false,
            findings: 0,
            damage: 0,
        }
    }

    /// How many of the findings so far are damage.
    pub(super) fn damage(&self) -> u64 {
        self.damage
    }

    pub(super) fn begin_logs(&mut self, bytes: u64) {
        let shows_contents = self.prints_contents() && io::stdout().is_terminal();
        self.progress =
            Progress::new(Some(bytes), "{binary_bytes} {wide_msg}").hidden_if(shows_contents);
    }

    pub(super) fn begin_log(&mut self, source: Source) {
        self.source = source;
        (self.has_warned_of_commit, self.has_warned_of_transactions) = (false, false);
        self.progress.update(self.bytes_read, self.source.label());
    }

    /// Fails if the output has. The exit status says that all is whole, which is then not known.
    pub(super) fn end_log(&mut self) -> Result {
        self.write(|output, _| output.flush());
        self.failure.take().map_or(Ok(()), |error| Err(Failure::output(error).never_success()))
    }

    /// Ends a JSON report that has begun, when there will be no verdict.
    pub(super) fn abandon(&mut self) {
        if self.prints_json_report() && self.findings > 0 {
            self.write(|output, _| writeln!(output, "]}}"));
        }
    }

    /// Prints the rest of the report, and returns how many findings were damage.
    pub(super) fn finish(mut self, identity: Option<&Identity>, rows: &[Row<'_>]) -> Result<u64> {
        let is_whole = self.damage == 0;
        if self.prints_json_report() {
            let opening = if self.findings == 0 { r#"{"findings":["# } else { "" };
            let identity = identity.map_or(Value::Null, identity_json);
            let groups: Value = rows.iter().map(Row::json).collect();
            self.progress = Progress::new(None, "").hidden_if(true);
            self.write(|output, _| {
                let rest = format!(r#""identity":{identity},"groups":{groups},"whole":{is_whole}"#);
                writeln!(output, "{opening}],{rest}}}")
            });
        } else {
            let verdict = if is_whole { "whole" } else { "damaged" };
            self.report(format!("{}\n{}\n{verdict}", identity_text(identity), groups_text(rows)));
        }
        self.end_log().map(|()| self.damage)
    }

    fn prints_contents(&self) -> bool {
        self.args.entries || self.args.records
    }

    fn prints_json_report(&self) -> bool {
        self.args.json && !self.prints_contents()
    }

    fn write(&mut self, write: impl FnOnce(&mut BufWriter<Stdout>, &Source) -> io::Result<()>) {
        if self.failure.is_none() {
            self.failure = write(&mut self.output, &self.source).err();
        }
    }

    /// Prints a line of the report, which makes way for entries and records.
    fn report(&mut self, line: impl Display) {
        if self.prints_contents() {
            self.write(|output, _| output.flush());
            self.progress.note(line);
        } else if self.failure.is_none() {
            let print = || writeln!(self.output, "{line}").and_then(|()| self.output.flush());
            self.failure = self.progress.above(print).err();
        }
    }

    fn print_records(&mut self, entry: &Entry) -> Result<(), batch::BatchError> {
        // An empty one has lost all its records to compaction.
        if entry.payload.is_empty() || self.source.aborted.of(entry).is_some() {
            return Ok(());
        }
        if entry.base_offset >= self.source.stable
            && BatchHeader::parse(&entry.payload)?.part == Part::Records
            && !std::mem::replace(&mut self.has_warned_of_transactions, true)
        {
            self.report(format!(
                "warning: from offset {} on, partition {} of {} has transactions that are not \
                 known to be committed",
                entry.base_offset,
                self.source.group.partition,
                self.source.label(),
            ));
        }
        if entry.op > self.source.commit && !std::mem::replace(&mut self.has_warned_of_commit, true)
        {
            self.report(format!(
                "warning: partition {} of {} is not known to be committed from offset {} on",
                self.source.group.partition,
                self.source.label(),
                entry.base_offset
            ));
        }
        let (json, with_topic) = (self.args.json, self.args.topic.is_none());
        for next in batch::records(&entry.payload)? {
            let (delta, record) = next?;
            let offset = entry.base_offset.0 + u64::from(delta);
            if offset < self.source.start.0 {
                continue;
            }
            self.write(|output, source| match json {
                true => source.write_record_json(output, offset, &record, with_topic),
                false => writeln!(output, "{}", source.record_line(offset, &record)),
            });
        }
        Ok(())
    }

    fn relative<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(&self.args.data_dir).unwrap_or(path)
    }
}

impl Observer for Printer<'_> {
    fn on_finding(&mut self, Finding { path, position, cause, effect }: Finding) {
        let file = self.relative(&path);
        if self.prints_json_report() {
            let before = if self.findings == 0 { r#"{"findings":["# } else { "," };
            let finding = json!({
                "damage": effect.is_damage(),
                "file": file.to_string_lossy(),
                "position": position,
                "cause": cause,
                "effect": effect.to_string(),
            });
            self.write(|output, _| write!(output, "{before}{finding}"));
        } else {
            let kind = if effect.is_damage() { "damage" } else { "note" };
            let file = escape(file.as_os_str().as_encoded_bytes());
            let place = position.map(|position| format!(" at byte {position}")).unwrap_or_default();
            self.report(format!("{kind}: {file}{place}: {cause}; {effect}"));
        }
        self.findings += 1;
        self.damage += u64::from(effect.is_damage());
    }

    fn on_entry(&mut self, entry: &Entry, path: &Path, position: u64) {
        let before = self.bytes_read;
        self.bytes_read += entry.extent().bytes;
        if before / BYTES_BETWEEN_UPDATES != self.bytes_read / BYTES_BETWEEN_UPDATES {
            self.progress.update(self.bytes_read, self.source.label());
        }
        if self.args.entries {
            let line = self.source.entry_line(entry, self.relative(path), position, self.args.json);
            self.write(|output, _| writeln!(output, "{line}"));
        }
        let has_records = entry.kind == EntryKind::Data && !self.source.group.is_internal();
        if self.args.records
            && has_records
            && let Err(error) = self.print_records(entry)
        {
            let (file, op) = (self.relative(path).display(), entry.op);
            self.report(format!("damage: {file} at byte {position}: op {op} is no batch: {error}"));
            self.damage += 1;
        }
    }

    fn has_seen_enough(&self) -> bool {
        self.failure.is_some()
    }
}
