//! What an inspection reports.

use std::fmt;
use std::path::{Path, PathBuf};

use stamplog_vsr::Entry;

use crate::{DataDir, NewerFormat, ReadError, files};

/// Is told what an inspection meets as it goes, so that nothing piles up in memory.
pub trait Observer {
    /// Something is not as a running node would have left it.
    fn on_finding(&mut self, finding: Finding);

    /// A whole entry, which starts at byte `position` of `path`. Its payload is a slice of a large
    /// buffer, so copy what is to be kept.
    fn on_entry(&mut self, _entry: &Entry, _path: &Path, _position: u64) {}

    /// Whether to leave the rest of a log unread.
    fn has_seen_enough(&self) -> bool {
        false
    }
}

/// Something that is not as a running node would have left it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// The file or directory.
    pub path: PathBuf,
    /// The byte at which it begins, unless it concerns the whole file.
    pub position: Option<u64>,
    /// What is wrong.
    pub cause: String,
    /// What a start would do about it.
    pub effect: Effect,
}

/// What a start does about a [`Finding`]. Its `Display` says so in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// No damage: the file is never read.
    Ignored,
    /// No damage: a crash interrupted the file's update, or left it unsynced.
    Rewritten,
    /// No damage: nothing shows that the page cache survived.
    AssumesPowerCut,
    /// No damage: a crash tore the end of a log, which was not known to be synced.
    CutsTornTail {
        /// Whether the replica may have acknowledged what is cut.
        suspect: bool,
    },
    /// No damage: a redo log has records that the segments may lack. The logs are checked with them.
    Replays,
    /// Records of a redo log are lost.
    LosesRedo {
        /// Whether the segments have them all the same.
        page_cache_survived: bool,
    },
    /// The other copy of the identity, the journal or a base makes up for it.
    UsesOtherCopy,
    /// An index is derived from its segment.
    RebuildsIndex,
    /// The log is read without its checkpoint.
    DropsCheckpoint,
    /// A hole that lies before the part which a start reads.
    RepairsLater,
    /// A hole that hides the end of the log.
    WaitsForRepair,
    /// The log has lost synced entries from its end.
    Refills,
    /// As [`RepairsLater`](Self::RepairsLater), with no other replica.
    ReadsFail,
    /// The replica cannot start, and nothing repairs it.
    ReplicaStops,
    /// The node cannot start.
    NodeStops,
}

impl Effect {
    /// False for what a crash alone can leave.
    pub fn is_damage(self) -> bool {
        use Effect::{AssumesPowerCut, CutsTornTail, Ignored, Replays, Rewritten};
        !matches!(self, Ignored | Rewritten | Replays | AssumesPowerCut | CutsTornTail { .. })
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ignored => "a start does not read it",
            Self::Rewritten => "a start writes it again",
            Self::AssumesPowerCut => "a start assumes that there was a power cut",
            Self::CutsTornTail { suspect: false } => "a start cuts off this torn, unsynced tail",
            Self::CutsTornTail { suspect: true } => {
                "a start cuts off this torn, unsynced tail, and the replica is suspect until it \
                 has caught up"
            }
            Self::Replays => "a start writes those bytes to their segments",
            Self::LosesRedo { page_cache_survived: true } => {
                "a start syncs the segments, which the page cache has whole"
            }
            Self::LosesRedo { page_cache_survived: false } => {
                "the replicas that may have lost entries by it are suspect, or wait for a repair"
            }
            Self::UsesOtherCopy => "a start rewrites it from the other copy",
            Self::RebuildsIndex => "a start or the scrub rebuilds the index",
            Self::DropsCheckpoint => "a start removes the checkpoint and reads the whole log",
            Self::RepairsLater => {
                "the replica starts, and the scrub or a read has this repaired from another replica"
            }
            Self::WaitsForRepair => "the replica starts once another replica has repaired this",
            Self::Refills => "the replica starts as a suspect, and refills from the primary",
            Self::ReadsFail => "the replica starts, but there is no other, so reads of this fail",
            Self::ReplicaStops => "the replica does not start, and no other can repair it",
            Self::NodeStops => "the node does not start",
        })
    }
}

impl Finding {
    pub(crate) fn new(path: PathBuf, cause: impl ToString, effect: Effect) -> Self {
        Self { path, position: None, cause: cause.to_string(), effect }
    }

    pub(crate) fn at(self, position: u64) -> Self {
        Self { position: Some(position), ..self }
    }

    pub(crate) fn stray(path: PathBuf) -> Self {
        let cause = match path.extension().or(path.file_name()) {
            Some(end) if end == "new" => "it is a replacement that was not finished",
            _ => "it is no file of Stamplog's",
        };
        Self::new(path, cause, Effect::Ignored)
    }

    pub(crate) fn unreadable(error: ReadError) -> Self {
        match error {
            ReadError::Io { path, cause } => {
                Self::new(path, format_args!("it cannot be read: {cause}"), Effect::NodeStops)
            }
            ReadError::NewerFormat(NewerFormat { path, found, .. }) => {
                let cause = format_args!("a later release wrote it, in format version {found}");
                Self::new(path, cause, Effect::NodeStops)
            }
            ReadError::Trimmed => unreachable!("nothing moves a log's base during an inspection"),
            ReadError::Damaged { path, position, cause, .. } => {
                Self::new(path, cause, Effect::NodeStops).at(position)
            }
        }
    }
}

/// The names in a directory; none if it is missing or cannot be read.
pub(crate) fn list(dir: &DataDir, path: &Path, observer: &mut dyn Observer) -> Vec<String> {
    files::list(dir.disk(), path).unwrap_or_else(|error| {
        observer.on_finding(Finding::unreadable(error));
        Vec::new()
    })
}
