//! Hands a large sync to the disk a piece at a time.
//!
//! `fdatasync` would queue all of it at once. An append needs a lock that the write-back holds while
//! it allocates blocks, and that can wait for the disk, behind the whole queue. So a sync in the
//! background would stall the shard, and its readers, for tens of milliseconds.

use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, io};

/// Less goes at once. A `persisted` log seldom has more, since it bounds its uncommitted entries.
const LARGE_BYTES: u64 = 8 << 20;
const PIECE_BYTES: u64 = 1 << 20;

/// After this the rest goes at once, so that a disk that needs a deep queue still keeps up.
const LONGEST: Duration = Duration::from_millis(200);

/// Held for each piece, so that the syncs of many files do not make a deep queue together.
static TURN: Mutex<()> = Mutex::new(());

/// The latest run of appends that no sync has begun on.
#[derive(Default)]
pub(super) struct Backlog(Mutex<Range<u64>>);

impl Backlog {
    pub(super) fn on_written(&self, position: u64, bytes: u64) {
        let mut run = self.0.lock().unwrap();
        *run = if run.end == position { run.start } else { position }..position + bytes;
    }

    /// It makes nothing durable. An error is the sync's own, which will not hear of it again.
    #[allow(clippy::disallowed_methods, reason = "only the real disk has this")]
    pub(super) fn write_back(&self, file: &fs::File) -> io::Result<()> {
        let (run, began) = (self.take(), Instant::now());
        // Not the last pages, which appends are still filling.
        for piece in run.start / PIECE_BYTES..run.end / PIECE_BYTES {
            if run.end - run.start <= LARGE_BYTES || began.elapsed() >= LONGEST {
                break;
            }
            let _turn = TURN.lock().unwrap();
            write_piece(file, piece * PIECE_BYTES)?;
        }
        Ok(())
    }

    fn take(&self) -> Range<u64> {
        let mut run = self.0.lock().unwrap();
        let next = run.end..run.end;
        std::mem::replace(&mut run, next)
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "rustix has no `sync_file_range`")]
fn write_piece(file: &fs::File, position: u64) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    use std::sync::LazyLock;

    fn call(descriptor: i32, position: u64) -> io::Result<()> {
        let flags = libc::SYNC_FILE_RANGE_WRITE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
        // SAFETY: it takes no pointer, and changes no file's contents.
        let result =
            unsafe { libc::sync_file_range(descriptor, position as _, PIECE_BYTES as _, flags) };
        if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }

    // A sandbox may refuse the call. That is found out apart from any file, whose errors all count.
    static IS_OFFERED: LazyLock<bool> =
        LazyLock::new(|| call(-1, 0).is_err_and(|error| error.raw_os_error() == Some(libc::EBADF)));
    if *IS_OFFERED { call(file.as_raw_fd(), position) } else { Ok(()) }
}

#[cfg(not(target_os = "linux"))]
fn write_piece(_: &fs::File, _: u64) -> io::Result<()> {
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_is_the_last_run_of_appends_since_a_sync() {
        let backlog = Backlog::default();
        [(0, 5), (100, 10), (110, 20)]
            .into_iter()
            .for_each(|(at, bytes)| backlog.on_written(at, bytes));
        assert_eq!(backlog.take(), 100..130);
        backlog.on_written(130, 1);
        assert_eq!(backlog.take(), 130..131);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_failed_piece_fails_the_sync() {
        let pipe = fs::File::from(std::os::fd::OwnedFd::from(io::pipe().unwrap().1));
        let backlog = Backlog::default();
        backlog.on_written(0, LARGE_BYTES);
        assert!(backlog.write_back(&pipe).is_ok());
        backlog.on_written(0, LARGE_BYTES + 1);
        assert!(backlog.write_back(&pipe).is_err());
    }
}
