//! The hot path: one vectored write for each segment and a note of the head, with no copy or sync.

use std::io::{self, IoSlice};
use std::sync::Arc;

use stamplog_vsr::{Entry, EntryKind};

use super::index::{IndexTail, Point};
use super::{Active, Log};
use crate::entry_format::{HEADER_BYTES, Header, encode_header};
use crate::error::Context;
use crate::place::Segment;
use crate::{File, WriteError, files};

/// Entries that start a new segment.
struct Roll<'a> {
    segment: Segment,
    entries: &'a [Entry],
}

impl Log {
    /// Writes entries to the page cache: all of them, or after a non-fatal error none.
    ///
    /// A failed append is undone by a cut, and as after any cut a power failure can bring entries
    /// back until the next sync. Sync before appending *other* entries in their place.
    ///
    /// # Panics
    ///
    /// If the entries do not continue the log, or could not be read back.
    pub fn append(&mut self, entries: &[Entry]) -> Result<(), WriteError> {
        self.assert_continued_by(entries);
        let room = self.contents.active.as_ref().map(|active| active.end.position);
        let (first, mut rest) = entries.split_at(room.map_or(0, |at| self.fitting(at, entries)));
        let mut rolls = Vec::new();
        while let Some(entry) = rest.first() {
            let segment = Segment { first_op: entry.op, base_offset: entry.base_offset };
            let count =
                1 + self.fitting(segment.start().position + stored_bytes(entry), &rest[1..]);
            rolls.push(Roll { segment, entries: &rest[..count] });
            rest = &rest[count..];
        }

        if !rolls.is_empty() {
            self.contents.dir.data_dir().open_files().make_room()?;
        }
        let active = self.contents.active.as_ref().filter(|_| !first.is_empty());
        let file = active.map(|active| self.contents.change_active(active)).transpose()?;
        let mut created = Vec::new();
        if let Err(error) = self.write(file.as_deref(), first, &rolls, &mut created) {
            self.undo(file.as_deref(), &rolls[..created.len()])?;
            return Err(error);
        }
        drop(file);
        self.note_recent(entries, entries.iter().map(stored_bytes).sum());
        self.advance(first);
        for (roll, file) in rolls.iter().zip(created) {
            self.roll(roll.segment, file);
            self.advance(roll.entries);
        }
        self.witness.raise(&self.contents.dir, self.contents.head().op);
        Ok(())
    }

    /// The size at which segments roll from now on.
    pub fn set_segment_bytes(&mut self, bytes: u64) {
        self.segment_bytes = bytes;
    }

    fn assert_continued_by(&self, entries: &[Entry]) {
        let mut head = self.head();
        for entry in entries {
            let (op, offset) = (entry.op, entry.base_offset);
            let continues = op == head.op.next() && offset == head.end_offset;
            assert!(continues, "op {op} at offset {offset} does not follow {head:?}");
            assert_eq!(Header::of(entry).check_fields(), Ok(()), "op {op} could not be read back");
            head = entry.position();
        }
    }

    /// How many of `entries` fit in a segment that has `len` bytes.
    fn fitting(&self, mut len: u64, entries: &[Entry]) -> usize {
        let fits = |entry: &&Entry| {
            len += stored_bytes(entry);
            len <= self.segment_bytes && entry.kind != EntryKind::Seal
        };
        entries.iter().take_while(fits).count()
    }

    fn write(
        &self,
        file: Option<&dyn File>,
        first: &[Entry],
        rolls: &[Roll<'_>],
        created: &mut Vec<Arc<dyn File>>,
    ) -> Result<(), WriteError> {
        let dir = &*self.contents.dir;
        match (&self.contents.active, file) {
            (Some(active), Some(file)) => {
                write_entries(file, active.end.position, &[], first)
                    .or_retry("write", active.file.path())?;
            }
            (None, _) if !rolls.is_empty() => dir.create()?,
            _ => {}
        }
        for roll in rolls {
            let path = dir.data(roll.segment);
            let file = dir.disk().create(&path).or_retry("create", &path)?;
            created.push(Arc::clone(&file));
            write_entries(&*file, 0, &dir.segment_header(roll.segment), roll.entries)
                .or_retry("write", &path)?;
        }
        Ok(())
    }

    /// Takes back a partial write, last file first, so that a kill halfway leaves no gap.
    fn undo(&mut self, file: Option<&dyn File>, created: &[Roll<'_>]) -> Result<(), WriteError> {
        if self.contents.active.is_none() && created.is_empty() {
            return Ok(());
        }
        if let Err(error) = self.begin_cut() {
            tracing::debug!(%error, "undoing an append without leaving a marker");
        }
        let dir = &*self.contents.dir;
        for roll in created.iter().rev() {
            files::remove(dir.disk(), &dir.data(roll.segment)).map_err(WriteError::into_fatal)?;
        }
        let Some((active, file)) = self.contents.active.as_ref().zip(file) else { return Ok(()) };
        let undone = file.set_len(active.end.position);
        undone.or_fatal("undo a failed write to", &dir.data(active.segment))
    }

    fn roll(&mut self, segment: Segment, file: Arc<dyn File>) {
        let index = IndexTail::new(segment, 0);
        let kept = self.contents.dir.kept(segment);
        drop(kept.change_with(file));
        let next = Active { segment, file: kept, end: segment.start(), index };
        match self.contents.active.replace(next) {
            Some(mut sealed) => {
                sealed.index.flush(&self.contents.dir);
                self.unsynced.note_sealed(sealed.segment, sealed.file);
            }
            None => self.unsynced.parents = true,
        }
        self.unsynced.directory = true;
        Arc::make_mut(&mut self.contents.segments).push(segment);
    }

    /// Moves the head past entries that were written to the active segment.
    fn advance(&mut self, entries: &[Entry]) {
        let Some(active) = &mut self.contents.active else { return };
        for header in entries.iter().map(Header::of) {
            if active.index.push(Point::new(active.end, &header)) {
                active.index.flush(&self.contents.dir);
            }
            active.end = active.end.after(&header);
        }
    }
}

fn stored_bytes(entry: &Entry) -> u64 {
    (HEADER_BYTES + entry.payload.len()) as u64
}

pub(super) fn write_entries(
    file: &dyn File,
    position: u64,
    file_header: &[u8],
    entries: &[Entry],
) -> io::Result<()> {
    let headers: Vec<_> = entries.iter().map(encode_header).collect();
    let mut parts = Vec::with_capacity(1 + 2 * entries.len());
    parts.push(IoSlice::new(file_header));
    for (header, entry) in headers.iter().zip(entries) {
        parts.extend([IoSlice::new(header), IoSlice::new(&entry.payload)]);
    }
    file.write_at(position, &parts)
}
