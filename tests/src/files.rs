//! The files of a folder that running nodes may be changing.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

/// All files at any depth, sorted. What vanishes meanwhile is left out.
pub fn files_under(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| !entry.file_type().is_dir()).map(|entry| entry.into_path())
}
