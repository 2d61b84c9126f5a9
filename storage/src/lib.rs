//! Stamplog's files: logs, journals and the data directory.
//!
//! A node opens its [`DataDir`], recovers the [`Journal`], and scans and opens one [`Log`] for
//! each group. Calls that only touch the page cache run on the shard. Whatever waits for the disk
//! is handed out as a job, for the caller to run elsewhere.
//!
//! All I/O goes through the [`Disk`] trait, and nothing here reads a clock or starts a thread, so
//! the same code runs under the simulator. `docs/formats.md` gives the layout of each file.

mod configuration_format;
mod data_dir;
mod disk;
pub mod entry_format;
mod error;
mod file_format;
mod files;
mod finding;
mod group;
mod identity;
mod inspect;
mod journal;
mod log;
#[cfg(feature = "memory")]
pub mod memory;
pub mod object_format;
mod open_files;
mod os_disk;
mod place;
mod redo;

pub use data_dir::DataDir;
pub use disk::{Disk, File, Lock, SyncDirError};
pub use error::{NewerFormat, OpenError, ReadError, WriteError};
pub use finding::{Effect, Finding, Observer};
pub use group::{GroupId, GroupRecord};
pub use identity::{Card, Cluster, IDENTITY_FILES, Identity, Member};
pub use inspect::Inspector;
pub use journal::{CommitJob, CommitOutcome, Journal, JournalState};
pub use log::{
    BrokenLog, CheckpointJob, Compacted, CompactedReader, CompactedWriter, Log, LogSummary,
    LogView, MendJob, Patch, Patched, ReadJob, RedoJob, Replay, Scan, Seek, Snapshot, Span,
    StagedBase, SyncJob,
};
pub use open_files::{DEFAULT_OPEN_FILES, FileSync};
pub use os_disk::{OsDisk, ReadOnlyDisk};
pub use place::Hole;
pub use redo::{RedoLog, RedoOutcome, RedoWrite, Refused, replay_redo};
