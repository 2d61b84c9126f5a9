//! A position in a file.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use stamplog_client::Position;

use crate::cli::failure::{Failure, Result};

/// Room for every partition that a cluster can have. It ends the reading of a wrong file.
const MAX_BYTES: u64 = 16 << 20;

pub(super) fn read(path: &Path) -> Result<Position> {
    let wrong = |cause: &dyn std::fmt::Display| {
        Failure::usage(format!("in --from-position {}: {cause}", path.display()))
    };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes))
        .map_err(|error| wrong(&error))?;
    String::from_utf8_lossy(&bytes).parse().map_err(|error| wrong(&error))
}

/// Keeps a file up to date.
pub(super) struct Export {
    path: PathBuf,
    /// Anything else, such as `/dev/stderr`, must not be replaced. It is written once, at the end.
    is_file: bool,
    saved: Option<Position>,
}

impl Export {
    pub(super) fn new(path: PathBuf) -> Self {
        let is_file = fs::symlink_metadata(&path).map_or(true, |status| status.is_file());
        Self { path, is_file, saved: None }
    }

    pub(super) fn save(&mut self, position: &Position, is_last: bool) -> Result {
        if self.saved.as_ref() == Some(position) || !(self.is_file || is_last) {
            return Ok(());
        }
        let text = format!("{position}\n");
        let saved = if self.is_file { self.replace(&text) } else { fs::write(&self.path, text) };
        saved.map_err(|error| {
            Failure::failed(format!(
                "cannot write the position to {}: {error}",
                self.path.display()
            ))
        })?;
        self.saved = Some(position.clone());
        Ok(())
    }

    /// A crash leaves the old position or the new one.
    fn replace(&self, text: &str) -> io::Result<()> {
        let mut draft = self.path.clone().into_os_string();
        draft.push(format!(".{}.tmp", std::process::id()));
        let replaced = File::create(&draft).and_then(|mut file| {
            file.write_all(text.as_bytes())?;
            file.sync_data()?;
            fs::rename(&draft, &self.path)
        });
        // The first error is the one to report.
        replaced.inspect_err(|_| drop(fs::remove_file(&draft)))
    }
}
