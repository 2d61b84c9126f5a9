//! Standard output, for a command that must know what has been written.

use std::io::{self, IsTerminal};
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::{Errno, write};
use tokio_util::sync::CancellationToken;

const BULK_BYTES: usize = 128 * 1024;
/// A pipe that is writable takes this much at once, without blocking.
const PIPE_BYTES: usize = 4096;
/// Leaves room in `PIPE_BYTES` for the line that fills the buffer.
const PACED_BYTES: usize = 3072;
const WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub(super) struct Output {
    pub(super) buffer: Vec<u8>,
    /// How much of the buffer has been written.
    written: usize,
    paced: bool,
}

impl Output {
    /// One that `keeps_position` writes to a pipe in small steps that never block. Behind a slow
    /// reader, a large buffer would hold up commits, rebalances and signals for minutes.
    pub(super) fn new(keeps_position: bool) -> Self {
        let may_block = matches!(kind(), Some(FileType::Fifo | FileType::Socket));
        Self { buffer: Vec::new(), written: 0, paced: keeps_position && may_block }
    }

    pub(super) fn is_full(&self) -> bool {
        self.buffer.len() >= if self.paced { PACED_BYTES } else { BULK_BYTES }
    }

    /// Writes the buffer out. Returns `false` if the reader has made no room for a moment.
    pub(super) fn try_flush(&mut self) -> io::Result<bool> {
        while self.written < self.buffer.len() {
            match self.write_some() {
                Ok(bytes) => self.written += bytes,
                Err(Errno::INTR | Errno::TIMEDOUT) => return Ok(false),
                Err(error) => return Err(error.into()),
            }
        }
        self.buffer.clear();
        self.written = 0;
        Ok(true)
    }

    fn write_some(&self) -> Result<usize, Errno> {
        let (stdout, rest) = (io::stdout(), &self.buffer[self.written..]);
        if !self.paced {
            return write(stdout, rest);
        }
        match poll(&mut [PollFd::new(&stdout, PollFlags::OUT)], Some(&WAIT))? {
            0 => Err(Errno::TIMEDOUT),
            _ => write(stdout, &rest[..rest.len().min(PIPE_BYTES)]),
        }
    }
}

fn kind() -> Option<FileType> {
    fstat(io::stdout()).ok().map(|status| FileType::from_raw_mode(status.st_mode))
}

/// The reader of a pipe may write to the terminal, as `less` and `grep` do.
pub(super) fn may_reach_terminal() -> bool {
    io::stdout().is_terminal() || kind() == Some(FileType::Fifo)
}

/// A token that is cancelled once nobody reads standard output. Without it, `consume | head -1`
/// on a quiet topic would last until the next record.
pub(super) fn watch_pipe() -> CancellationToken {
    let closed = CancellationToken::new();
    if kind() == Some(FileType::Fifo) {
        let closed = closed.clone();
        thread::spawn(move || {
            // With no event asked for, only an error or a hang-up ends the wait.
            if poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], None).is_ok() {
                closed.cancel();
            }
        });
    }
    closed
}
