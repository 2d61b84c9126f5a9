//! Checks each copy of the journal by itself, where recovery only needs their union.

use std::path::{Path, PathBuf};

use super::frame::{self, Frame};
use super::generation::{self, Shard};
use super::writer::GROWTH_BYTES;
use super::{Journal, JournalState};
use crate::error::Context;
use crate::file_format::{Format, PREAMBLE_BYTES};
use crate::finding::list;
use crate::{DataDir, Effect, Finding, Observer, OpenError, ReadError, files};

/// Returns what a start would recover. A node that `is_member` of a cluster must have a journal.
pub(crate) fn inspect(
    dir: &DataDir,
    is_member: bool,
    observer: &mut dyn Observer,
) -> Option<JournalState> {
    let recovered = Journal::recover(dir);
    let effect = if recovered.is_ok() { Effect::UsesOtherCopy } else { Effect::NodeStops };
    let generations = generation::list(dir).unwrap_or_default();
    for name in list(dir, &dir.journal_path(), observer) {
        let path = dir.journal_path().join(&name);
        match generations.iter().position(|generation| generation.to_string() == name) {
            None => observer.on_finding(Finding::stray(path)),
            Some(at) if at + 1 < generations.len() => {
                let cause = "a later generation has replaced it";
                observer.on_finding(Finding::new(path, cause, Effect::Ignored));
            }
            Some(at) => check_generation(dir, generations[at], effect, observer),
        }
    }
    match recovered {
        Ok(None) if is_member => {
            let cause = "the journal is missing";
            observer.on_finding(Finding::new(dir.journal_path(), cause, Effect::NodeStops));
        }
        Ok(state) => return Some(state.unwrap_or_default()),
        Err(OpenError::JournalLost { path, cause }) => {
            observer.on_finding(Finding::new(path, cause, Effect::NodeStops));
        }
        // The file that cannot be read has been reported.
        Err(_) => {}
    }
    None
}

fn check_generation(dir: &DataDir, generation: u64, effect: Effect, observer: &mut dyn Observer) {
    let directory = generation::path(dir, generation);
    let mut names = list(dir, &directory, observer);
    names.retain(|name| generation::redo_shard_in(name).is_none());
    let count = names.iter().filter_map(|name| Shard::count_in(name)).max().unwrap_or(0);
    // A made-up name could give billions of shards. One that has no file at all ends recovery.
    for index in (0..count).take(names.len() + 1) {
        let shard = Shard { generation, index, count };
        let paths = shard.copies(&directory);
        names.retain(|name| !paths.contains(&directory.join(name)));
        let [a, b] = paths.map(|path| JournalCopy::read(dir, shard, &path, effect, observer));
        for (copy, other, is_second) in [(&a, &b, false), (&b, &a, true)] {
            let Some(copy) = copy else { continue };
            copy.check_frames(effect, observer);
            copy.check_end(other.as_ref(), is_second, dir.page_cache_survived(), effect)
                .into_iter()
                .for_each(|finding| observer.on_finding(finding));
        }
    }
    names.into_iter().for_each(|name| observer.on_finding(Finding::stray(directory.join(name))));
}

struct JournalCopy {
    path: PathBuf,
    bytes: Vec<u8>,
    frames: Vec<Frame>,
}

impl JournalCopy {
    fn read(
        dir: &DataDir,
        shard: Shard,
        path: &Path,
        effect: Effect,
        observer: &mut dyn Observer,
    ) -> Option<Self> {
        let read = || -> Result<_, ReadError> {
            let bytes = files::read_whole(dir.disk(), path).or_unreadable(path)?;
            let checked = bytes.map(|bytes| Ok((Format::JOURNAL.check(path, &bytes)?, bytes)));
            checked.transpose()
        };
        observer.on_finding(match read() {
            Ok(Some((is_intact, bytes))) => {
                if !is_intact {
                    let cause = "the preamble does not match its checksum";
                    observer.on_finding(Finding::new(path.to_owned(), cause, effect).at(0));
                }
                let frames = frame::decode_all(shard, &bytes);
                return Some(Self { path: path.to_owned(), bytes, frames });
            }
            Ok(None) => Finding::new(path.to_owned(), "the file is missing", effect),
            Err(error @ ReadError::Io { .. }) => Finding { effect, ..Finding::unreadable(error) },
            Err(error) => Finding::unreadable(error),
        });
        None
    }

    fn finding(&self, position: usize, cause: impl ToString, effect: Effect) -> Finding {
        Finding::new(self.path.clone(), cause, effect).at(position as u64)
    }

    fn check_frames(&self, effect: Effect, observer: &mut dyn Observer) {
        let mut end = PREAMBLE_BYTES;
        for Frame { number, place, .. } in &self.frames {
            if place.start != end {
                let cause = format_args!("what precedes frame {number} is no intact frame");
                observer.on_finding(self.finding(end, cause, effect));
            }
            end = place.end;
        }
    }

    /// Judges what follows the last intact frame. A commit writes and syncs the first copy before
    /// the second, and a compaction replaces both without a sync between them.
    fn check_end(
        &self,
        other: Option<&Self>,
        is_second: bool,
        page_cache_survived: bool,
        effect: Effect,
    ) -> Option<Finding> {
        let Some(last) = self.frames.last() else {
            return Some(self.finding(PREAMBLE_BYTES, "it has no intact frame", effect));
        };
        let (end, len) = (last.place.end, self.bytes.len());
        let rest = &self.bytes[end..];
        let written = &rest[..rest.iter().rposition(|&byte| byte != 0).map_or(0, |at| at + 1)];
        let is_cut = !(len as u64).is_multiple_of(GROWTH_BYTES);
        // A kill leaves the start of a frame. Only a power cut can leave anything else.
        let is_torn = |frame: &[u8]| !page_cache_survived || frame.starts_with(written);

        let theirs = other.map_or(&[][..], |other| &other.frames);
        let lacking: Vec<_> = theirs.iter().filter(|frame| frame.number > last.number).collect();
        let (position, cause, is_damage) = match (other, &lacking[..]) {
            (Some(other), [first, later @ ..]) => {
                let was_under_way = later.is_empty()
                    && (is_second || first.full)
                    && !is_cut
                    && is_torn(&other.bytes[first.place.clone()]);
                let cause = format!("frame {} is only in the other copy", first.number);
                (end, cause, !was_under_way)
            }
            _ if !written.is_empty() => {
                let start = end + rest.iter().take_while(|&&byte| byte == 0).count();
                let is_damage = page_cache_survived && !written.starts_with(frame::MARKER);
                (start, "what follows the last frame is no intact frame".to_owned(), is_damage)
            }
            _ if is_cut => (len, "the zeros after the last frame end early".to_owned(), false),
            _ => return None,
        };
        Some(self.finding(position, cause, if is_damage { effect } else { Effect::Rewritten }))
    }
}
