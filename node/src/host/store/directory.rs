//! Lists a store that is a directory.
//!
//! The library leaves out a file that it cannot examine, whatever the error. A restore would take
//! that for the end of a partition.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use crate::Listing;

/// A file that has not grown for this long is no longer being written.
const DRAFT_AGE: Duration = Duration::from_secs(600);

/// A crash during a write leaves `NAME#1`, which the library never deletes. Every sweep begins with
/// a listing, so that is when these go.
pub(super) fn list(directory: &Path) -> io::Result<Listing> {
    let mut listing = Listing::default();
    for entry in unless_gone(fs::read_dir(directory))?.into_iter().flatten() {
        let Some(entry) = unless_gone(entry)? else { break };
        let Ok(name) = entry.file_name().into_string() else { continue };
        let Some(found) = unless_gone(fs::metadata(entry.path()))? else { continue };
        if found.is_dir() {
            listing.folders.push(name);
        } else if name.rsplit_once('#').is_none_or(|(_, number)| number.parse::<u32>().is_err()) {
            listing.objects.push((name, found.len()));
        } else if found.modified()?.elapsed().is_ok_and(|age| age > DRAFT_AGE) {
            // A store that is only restored from may be read-only.
            let _ = fs::remove_file(entry.path());
        }
    }
    Ok(listing)
}

fn unless_gone<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
