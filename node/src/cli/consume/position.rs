//! A position in a file.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use stamplog_client::Position;

use crate::cli::failure::{Failure, Result};
use crate::cli::output::note;

/// Room for every partition that a cluster can have. It ends the reading of a wrong file.
const MAX_BYTES: u64 = 16 << 20;

/// `None` on the first run of a command that keeps its position in this file.
pub(super) fn read(path: &Path, export: Option<&Export>) -> Result<Option<Position>> {
    let wrong = |cause: &dyn std::fmt::Display| {
        Failure::usage(format!("in --from-position {}: {cause}", path.display()))
    };
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)) {
        Ok(_) => String::from_utf8_lossy(&bytes).parse().map(Some).map_err(|error| wrong(&error)),
        Err(error)
            if error.kind() == ErrorKind::NotFound && export.is_some_and(|it| it.keeps(path)) =>
        {
            note(format!(
                "note: {} does not exist yet; starting without a position",
                path.display()
            ));
            Ok(None)
        }
        Err(error) => Err(wrong(&error)),
    }
}

/// Keeps a file up to date.
pub(super) struct Export {
    path: PathBuf,
    target: Target,
    saved: Option<Position>,
}

/// Only a plain file is replaced. The others get one line, at the end, after what they hold.
enum Target {
    /// Where the path's links lead.
    Plain(PathBuf),
    /// Standard output or error, by any name. Opened anew, it would have an offset of its own.
    Standard(File),
    /// A device, a pipe or another descriptor.
    Other,
}

impl Export {
    /// Fails if the position could not be written there.
    pub(super) fn new(path: &Path) -> Result<Self> {
        let target = Target::of(path).map_err(|error| {
            Failure::usage(format!("in --export-position {}: {error}", path.display()))
        })?;
        Ok(Self { path: path.to_owned(), target, saved: None })
    }

    fn keeps(&self, path: &Path) -> bool {
        matches!((&self.target, resolve(path)), (Target::Plain(own), Ok(Some(other))) if *own == other)
    }

    pub(super) fn save(&mut self, position: &Position, is_last: bool) -> Result {
        if self.saved.as_ref() == Some(position) {
            return Ok(());
        }
        let text = format!("{position}\n").into_bytes();
        let saved = match &mut self.target {
            Target::Plain(path) => replace(path, &text),
            _ if !is_last => return Ok(()),
            Target::Standard(stream) => stream.write_all(&text),
            Target::Other => {
                File::options().append(true).open(&self.path).and_then(|mut it| it.write_all(&text))
            }
        };
        saved.map_err(|error| {
            Failure::failed(format!(
                "cannot write the position to {}: {error}",
                self.path.display()
            ))
        })?;
        self.saved = Some(position.clone());
        Ok(())
    }
}

impl Target {
    fn of(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") {
            return Err(io::Error::other("name a file, or /dev/stdout for standard output"));
        }
        let status = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            status => Some(status?),
        };
        if let Some(stream) = status.as_ref().and_then(standard_stream) {
            return Ok(Self::Standard(stream));
        }
        let kind = status.map(|status| status.file_type());
        if kind.is_some_and(|kind| kind.is_dir() || kind.is_socket())
            || path.as_os_str().as_encoded_bytes().ends_with(b"/")
        {
            return Err(io::Error::other("this is a directory or a socket; name a file"));
        }
        match resolve(path)?.filter(|_| kind.is_none_or(|kind| kind.is_file())) {
            Some(plain) => {
                let draft = draft_of(&plain);
                File::create(&draft).and_then(|_| fs::remove_file(&draft))?;
                Ok(Self::Plain(plain))
            }
            // To open a named pipe would wait for its reader.
            None => Ok(access(path, Access::WRITE_OK).map(|()| Self::Other)?),
        }
    }
}

fn standard_stream(status: &Metadata) -> Option<File> {
    let streams =
        [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    streams.into_iter().flatten().map(File::from).find(|stream| {
        stream.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (status.dev(), status.ino()))
    })
}

/// Follows links to a file that need not exist. `None` if they lead through a descriptor, like
/// `/dev/fd/3`. The caller has found that they form no loop.
fn resolve(path: &Path) -> io::Result<Option<PathBuf>> {
    let path = std::path::absolute(path)?;
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::IsADirectory)?;
    let folder = folder.canonicalize()?;
    if folder.starts_with("/proc") || folder == Path::new("/dev/fd") {
        return Ok(None);
    }
    match fs::read_link(&path) {
        Ok(link) => resolve(&folder.join(link)),
        Err(_) => Ok(Some(folder.join(name))),
    }
}

fn draft_of(path: &Path) -> PathBuf {
    let mut draft = path.as_os_str().to_owned();
    draft.push(format!(".{}.tmp", std::process::id()));
    draft.into()
}

/// A crash leaves the old text or the new one.
fn replace(path: &Path, text: &[u8]) -> io::Result<()> {
    let draft = draft_of(path);
    let replaced = File::create(&draft).and_then(|mut file| {
        file.write_all(text)?;
        file.sync_data()?;
        fs::rename(&draft, path)
    });
    // The first error is the one to report.
    replaced.inspect_err(|_| drop(fs::remove_file(&draft)))
}
