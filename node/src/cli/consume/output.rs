//! Standard output, for a command that must know what has been written.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::ops::Range;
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

/// A record in the buffer.
pub(super) struct Line {
    pub(super) partition: u32,
    pub(super) offset: u64,
    bytes: Range<usize>,
}

pub(super) struct Output {
    buffer: Vec<u8>,
    /// Those that are not wholly written, if the position is kept.
    lines: VecDeque<Line>,
    /// How much of the buffer has been written.
    written: usize,
    keeps_position: bool,
    paced: bool,
}

impl Output {
    /// One that `keeps_position` writes to a pipe in small steps that never block. Behind a slow
    /// reader, a large buffer would hold up commits, rebalances and signals for minutes.
    pub(super) fn new(keeps_position: bool) -> Self {
        let may_block =
            matches!(kind(), Some(FileType::Fifo | FileType::Socket)) || io::stdout().is_terminal();
        let paced = keeps_position && may_block;
        Self { buffer: Vec::new(), lines: VecDeque::new(), written: 0, keeps_position, paced }
    }

    /// Adds a record's line, whose text `fill` appends.
    pub(super) fn push(
        &mut self,
        (partition, offset): (u32, u64),
        fill: impl FnOnce(&mut Vec<u8>) -> io::Result<()>,
    ) -> io::Result<()> {
        let start = self.buffer.len();
        let filled = fill(&mut self.buffer);
        self.buffer.push(b'\n');
        if self.keeps_position {
            self.lines.push_back(Line { partition, offset, bytes: start..self.buffer.len() });
        }
        filled
    }

    pub(super) fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.buffer.len() >= if self.paced { PACED_BYTES } else { BULK_BYTES }
    }

    pub(super) fn unwritten(&self) -> impl Iterator<Item = &Line> {
        self.lines.iter()
    }

    pub(super) fn half_written(&self) -> Option<&Line> {
        self.lines.front().filter(|line| line.bytes.start < self.written)
    }

    /// Drops the lines of which nothing has been written and that are `unwanted`, and counts them.
    pub(super) fn discard(&mut self, unwanted: impl Fn(&Line) -> bool) -> u64 {
        let (before, mut removed) = (self.lines.len(), 0);
        self.lines.retain_mut(|line| {
            let is_kept = line.bytes.start < self.written || !unwanted(line);
            if is_kept {
                let start = line.bytes.start - removed;
                self.buffer.copy_within(line.bytes.clone(), start);
                line.bytes = start..line.bytes.end - removed;
            } else {
                removed += line.bytes.len();
            }
            is_kept
        });
        self.buffer.truncate(self.buffer.len() - removed);
        (before - self.lines.len()) as u64
    }

    /// Writes the buffer out. Returns `false` if the reader has made no room for a moment.
    pub(super) fn try_flush(&mut self) -> io::Result<bool> {
        while self.written < self.buffer.len() {
            if !self.try_write()? {
                return Ok(false);
            }
        }
        self.buffer.clear();
        self.written = 0;
        Ok(true)
    }

    /// One step of [`try_flush`](Self::try_flush).
    pub(super) fn try_write(&mut self) -> io::Result<bool> {
        match self.write_some() {
            Ok(bytes) => self.written += bytes,
            Err(Errno::INTR | Errno::TIMEDOUT) => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        let done = self.lines.partition_point(|line| line.bytes.end <= self.written);
        self.lines.drain(..done);
        Ok(true)
    }

    fn write_some(&self) -> Result<usize, Errno> {
        let stdout = io::stdout();
        if !self.paced {
            return write(stdout, &self.buffer[self.written..]);
        }
        // Only a line that is too long for one step is split, since its rest cannot be dropped.
        let most = self.buffer.len().min(self.written + PIPE_BYTES);
        let end = self.lines.iter().map(|line| line.bytes.end).rfind(|&end| end <= most);
        match poll(&mut [PollFd::new(&stdout, PollFlags::OUT)], Some(&WAIT))? {
            0 => Err(Errno::TIMEDOUT),
            _ => write(stdout, &self.buffer[self.written..end.unwrap_or(most)]),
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
