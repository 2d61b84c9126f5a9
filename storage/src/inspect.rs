//! Checks a stopped node's files against their checksums and each other, and changes nothing.
//!
//! Unlike a start, it reads every byte and goes on after damage. The checks of the journal and of
//! a log are beside their formats, in `journal::inspect` and `log::inspect`.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use crate::error::Context;
use crate::file_format::Format;
use crate::finding::{Effect, Finding, Observer, list};
use crate::identity::Stored;
use crate::log::{self, Log, LogSummary, Replay};
use crate::{
    DataDir, Disk, GroupId, GroupRecord, IDENTITY_FILES, Identity, JournalState, OpenError,
    ReadError, files, journal, redo,
};

/// A locked data directory, of which all but the logs has been checked.
pub struct Inspector {
    dir: DataDir,
    identity: Option<Identity>,
    journal: Option<JournalState>,
    groups: BTreeSet<GroupId>,
}

impl Inspector {
    /// Locks the directory, which must exist, and checks the files that belong to no group.
    pub fn open(
        disk: Arc<dyn Disk>,
        root: &Path,
        observer: &mut dyn Observer,
    ) -> Result<Self, OpenError> {
        let dir = DataDir::lock(disk, root)?;
        let known = [IDENTITY_FILES[0], IDENTITY_FILES[1], "page-cache", "journal", "groups"];
        for name in files::list(dir.disk(), root)? {
            // A data directory is often the top of a file system.
            if !known.contains(&&*name) && name != "lost+found" {
                observer.on_finding(Finding::stray(root.join(name)));
            }
        }
        let identity = check_identity(&dir, observer);
        check_page_cache(&dir, observer);
        let is_member = identity.as_ref().is_none_or(|identity| identity.cluster.is_some());
        let mut journal = journal::inspect(&dir, is_member, observer);
        let dir = match &mut journal {
            Some(state) => redo::inspect(&dir, state, observer),
            None => dir,
        };

        let mut groups: BTreeSet<_> =
            journal.iter().flat_map(|state| state.groups.keys().copied()).collect();
        for name in list(&dir, &dir.groups_path(), observer) {
            match parse_group(&name) {
                Some(group) => drop(groups.insert(group)),
                None => observer.on_finding(Finding::stray(dir.groups_path().join(name))),
            }
        }
        Ok(Self { dir, identity, journal, groups })
    }

    /// `None` if neither copy can be read.
    pub fn identity(&self) -> Option<&Identity> {
        self.identity.as_ref()
    }

    /// Every group that has a record in the journal, or files. The metadata comes first.
    pub fn groups(&self) -> impl Iterator<Item = GroupId> {
        self.groups.iter().copied()
    }

    /// What the journal says of a group.
    pub fn record(&self, group: GroupId) -> Option<&GroupRecord> {
        self.journal.as_ref()?.groups.get(&group)
    }

    /// The size of a group's segments.
    pub fn log_bytes(&self, group: GroupId) -> u64 {
        log::segment_bytes(&self.dir, group)
    }

    /// Shows `visit` what a start would, as far as the log can be read.
    pub fn replay(&self, group: GroupId, visit: impl FnMut(Replay<'_>)) {
        // `check_log` reports whatever stops the scan.
        let _ = Log::scan(&self.dir, group, visit);
    }

    /// Reads a group's files from their first byte. Those of a group that is being deleted may be
    /// partly gone, and are left alone.
    pub fn check_log(&self, group: GroupId, observer: &mut dyn Observer) -> LogSummary {
        match self.record(group) {
            Some(record) if record.deleting => LogSummary::default(),
            record => log::inspect(&self.dir, group, record, self.journal.is_some(), observer),
        }
    }
}

fn parse_group(name: &str) -> Option<GroupId> {
    let (topic, partition) = name.split_once('-')?;
    let group = GroupId { topic: topic.parse().ok()?, partition: partition.parse().ok()? };
    (group.to_string() == name).then_some(group)
}

fn check_identity(dir: &DataDir, observer: &mut dyn Observer) -> Option<Identity> {
    let read = |path: &Path| -> Result<_, ReadError> {
        let Some(bytes) = files::read_whole(dir.disk(), path).or_unreadable(path)? else {
            return Ok(Err("the file is missing"));
        };
        let stored = Format::IDENTITY.body(path, &bytes)?.and_then(Stored::decode);
        Ok(stored.ok_or("the file does not match its checksum"))
    };
    let copies = dir.identity_paths().map(|path| (read(&path), path));
    let whole = copies.iter().filter_map(|(copy, _)| copy.as_ref().ok()?.as_ref().ok());
    let newest = whole.max_by_key(|copy| copy.counter).cloned();
    let effect = if newest.is_some() { Effect::UsesOtherCopy } else { Effect::NodeStops };
    for (copy, path) in copies {
        observer.on_finding(match copy {
            Ok(Ok(stored)) if Some(&stored) == newest.as_ref() => continue,
            Ok(Ok(_)) => Finding::new(path, "it is older than the other copy", Effect::Rewritten),
            Ok(Err(cause)) => Finding::new(path, cause, effect),
            Err(error @ ReadError::Io { .. }) => Finding { effect, ..Finding::unreadable(error) },
            Err(error) => Finding::unreadable(error),
        });
    }
    newest.map(|stored| stored.identity)
}

fn check_page_cache(dir: &DataDir, observer: &mut dyn Observer) {
    let path = dir.page_cache_path();
    let (cause, effect) = match files::read_whole(dir.disk(), &path) {
        Ok(Some(bytes)) => match Format::PAGE_CACHE.body(&path, &bytes) {
            Ok(Some(_)) => return,
            // It is never synced, so a power cut can leave anything in it.
            Ok(None) => {
                ("the file does not match its checksum".to_owned(), Effect::AssumesPowerCut)
            }
            Err(newer) => return observer.on_finding(Finding::unreadable(newer.into())),
        },
        // Where the system cannot name its page cache, the file is never written.
        Ok(None) if dir.disk().cache_identity(dir.path()).is_none() => return,
        Ok(None) => ("the file is missing".to_owned(), Effect::AssumesPowerCut),
        Err(error) => (format!("it cannot be read: {error}"), Effect::NodeStops),
    };
    observer.on_finding(Finding::new(path, cause, effect));
}
