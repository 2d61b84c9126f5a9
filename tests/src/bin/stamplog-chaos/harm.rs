//! The ways in which one file is damaged.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use stamplog_tests::files_under;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Harm {
    Flip { position: u64, bit: u8 },
    Cut { len: u64 },
    Delete,
}

impl Harm {
    pub(crate) fn apply(self, path: &Path) -> io::Result<()> {
        let open = || File::options().read(true).write(true).open(path);
        match self {
            Self::Flip { position, bit } => {
                let (file, mut byte) = (open()?, [0]);
                file.read_exact_at(&mut byte, position)?;
                file.write_all_at(&[byte[0] ^ 1 << bit], position)
            }
            Self::Cut { len } => open()?.set_len(len),
            Self::Delete => fs::remove_file(path),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Flip { .. } => "flip",
            Self::Cut { .. } => "cut",
            Self::Delete => "delete",
        }
    }
}

impl fmt::Display for Harm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flip { position, bit } => write!(f, "bit {bit} of byte {position} is flipped"),
            Self::Cut { len } => write!(f, "it is cut to {len} bytes"),
            Self::Delete => write!(f, "it is deleted"),
        }
    }
}

/// The files under `root`, by their sorted paths from there. A running node may change them.
pub(crate) fn files(root: &Path) -> Vec<PathBuf> {
    files_under(root).filter_map(|path| Some(path.strip_prefix(root).ok()?.to_owned())).collect()
}

/// What a file of a data directory is. `None` for those that hold nothing.
pub(crate) fn kind(file: &Path) -> Option<&'static str> {
    let extension = file.extension().and_then(|extension| extension.to_str());
    Some(match (file.file_name()?.to_str()?, extension) {
        (_, Some("a" | "b")) if file.starts_with("journal") => "journal",
        (_, Some("a" | "b")) if file.starts_with("groups") => "base",
        (_, Some("a" | "b")) => "identity",
        (_, Some("log")) if file.starts_with("groups/0-0") => "metadata",
        (_, Some("log")) => "segment",
        (_, Some("redo")) => "redo",
        (_, Some("index")) => "index",
        ("checkpoint", _) => "checkpoint",
        ("page-cache", _) => "page-cache",
        ("head", _) => "head",
        _ => return None,
    })
}

/// How much of a file matters: a journal or a redo log ends in zeros that wait for frames.
pub(crate) fn used_len(file: &Path, bytes: &[u8]) -> u64 {
    match kind(file) {
        Some("journal" | "redo") => {
            bytes.iter().rposition(|&byte| byte != 0).map_or(0, |at| at as u64 + 1)
        }
        _ => bytes.len() as u64,
    }
}
