//! Compares a segment's index with the entries that a walk finds.

use std::sync::Arc;

use super::outlook::Outlook;
use crate::error::Context;
use crate::file_format::{Format, PREAMBLE_BYTES};
use crate::log::index::{self, POINT_BYTES, Point};
use crate::log::segment::LogDir;
use crate::place::Segment;
use crate::{Effect, File, Finding, Observer, ReadError, files};

pub(super) struct Points<'a> {
    dir: &'a LogDir,
    outlook: &'a Outlook,
    segment: Segment,
    /// A segment's last points are written when the next one begins.
    is_sealed: bool,
    file: Option<Arc<dyn File>>,
    /// The kind of fault in the slot before. A run of the same is reported once.
    run: Option<(&'static str, Effect)>,
}

impl<'a> Points<'a> {
    pub(super) fn open(
        dir: &'a LogDir,
        outlook: &'a Outlook,
        segment: Segment,
        segment_bytes: u64,
        is_sealed: bool,
        observer: &mut dyn Observer,
    ) -> Option<Self> {
        let path = dir.index(segment);
        let mut points = Self { dir, outlook, segment, is_sealed, file: None, run: None };
        let mut open = || -> Result<_, ReadError> {
            points.file = files::if_present(dir.disk().open(&path)).or_unreadable(&path)?;
            let Some(file) = &points.file else { return Ok(true) };
            let preamble = files::read(&**file, 0, PREAMBLE_BYTES).or_unreadable(&path)?;
            Ok(Format::INDEX.check(&path, &preamble)?)
        };
        match open() {
            Ok(true) => {}
            Ok(false) => {
                let is_synced = outlook.checkpoint >= Some(segment.first_op);
                let cause = "the preamble does not match its checksum";
                let is_unused = index::slots(segment_bytes) == 0;
                let effect = match () {
                    () if is_unused => Effect::Ignored,
                    // A kill can cut the first write short.
                    () if points.is_short() && !is_synced => Effect::Rewritten,
                    () => points.if_wrong(is_synced),
                };
                observer.on_finding(Finding::new(path, cause, effect).at(0));
            }
            Err(error) => {
                observer.on_finding(Finding::unreadable(error));
                return None;
            }
        }
        Some(points)
    }

    /// Checks the slots of the segment's next entry. After a hole, the latest timestamp before it
    /// is not known.
    pub(super) fn check(&mut self, point: Point, follows_hole: bool, observer: &mut dyn Observer) {
        let is_synced = self.outlook.checkpoint >= Some(point.cursor.op);
        for slot in point.slots() {
            let position = index::slot_position(slot);
            let read = self.file.as_ref().map(|file| files::read(&**file, position, POINT_BYTES));
            let bytes = read.and_then(Result::ok).unwrap_or_default();
            let agrees = Point::decode_checked(&bytes).is_some_and(|mut found| {
                if follows_hole {
                    found.cursor.max_timestamp_ms = point.cursor.max_timestamp_ms;
                }
                found == point
            });
            let lack =
                if self.file.is_some() { "points are missing" } else { "the file is missing" };
            let fault = match bytes.len() < POINT_BYTES || bytes.iter().all(|&byte| byte == 0) {
                _ if agrees => None,
                false => Some(("a point is corrupt or wrong", self.if_wrong(is_synced))),
                true if is_synced => Some((lack, Effect::RebuildsIndex)),
                true => self.is_sealed.then_some((lack, Effect::Rewritten)),
            };
            if let Some((cause, effect)) = fault.filter(|_| fault != self.run) {
                let finding = Finding::new(self.dir.index(self.segment), cause, effect);
                observer.on_finding(if self.file.is_some() {
                    finding.at(position)
                } else {
                    finding
                });
            }
            self.run = fault;
        }
    }

    fn is_short(&self) -> bool {
        self.file
            .as_ref()
            .is_some_and(|file| file.len().is_ok_and(|len| len < PREAMBLE_BYTES as u64))
    }

    /// Only a checkpoint syncs an index, so a power cut can leave anything in the rest.
    fn if_wrong(&self, is_synced: bool) -> Effect {
        match is_synced || self.outlook.page_cache_survived {
            true => Effect::RebuildsIndex,
            false => Effect::Rewritten,
        }
    }
}
