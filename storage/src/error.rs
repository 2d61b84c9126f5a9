//! Errors, grouped by what the caller does next.

use std::io;
use std::path::{Path, PathBuf};

use crate::Hole;

/// A change to the disk failed.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// Nothing changed logically, and the call may be repeated: the disk is full, say, or the
    /// process is out of file descriptors.
    #[error("cannot {action} {path}: {cause}; {}", remedy(cause))]
    Write {
        /// What was tried.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A sync failed, or a failed change could not be undone. The node must stop.
    #[error(
        "cannot {action} {path}: {cause}; what the disk holds is now unknown, so check the disk \
         and restart the node"
    )]
    Fatal {
        /// What was tried.
        action: &'static str,
        /// The file or directory.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
}

impl WriteError {
    /// Whether the node must stop.
    pub fn is_fatal(&self) -> bool {
        matches!(self, Self::Fatal { .. })
    }

    /// The damage that stands in the way, if that is the cause.
    pub fn hole(&self) -> Option<Hole> {
        let (Self::Write { cause, .. } | Self::Fatal { cause, .. }) = self;
        match cause.get_ref()?.downcast_ref()? {
            ReadError::Damaged { hole, .. } => Some(*hole),
            _ => None,
        }
    }

    /// For a failure that follows a change which cannot be taken back.
    pub(crate) fn into_fatal(self) -> Self {
        let (Self::Write { action, path, cause } | Self::Fatal { action, path, cause }) = self;
        Self::Fatal { action, path, cause }
    }
}

/// A file is intact, but a later release wrote it.
#[derive(Debug, thiserror::Error)]
#[error(
    "cannot read {path}: it has format version {found}, and this release reads up to version \
     {supported}; run the newer release of Stamplog that wrote it"
)]
pub struct NewerFormat {
    /// The file.
    pub path: PathBuf,
    /// Its version.
    pub found: u32,
    /// The latest version that this release reads.
    pub supported: u32,
}

/// Stored bytes cannot be returned.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The system refused. The data may be fine.
    #[error("cannot read {path}: {cause}; {}", remedy(cause))]
    Io {
        /// The file or directory.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// A segment is missing, short or corrupt.
    #[error("{path} is damaged at byte {position}: {cause}")]
    Damaged {
        /// The segment.
        path: PathBuf,
        /// Where the entry that cannot be read starts.
        position: u64,
        /// What is wrong with it.
        cause: String,
        /// Where a repair begins.
        hole: Hole,
    },
    /// The log's base has moved since the read was prepared, or lies beyond the wanted op. Nothing
    /// is known to be wrong.
    #[error("the start of the log has moved")]
    Trimmed,
    /// The file is from a later release.
    #[error(transparent)]
    NewerFormat(#[from] NewerFormat),
}

impl ReadError {
    /// The failure of a change that needed this read.
    pub(crate) fn blocks(self, action: &'static str, path: &Path) -> WriteError {
        match self {
            Self::Io { path, cause } => WriteError::Write { action: "read", path, cause },
            other => {
                WriteError::Write { action, path: path.to_owned(), cause: io::Error::other(other) }
            }
        }
    }
}

/// The node cannot start.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// Another process holds the data directory.
    #[error(
        "cannot open {path}: another process is using it; stop that process, or give this node a \
         data directory of its own"
    )]
    Locked {
        /// The data directory.
        path: PathBuf,
    },
    /// The directory has been used, but no longer says by which node.
    #[error(
        "cannot open {path}: it has been used, but identity.a and identity.b are both missing or \
         damaged; restore one of them, or empty the directory to refill this node from the others"
    )]
    IdentityLost {
        /// The data directory.
        path: PathBuf,
    },
    /// Part of the journal is gone from both of its copies.
    #[error(
        "cannot recover the journal in {path}: {cause}; check the disk, then empty the data \
         directory to refill this node from the others"
    )]
    JournalLost {
        /// The directory of the journal's latest generation.
        path: PathBuf,
        /// What is gone.
        cause: String,
    },
    /// A file is from a later release.
    #[error(transparent)]
    NewerFormat(#[from] NewerFormat),
    /// A file could not be read.
    #[error(transparent)]
    Read(ReadError),
    /// A file could not be written.
    #[error(transparent)]
    Write(#[from] WriteError),
}

impl From<ReadError> for OpenError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::NewerFormat(newer) => Self::NewerFormat(newer),
            other => Self::Read(other),
        }
    }
}

fn remedy(cause: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    use rustix::io::Errno;

    if matches!(Errno::from_io_error(cause), Some(Errno::MFILE | Errno::NFILE)) {
        return "raise the limit on open files";
    }
    match cause.kind() {
        StorageFull | QuotaExceeded => "free some space on that disk",
        PermissionDenied | ReadOnlyFilesystem => "give the node's user write access to it",
        NotFound | NotADirectory | IsADirectory => "check the path",
        _ => "check the disk",
    }
}

/// Adds the place to an error from the [`Disk`](crate::Disk).
pub(crate) trait Context<T> {
    fn or_retry(self, action: &'static str, path: &Path) -> Result<T, WriteError>;
    fn or_fatal(self, action: &'static str, path: &Path) -> Result<T, WriteError>;
    fn or_unreadable(self, path: &Path) -> Result<T, ReadError>;
}

impl<T> Context<T> for io::Result<T> {
    fn or_retry(self, action: &'static str, path: &Path) -> Result<T, WriteError> {
        self.map_err(|cause| WriteError::Write { action, path: path.to_owned(), cause })
    }

    fn or_fatal(self, action: &'static str, path: &Path) -> Result<T, WriteError> {
        self.map_err(|cause| WriteError::Fatal { action, path: path.to_owned(), cause })
    }

    fn or_unreadable(self, path: &Path) -> Result<T, ReadError> {
        self.map_err(|cause| ReadError::Io { path: path.to_owned(), cause })
    }
}
