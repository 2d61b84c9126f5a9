//! The folder of certificates. A running node may read it, so no file is ever seen half written,
//! and no key is ever readable by others.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::cli::failure::{Failure, Result};

/// A certificate and its key, in PEM.
pub(super) struct Pair {
    pub(super) cert: String,
    pub(super) key: String,
}

/// Where a [`Pair`] is kept.
pub(super) struct Paths {
    pub(super) cert: PathBuf,
    pub(super) key: PathBuf,
}

pub(super) struct Folder {
    path: PathBuf,
    handle: File,
}

impl Folder {
    /// Waits for any other run, so that two do not each make a CA.
    pub(super) fn lock(path: &Path) -> Result<Folder> {
        let open = || {
            let path = std::path::absolute(path)?;
            fs::create_dir_all(&path)?;
            let handle = File::open(&path)?;
            // Network file systems cannot lock a folder, and do without.
            let _ = handle.lock();
            Ok(Folder { path, handle })
        };
        open().map_err(|error: io::Error| {
            Failure::failed(format!("cannot use {}: {error}; name another folder", path.display()))
        })
    }

    pub(super) fn paths(&self, stem: &str) -> Paths {
        let [cert, key] = ["pem", "key"].map(|kind| self.path.join(format!("{stem}.{kind}")));
        Paths { cert, key }
    }

    /// Both files are whole before either replaces an old one, so a full disk keeps the old pair.
    pub(super) fn write(&self, paths: &Paths, pair: &Pair) -> Result {
        let files = [
            (self.path.join(".new.key"), &paths.key, &pair.key, 0o600),
            (self.path.join(".new.pem"), &paths.cert, &pair.cert, 0o644),
        ];
        let failed = |path: &Path, error| {
            files.iter().for_each(|(draft, ..)| drop(fs::remove_file(draft)));
            let path = path.display();
            Failure::failed(format!("cannot write {path}: {error}; mend that, and run this again"))
        };
        for (draft, path, text, mode) in &files {
            write_new(draft, text, *mode).map_err(|error| failed(path, error))?;
        }
        for (draft, path, ..) in &files {
            fs::rename(draft, path).map_err(|error| failed(path, error))?;
        }
        self.handle.sync_all().map_err(|error| failed(&self.path, error))
    }
}

fn write_new(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    // What a killed run has left could have another mode. If it stays, the creation fails.
    let _ = fs::remove_file(path);
    let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}
