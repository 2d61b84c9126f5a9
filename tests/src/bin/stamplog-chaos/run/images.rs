//! A loop-mounted ext4 image for each node, which makes a real power cut possible.
//!
//! The image holds only what the file system has written to its device. What is unsynced is in
//! the page cache above it, so a copy of the image is what a power cut would leave.

use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use stamplog_tests::Mount;

/// Sparse, so it takes only what is written.
const IMAGE_BYTES: u64 = 8 << 30;
/// Without the periodic commit, nothing reaches the device soon unless it is synced.
const OPTIONS: &str = "loop,commit=600,noinit_itable";
const IS_PRIVATE: &str = "STAMPLOG_CHAOS_PRIVATE_MOUNTS";

/// Starts this program again in a mount namespace of its own, so that even `kill -9` leaves no
/// mount or loop device behind.
pub(super) fn make_mounts_private() -> Result<()> {
    if env::var_os(IS_PRIVATE).is_some() {
        return Ok(());
    }
    ensure!(rustix::process::geteuid().is_root(), "--power-cuts mounts images, and so needs root");
    let mut again = Command::new("unshare");
    again.args(["--mount", "--"]).arg(env::current_exe()?).args(env::args_os().skip(1));
    let failure: Result<Infallible, _> = Err(again.env(IS_PRIVATE, "1").exec());
    match failure.context("cannot run `unshare`, from util-linux")? {}
}

pub(super) struct Image {
    data_dir: PathBuf,
    mount: Option<Mount>,
}

impl Image {
    pub(super) fn new(data_dir: PathBuf) -> Result<Self> {
        let mut image = Self { data_dir, mount: None };
        image.wipe()?;
        Ok(image)
    }

    pub(super) fn wipe(&mut self) -> Result<()> {
        fs::File::create(self.next())?.set_len(IMAGE_BYTES)?;
        run(Command::new("mkfs.ext4").args(["-q", "-E", "lazy_journal_init=1"]).arg(self.next()))?;
        self.switch()
    }

    /// Copies the image of a paused node. Says whether the copy is of one moment, which it is not
    /// if the kernel wrote something back meanwhile.
    pub(super) fn copy(&self) -> Result<bool> {
        let modified = || fs::metadata(self.current())?.modified();
        let before = modified()?;
        run(Command::new("cp").arg("--sparse=always").arg(self.current()).arg(self.next()))?;
        Ok(modified()? == before)
    }

    /// Mounts the copy in place of the image. The node must have ended.
    pub(super) fn switch(&mut self) -> Result<()> {
        self.mount = None;
        fs::rename(self.next(), self.current())?;
        let mount = Mount::new("ext4", OPTIONS, self.current(), &self.data_dir);
        self.mount = Some(mount.context("cannot mount an image on a loop device")?);
        Ok(())
    }

    fn current(&self) -> PathBuf {
        self.data_dir.with_extension("img")
    }

    fn next(&self) -> PathBuf {
        self.data_dir.with_extension("next.img")
    }
}

/// Whether SIGSTOP has reached every thread of a process. One that is inside a sync goes on.
pub(super) fn is_frozen(process: u32) -> Result<bool> {
    let is_stopped = |task: &Path| {
        fs::read_to_string(task.join("status")).map_or(true, |status| status.contains("State:\tT"))
    };
    Ok(fs::read_dir(format!("/proc/{process}/task"))?
        .flatten()
        .all(|task| is_stopped(&task.path())))
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run `{program}`"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`{program}` failed: {}", errors.trim());
    Ok(())
}
