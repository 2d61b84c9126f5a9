//! Fills a hole with a peer's entries, in place.
//!
//! Nothing is written unless it is shown to be what this log held there. So a patch needs no
//! agreement with anyone, and a crash in the middle of one leaves at worst the hole.

use std::sync::Arc;

use stamplog_vsr::planted::Bug;
use stamplog_vsr::{Entry, Offer, OpNumber, ViewTable};

use super::era::Era;
use super::segment::{LogDir, SEGMENT_HEADER_BYTES};
use super::{Log, ReadJob, Seek};
use crate::entry_format::{HEADER_BYTES, Header, encode_header, resembles_header};
use crate::error::Context;
use crate::file_format::Format;
use crate::open_files::KeptFile;
use crate::place::{Cursor, Hole, Segment};
use crate::{File, ReadError, WriteError, files};

/// What shows that a peer's entry is ours.
pub(super) enum Proof {
    /// A running log knows the view of each of its entries.
    Views { views: ViewTable, head: OpNumber },
    /// A log that is not open does not. But two logs agree up to any entry that both have
    /// committed, and up to any of which both have the header.
    Remains { commit: OpNumber },
}

/// A blocking search for the hole to fill.
#[must_use = "a job does nothing until it is run"]
pub struct MendJob {
    probe: Option<ReadJob>,
    patch: Option<Patch>,
}

/// The means to fill one hole. It has no effect once the log has been cut or dropped.
pub struct Patch {
    pub(super) dir: Arc<LogDir>,
    pub(super) segments: Arc<Vec<Segment>>,
    pub(super) active: Option<(Segment, Arc<KeptFile>)>,
    pub(super) era: Arc<Era>,
    pub(super) proof: Proof,
    pub(super) hole: Hole,
}

/// What an offer did for a hole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patched {
    /// Its entries are not shown to be this log's.
    Nothing,
    /// The hole goes on beyond them, and the patch now stands at the rest.
    Part,
    /// The hole is filled, or the log has changed so that it must be looked for again.
    Done,
}

impl Log {
    /// Prepares the repair of whatever keeps entry `op` from being read. `views` and `head` are
    /// the replica's, which a cut reaches before it reaches the files.
    pub fn mend_job(&self, op: OpNumber, views: &ViewTable, head: OpNumber) -> MendJob {
        let (contents, head) = (&self.contents, head.min(self.head().op));
        let patch = Patch {
            dir: Arc::clone(&contents.dir),
            segments: Arc::clone(&contents.segments),
            active: contents.active.as_ref().map(|a| (a.segment, Arc::clone(&a.file))),
            era: Arc::clone(&contents.era),
            proof: Proof::Views { views: views.clone(), head },
            hole: Hole { segment: Segment::FIRST, cursor: Segment::FIRST.start() },
        };
        MendJob { probe: Some(self.read_job(Seek::Op(op), head, 0)), patch: Some(patch) }
    }
}

impl MendJob {
    pub(super) fn known(patch: Option<Patch>) -> Self {
        Self { probe: None, patch }
    }

    /// `None` if there is no hole.
    pub fn run(self) -> Result<Option<Patch>, ReadError> {
        // The damage is looked for afresh: a cut since it was first seen may have moved it.
        match self.probe.map(ReadJob::run) {
            None => Ok(self.patch),
            Some(Ok(_) | Err(ReadError::Trimmed)) => Ok(None),
            Some(Err(ReadError::Damaged { hole, .. })) => {
                Ok(self.patch.map(|patch| Patch { hole, ..patch }))
            }
            Some(Err(error)) => Err(error),
        }
    }
}

/// The hole's segment, as it is on the disk.
struct Found {
    file: Option<Arc<dyn File>>,
    len: u64,
    has_header: bool,
    /// It is whole, but another segment's. Its entries could pass for ours under our header.
    is_foreign: bool,
}

impl Found {
    fn read(&self, position: u64, len: usize) -> std::io::Result<Vec<u8>> {
        let file = self.file.as_ref().filter(|_| !self.is_foreign);
        file.map_or(Ok(Vec::new()), |file| files::read(&**file, position, len))
    }
}

impl Patch {
    /// The first entry that is needed.
    pub fn op(&self) -> OpNumber {
        self.hole.op()
    }

    /// Writes and syncs those of the offer's entries that belong in the hole's segment, are shown
    /// to be this log's, and differ from what is there. Blocks.
    pub fn apply(&mut self, offer: &Offer) -> Result<Patched, WriteError> {
        let Hole { segment, cursor: start } = self.hole;
        let path = self.dir.data(segment);
        let found = self.open(segment)?;
        let next = self.segments.iter().copied().find(|&other| other > segment);

        let mut run = continuation(start, &offer.entries, next);
        let span = run.last().map_or(0, |&(at, entry)| after(at, entry).position - start.position);
        let stored =
            found.read(start.position, span as usize + HEADER_BYTES).or_retry("read", &path)?;
        let stored_at =
            |at: Cursor| stored.get((at.position - start.position) as usize..).unwrap_or_default();
        let proven = match &self.proof {
            Proof::Views { head, .. } if Bug::MendFromOtherView.is_planted() => {
                run.partition_point(|(_, e)| e.op <= *head)
            }
            Proof::Views { views, head } => (run.iter())
                .take_while(|(_, e)| e.op <= *head && views.view_of(e.op) == Some(e.view))
                .count(),
            Proof::Remains { .. } if self.begins_with(next, offer.entries.get(run.len()))? => {
                run.len()
            }
            Proof::Remains { commit } => {
                // The end of the last file is the only record of where the log ended.
                run.retain(|&(at, entry)| next.is_some() || after(at, entry).position <= found.len);
                let intact_at = |at: Cursor| {
                    let header = Header::decode(stored_at(at).get(..HEADER_BYTES)?).ok();
                    header.filter(|header| at.precedes(header))
                };
                let differs =
                    |&(at, e): &(Cursor, &Entry)| intact_at(at).is_some_and(|h| h.view != e.view);
                run.truncate(run.iter().position(differs).unwrap_or(run.len()));
                let is_ours = |&(at, entry): &(Cursor, &Entry)| {
                    entry.op <= offer.commit.min(*commit)
                        || resembles_header(stored_at(at), entry)
                        // One primary made both, so ours follows this very entry.
                        || intact_at(after(at, entry)).is_some_and(|next| next.view == entry.view)
                        || Bug::MendUnproven.is_planted()
                };
                run.iter().rposition(is_ours).map_or(0, |last| last + 1)
            }
        };
        run.truncate(proven);
        let end = run.last().map_or(start, |&(at, entry)| after(at, entry));
        let is_sealed = next == Some(end.next_segment());
        if run.is_empty() && !(is_sealed && found.len > end.position) {
            return Ok(Patched::Nothing);
        }

        run.retain(|&(at, entry)| {
            let rest = stored_at(at).strip_prefix(&encode_header(entry)[..]);
            !rest.is_some_and(|rest| rest.starts_with(&entry.payload))
        });
        if !self.write(&found, &run, is_sealed.then_some(end.position))? {
            return Ok(Patched::Done);
        }
        let is_last = match &self.proof {
            Proof::Views { head, .. } => end.op > *head,
            Proof::Remains { .. } => next.is_none() && end.position >= found.len,
        };
        let following = stored_at(end).get(..HEADER_BYTES).map(Header::decode);
        if is_sealed || is_last || matches!(following, Some(Ok(header)) if end.precedes(&header)) {
            return Ok(Patched::Done);
        }
        self.hole.cursor = end;
        Ok(Patched::Part)
    }

    fn open(&self, segment: Segment) -> Result<Found, WriteError> {
        let path = self.dir.data(segment);
        let active = self.active.as_ref().filter(|(active, _)| *active == segment);
        let file = match active.and_then(|(_, file)| file.get()) {
            Some(file) => Some(file),
            None => files::if_present(self.dir.disk().open(&path)).or_retry("open", &path)?,
        };
        let mut found = Found { file, len: 0, has_header: false, is_foreign: false };
        let header = found.read(0, SEGMENT_HEADER_BYTES).or_retry("read", &path)?;
        found.has_header = header == self.dir.segment_header(segment);
        found.is_foreign =
            !found.has_header && matches!(Format::SEGMENT.body(&path, &header), Ok(Some(_)));
        if let Some(file) = found.file.as_ref().filter(|_| !found.is_foreign) {
            found.len = file.len().or_retry("read", &path)?;
        }
        Ok(found)
    }

    /// Whether `entry` is the first of `segment`, going by the file.
    fn begins_with(
        &self,
        segment: Option<Segment>,
        entry: Option<&Entry>,
    ) -> Result<bool, WriteError> {
        let Some((segment, entry)) = segment.zip(entry).filter(|(s, e)| s.first_op == e.op) else {
            return Ok(false);
        };
        let header = self.open(segment)?.read(segment.start().position, HEADER_BYTES);
        Ok(resembles_header(&header.or_retry("read", &self.dir.data(segment))?, entry))
    }

    /// Ends the file at `len`, if that is given. False if the log has changed meanwhile.
    fn write(
        &self,
        found: &Found,
        run: &[(Cursor, &Entry)],
        len: Option<u64>,
    ) -> Result<bool, WriteError> {
        let (dir, segment) = (&*self.dir, self.hole.segment);
        let path = dir.data(segment);
        let open = || match &found.file {
            Some(file) if found.is_foreign => file.set_len(0).map(|()| Arc::clone(file)),
            Some(file) => Ok(Arc::clone(file)),
            None => dir.disk().create(&path),
        };
        let Some(file) = self.era.unless_ended(open) else { return Ok(false) };
        let file = file.or_retry("repair", &path)?;
        let sync = || match &self.active {
            Some((active, kept)) if *active == segment => kept.sync_repair(&*file),
            _ => file.sync().or_fatal("sync", &path),
        };
        if found.is_foreign {
            sync()?;
        }
        let fill = || {
            if !found.has_header {
                files::write(&*file, 0, &dir.segment_header(segment))?;
            }
            for (at, entry) in run {
                files::write(
                    &*file,
                    at.position,
                    &[&encode_header(entry), &entry.payload[..]].concat(),
                )?;
            }
            len.filter(|&len| len < found.len).map_or(Ok(()), |len| file.set_len(len))
        };
        let Some(filled) = self.era.unless_ended(fill) else { return Ok(false) };
        filled.or_retry("repair", &path)?;
        sync()?;
        // Also when the file was there: a patch that was killed may have made it.
        files::sync_dir(dir.disk(), dir.path())?;
        Ok(true)
    }
}

fn after(at: Cursor, entry: &Entry) -> Cursor {
    at.after(&Header::of(entry))
}

/// The first of `entries` that would follow each other from `at` until `next` begins, each with
/// its place.
fn continuation(mut at: Cursor, entries: &[Entry], next: Option<Segment>) -> Vec<(Cursor, &Entry)> {
    let mut run = Vec::new();
    for entry in entries {
        if !at.precedes(&Header::of(entry)) || next.is_some_and(|next| entry.op >= next.first_op) {
            break;
        }
        run.push((at, entry));
        at = after(at, entry);
    }
    run
}
