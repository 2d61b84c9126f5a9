//! Reads every entry of a log, and finds the way back to whole entries after damage.

use std::path::PathBuf;

use stamplog_vsr::{Entry, EntryKind, OpNumber, View};

use super::LogSummary;
use super::outlook::Outlook;
use super::points::Points;
use crate::entry_format::{HEADER_BYTES, Header, claimed_entry_bytes};
use crate::error::Context;
use crate::file_format::Format;
use crate::log::base::Base;
use crate::log::index::Point;
use crate::log::reader::Reader;
use crate::log::scan::READ_AHEAD_BYTES;
use crate::log::segment::{LogDir, SEGMENT_HEADER_BYTES};
use crate::place::{Cursor, Segment};
use crate::{Finding, Observer, ReadError, files};

pub(super) struct Walk<'a> {
    dir: &'a LogDir,
    base: &'a Base,
    outlook: &'a Outlook,
    observer: &'a mut dyn Observer,
    summary: LogSummary,
    view: View,
    has_shown_later_view: bool,
}

impl<'a> Walk<'a> {
    pub(super) fn new(
        dir: &'a LogDir,
        base: &'a Base,
        outlook: &'a Outlook,
        observer: &'a mut dyn Observer,
    ) -> Self {
        let Outlook { checkpoint, suspicion, .. } = *outlook;
        let summary = LogSummary {
            checkpoint,
            suspicion,
            base: base.position(),
            head: base.position(),
            ..LogSummary::default()
        };
        Self { dir, base, outlook, observer, summary, view: View(0), has_shown_later_view: false }
    }

    pub(super) fn run(mut self, segments: &[Segment]) -> LogSummary {
        self.summary.segments = segments.len();
        // Unknown after a segment whose end cannot be read, which has been reported.
        let mut end = Some((None, self.base.next));
        for (at, &segment) in segments.iter().enumerate() {
            let start = self.base.start_of(segment).head();
            if let Some((before, end)) = end.filter(|(_, end)| end.head() != start) {
                self.report_lack(before, end, missing(end, Some(segment.start())));
            }
            let walked = self.walk_segment(segment, segments.get(at + 1).copied());
            if self.observer.has_seen_enough() {
                return self.summary;
            }
            end = walked.map_or_else(
                |error| {
                    self.observer.on_finding(Finding::unreadable(error));
                    None
                },
                |end| Some((Some(segment), end?)),
            );
        }
        let owed = self.outlook.owed;
        if let Some((last, end)) = end.filter(|(_, end)| end.op <= owed) {
            let head = end.head().op;
            let cause = format!("the log ends at op {head}, but was written through op {owed}");
            self.report_lack(last, end, cause);
        }
        self.summary
    }

    /// Entries are missing at `end`. The files cannot tell a short segment from a lost one.
    fn report_lack(&mut self, segment: Option<Segment>, end: Cursor, cause: String) {
        let next = self.dir.data(end.next_segment());
        let effect = self.outlook.effect_at(end.op);
        self.observer.on_finding(match segment {
            None if end.op == OpNumber(1) => {
                let cause = format_args!("the file is missing, or base.a and base.b are: {cause}");
                Finding::new(next, cause, effect)
            }
            None => Finding::new(next, format_args!("the file is missing: {cause}"), effect),
            Some(segment) => {
                let next = next.file_name().unwrap_or_default().display();
                let cause = format_args!("the file is short, or {next} is gone: {cause}");
                Finding::new(self.dir.data(segment), cause, effect).at(end.position)
            }
        });
    }

    fn report(&mut self, path: PathBuf, position: u64, op: OpNumber, cause: String) {
        let finding = Finding::new(path, cause, self.outlook.effect_at(op));
        self.observer.on_finding(finding.at(position));
    }

    /// Returns the place after the segment's last entry, unless damage hides it.
    fn walk_segment(
        &mut self,
        segment: Segment,
        next: Option<Segment>,
    ) -> Result<Option<Cursor>, ReadError> {
        let (path, next) = (self.dir.data(segment), next.map(Segment::start));
        let Some(mut reader) = self.open(segment, next)? else { return Ok(None) };
        let mut points = Points::open(
            self.dir,
            self.outlook,
            segment,
            reader.end,
            next.is_some(),
            self.observer,
        );
        let mut follows_hole = false;
        while !self.observer.has_seen_enough() {
            let at = reader.cursor;
            let header = match reader.peek().map_err(ReadError::from) {
                Ok(Some(header)) => header,
                Ok(None) => break,
                Err(ReadError::Damaged { cause, .. }) => {
                    let resumed = next_entry(&mut reader)?;
                    let cause = format!("{cause}; {}", missing(at, resumed.or(next)));
                    self.report(path.clone(), at.position, at.op, cause);
                    let Some(resumed) = resumed else { return Ok(None) };
                    (reader.cursor, follows_hole) = (resumed, true);
                    continue;
                }
                Err(error) => return Err(error),
            };
            if let Some(points) = &mut points {
                points.check(Point::new(at, &header), follows_hole, self.observer);
            }
            match reader.take(header) {
                Ok(entry) => {
                    if let Some(cause) = self.check_view(&entry) {
                        self.report(path.clone(), at.position, at.op, cause);
                    }
                    self.note(&entry);
                    self.observer.on_entry(&entry, &path, at.position);
                }
                Err(ReadError::Damaged { cause, .. }) => {
                    reader.skip(&header);
                    let cause = format!("{cause}; {}", missing(at, Some(reader.cursor)));
                    self.report(path.clone(), at.position, at.op, cause);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Some(reader.cursor))
    }

    /// `None` if the file can hold no entry of this segment.
    fn open(
        &mut self,
        segment: Segment,
        next: Option<Cursor>,
    ) -> Result<Option<Reader<'a>>, ReadError> {
        let path = self.dir.data(segment);
        let file = self.dir.disk().open(&path).or_unreadable(&path)?;
        let len = file.len().or_unreadable(&path)?;
        let found = files::read(&*file, 0, SEGMENT_HEADER_BYTES).or_unreadable(&path)?;
        let start = self.base.start_of(segment);
        let is_ours = found == self.dir.segment_header(segment);
        let useless = match Format::SEGMENT.body(&path, &found)? {
            Some(_) if !is_ours => Some((0, "the file is another segment's")),
            _ if len <= SEGMENT_HEADER_BYTES as u64 || len < start.position => {
                Some((len, "the file ends before its first entry"))
            }
            _ => None,
        };
        if let Some((position, cause)) = useless {
            let cause = format!("{cause}; {}", missing(start, next));
            self.report(path, position, start.op, cause);
            return Ok(None);
        }
        if !is_ours {
            let cause = "the file's header does not match its checksum".to_owned();
            self.report(path, 0, start.op, cause);
        }
        let mut reader = Reader::new(self.dir, segment, start, file, len);
        reader.read_ahead = READ_AHEAD_BYTES;
        Ok(Some(reader))
    }

    fn check_view(&mut self, entry: &Entry) -> Option<String> {
        let Entry { op, view, .. } = *entry;
        if view < std::mem::replace(&mut self.view, view) {
            return Some(format!("op {op} has a lower view than the entry before it"));
        }
        // Above the mark, an entry may have reached the disk before its view did.
        let state = self.outlook.state.filter(|state| op <= state.mark && view > state.view)?;
        let is_first = !std::mem::replace(&mut self.has_shown_later_view, true);
        is_first
            .then(|| format!("op {op} is from view {view}, and the journal from {}", state.view))
    }

    fn note(&mut self, entry: &Entry) {
        self.summary.head = entry.position();
        self.summary.entries += 1;
        if entry.kind == EntryKind::Gap {
            self.summary.gaps.push(entry.base_offset..entry.end_offset);
        }
    }
}

/// Names what lies between two places.
fn missing(from: Cursor, to: Option<Cursor>) -> String {
    let Cursor { op, offset, .. } = from;
    let Some(to) = to else { return format!("nothing can be read from op {op}, offset {offset}") };
    if to.op <= op || to.offset <= offset {
        return format!("op {} at offset {} comes next", to.op, to.offset);
    }
    let span = |noun, first: u64, last: u64| match first == last {
        true => format!("{noun} {first}"),
        false => format!("{noun}s {first} to {last}"),
    };
    let (ops, offsets) = (span("op", op.0, to.op.0 - 1), span("offset", offset.0, to.offset.0 - 1));
    format!("{ops} ({offsets}) cannot be read")
}

/// The place of the first later entry that lies at or after the reader's cursor.
fn next_entry(reader: &mut Reader<'_>) -> Result<Option<Cursor>, ReadError> {
    let from = reader.cursor;
    let ops = from.op.0..=from.op.0.saturating_add(reader.end / HEADER_BYTES as u64);
    let place = |position: u64, bytes: &[u8]| {
        // Comparing the op first spares nearly all of the checksums.
        ops.contains(&u64::from_le_bytes(*bytes.first_chunk()?)).then_some(())?;
        let header = Header::decode(bytes).ok()?;
        let place = Cursor { op: header.op, offset: header.base_offset, position, ..from };
        (place != from && place.offset >= from.offset).then_some(place)
    };

    // A record may hold what looks like an entry, so the damaged header's length is tried first.
    if let Some(claimed) = claimed_entry_bytes(&reader.fill(HEADER_BYTES)?) {
        reader.cursor.position += claimed;
        let found = place(reader.cursor.position, &reader.fill(HEADER_BYTES)?);
        if found.is_some_and(|found| found.op.0 - from.op.0 == 1) {
            return Ok(found);
        }
    }
    reader.cursor.position = from.position;
    loop {
        // Small steps keep a log with many holes from being read over and over.
        let chunk = reader.fill(64 * HEADER_BYTES)?;
        let mut headers = (reader.cursor.position..).zip(chunk.windows(HEADER_BYTES));
        let found = headers.find_map(|(position, bytes)| place(position, bytes));
        if found.is_some() || chunk.len() < HEADER_BYTES {
            return Ok(found);
        }
        reader.cursor.position += (chunk.len() - HEADER_BYTES + 1) as u64;
    }
}
