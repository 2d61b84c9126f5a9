//! A file system of a test's own. Mounting takes root.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

/// A mounted file system, which is unmounted when this is dropped.
pub struct Mount(PathBuf);

impl Mount {
    /// Runs `mount -t KIND -o OPTIONS SOURCE TARGET`, and creates the target first.
    pub fn new(
        kind: &str,
        options: &str,
        source: impl AsRef<OsStr>,
        target: &Path,
    ) -> io::Result<Mount> {
        fs::create_dir_all(target)?;
        let mut mount = Command::new("mount");
        let output = mount.args(["-t", kind, "-o", options]).arg(source).arg(target).output()?;
        match output.status.success() {
            true => Ok(Mount(target.to_owned())),
            false => Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim())),
        }
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        // Lazily, so that a process which is still ending cannot keep it mounted.
        let unmounted = Command::new("umount").arg("--lazy").arg(&self.0).status();
        if !unmounted.is_ok_and(|status| status.success()) {
            eprintln!("cannot unmount {}", self.0.display());
        }
    }
}
