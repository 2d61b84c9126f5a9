//! Checks a log from its first byte, whatever its checkpoint says.

mod outlook;
mod points;
mod walk;

use std::ops::Range;

use stamplog_vsr::{Offset, OpNumber, Position, Suspicion};

use self::outlook::Outlook;
use self::walk::Walk;
use super::base::Base;
use super::checkpoint::Checkpoint;
use super::segment::{BASE_COPIES, CUT_MARKER, DATA, INDEX, LogDir, WITNESS, generation_of};
use crate::error::Context;
use crate::file_format::Format;
use crate::finding::list;
use crate::place::Segment;
use crate::{DataDir, Effect, Finding, GroupId, GroupRecord, Observer, ReadError, files};

/// What an inspection found in a log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogSummary {
    /// The last whole entry, even if damage precedes it.
    pub head: Position,
    /// The last entry that has been deleted.
    pub base: Position,
    /// How many entries are whole, compacted ones included.
    pub entries: u64,
    /// How many segments there are.
    pub segments: usize,
    /// The offsets that gap entries skip.
    pub gaps: Vec<Range<Offset>>,
    /// The entry after which a start begins to read, if it has a checkpoint to use.
    pub checkpoint: Option<OpNumber>,
    /// The journal's suspicion, or the one that a start would add.
    pub suspicion: Option<Suspicion>,
}

pub(crate) fn segment_bytes(dir: &DataDir, group: GroupId) -> u64 {
    let dir = LogDir::new(dir, group);
    let names = files::list(dir.disk(), dir.path()).unwrap_or_default();
    let segments = names.iter().filter(|name| name.ends_with(DATA));
    segments.filter_map(|name| dir.disk().open(&dir.path().join(name)).ok()?.len().ok()).sum()
}

pub(crate) fn inspect(
    data_dir: &DataDir,
    group: GroupId,
    record: Option<&GroupRecord>,
    has_journal: bool,
    observer: &mut dyn Observer,
) -> LogSummary {
    let dir = LogDir::new(data_dir, group);
    let names = list(data_dir, dir.path(), observer);
    let outlook = Outlook::of(data_dir, group, record, has_journal);
    let base = check_base(&dir, &outlook, observer).unwrap_or_else(|error| {
        observer.on_finding(Finding::unreadable(error));
        Base::none()
    });
    let segments = base.live(names.iter().filter_map(|name| Segment::parse(name, DATA)).collect());
    for name in &names {
        let path = dir.path().join(name);
        if base.replaces(name, segments.first().copied()) {
            observer.on_finding(Finding::new(
                path,
                "the log's base does not need it",
                Effect::Ignored,
            ));
        } else if let Some(index) = Segment::parse(name, INDEX) {
            if segments.binary_search(&index).is_err() {
                observer.on_finding(Finding::new(path, "it has no segment", Effect::Ignored));
            }
        } else if Segment::parse(name, DATA).is_none()
            && name != CUT_MARKER
            && name != WITNESS
            && !BASE_COPIES.contains(&name.as_str())
            && generation_of(name).is_none()
            && path != dir.checkpoint()
        {
            observer.on_finding(Finding::stray(path));
        }
    }

    if let Err(error) = check_checkpoint(&dir, &outlook, observer) {
        observer.on_finding(Finding::unreadable(error));
    }
    if let Err(error) = check_witness(&dir, observer) {
        observer.on_finding(Finding::unreadable(error));
    }
    let compacted = base.compacted.as_ref().map(|compacted| {
        let (dir, outlook) =
            (dir.compacted(compacted.generation), outlook.of_compacted(compacted.end.head().op));
        let is_there = names.iter().any(|name| dir.path().join(name) == dir.data(Segment::FIRST));
        let segments = Vec::from_iter(is_there.then_some(Segment::FIRST));
        Walk::new(&dir, &Base::none(), &outlook, observer).run(&segments)
    });
    let mut summary = Walk::new(&dir, &base, &outlook, observer).run(&segments);
    if let Some(compacted) = compacted {
        summary.entries += compacted.entries;
        summary.gaps.splice(..0, compacted.gaps);
    }
    if has_journal && record.is_none() && summary.entries > 0 {
        let cause = "it has entries, but the journal has no record of the group";
        observer.on_finding(Finding::new(dir.path().to_owned(), cause, outlook.without_replica()));
    }
    summary
}

fn check_base(
    dir: &LogDir,
    outlook: &Outlook,
    observer: &mut dyn Observer,
) -> Result<Base, ReadError> {
    let stored = Base::read(dir)?;
    for path in dir.base_copies() {
        let bytes = files::read_whole(dir.disk(), &path).or_unreadable(&path)?;
        let is_intact = Format::BASE.body(&path, bytes.as_deref().unwrap_or_default())?.is_some();
        // A crash between the two renames leaves the new copy under its temporary name.
        let is_staged = dir.disk().open(&files::temporary(&path)).is_ok();
        let (cause, effect) = match (&stored, bytes) {
            (None, None) => continue,
            (None, Some(_)) => {
                ("neither copy of the base is intact", outlook.effect_at(OpNumber(1)))
            }
            (Some(stored), _) if stored.stale.as_ref() != Some(&path) => continue,
            (Some(_), None) if !is_staged => ("the file is missing", Effect::UsesOtherCopy),
            (Some(_), Some(_)) if !is_intact => {
                ("the file does not match its checksum", Effect::UsesOtherCopy)
            }
            (Some(_), _) => ("the other copy is newer", Effect::Rewritten),
        };
        observer.on_finding(Finding::new(path, cause, effect));
    }
    Ok(stored.map_or_else(Base::none, |stored| stored.base))
}

fn check_witness(dir: &LogDir, observer: &mut dyn Observer) -> Result<(), ReadError> {
    let path = dir.witness();
    if let Some(bytes) = files::read_whole(dir.disk(), &path).or_unreadable(&path)?
        && Format::WITNESS.body(&path, &bytes)?.is_none()
    {
        // It is never synced, so a power cut can leave anything in it.
        observer.on_finding(Finding::new(
            path,
            "the file does not match its checksum",
            Effect::Rewritten,
        ));
    }
    Ok(())
}

fn check_checkpoint(
    dir: &LogDir,
    outlook: &Outlook,
    observer: &mut dyn Observer,
) -> Result<(), ReadError> {
    let path = dir.checkpoint();
    let Some(bytes) = files::read_whole(dir.disk(), &path).or_unreadable(&path)? else {
        return Ok(());
    };
    let cause = match Format::CHECKPOINT.body(&path, &bytes)?.and_then(Checkpoint::decode) {
        None => "the file does not match its checksum".to_owned(),
        Some(Checkpoint { point, .. }) if outlook.drops_checkpoint => {
            format!("op {} is not whole where it says", point.cursor.op)
        }
        Some(_) => return Ok(()),
    };
    observer.on_finding(Finding::new(path, cause, Effect::DropsCheckpoint));
    Ok(())
}
