//! A simulated file: what the disk holds, what the page cache shows, and the changes between.

use std::io;
use std::sync::Arc;

use rand::RngExt;

use super::Random;

/// The unit that a disk writes whole or not at all.
const SECTOR_BYTES: usize = 512;

enum Change {
    Write { position: usize, bytes: Vec<u8> },
    SetLen(usize),
}

#[derive(Default)]
pub(super) struct FileNode {
    cached: Arc<Vec<u8>>,
    durable: Arc<Vec<u8>>,
    unsynced: Vec<Change>,
}

fn overwrite(file: &mut Vec<u8>, position: usize, bytes: &[u8]) {
    if file.len() < position {
        file.resize(position, 0);
    }
    let (over, beyond) = bytes.split_at(bytes.len().min(file.len() - position));
    file[position..position + over.len()].copy_from_slice(over);
    file.extend_from_slice(beyond);
}

impl Change {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write { position, bytes } => overwrite(file, *position, bytes),
            Self::SetLen(len) => file.resize(*len, 0),
        }
    }

    /// Applies some of the change. Bytes that were there become new or stay old, never zero.
    fn apply_partly(&self, file: &mut Vec<u8>, random: &mut Random) {
        let Self::Write { position, bytes } = self else {
            if random.random() {
                self.apply(file);
            }
            return;
        };
        let end = position + bytes.len();
        match random.random_range(0..5) {
            0 => {}
            1 => self.apply(file),
            2 => overwrite(file, *position, &bytes[..random.random_range(0..=bytes.len())]),
            // The new length reached the disk, with none of the sectors or with some.
            fate => {
                file.resize(file.len().max(end), 0);
                for sector in position / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES) {
                    if fate == 4 && random.random() {
                        let from = (sector * SECTOR_BYTES).max(*position);
                        let to = ((sector + 1) * SECTOR_BYTES).min(end);
                        overwrite(file, from, &bytes[from - position..to - position]);
                    }
                }
            }
        }
    }
}

impl FileNode {
    pub(super) fn cached(&self) -> &[u8] {
        &self.cached
    }

    pub(super) fn write(&mut self, position: usize, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            self.change(Change::Write { position, bytes });
        }
    }

    pub(super) fn set_len(&mut self, len: usize) {
        self.change(Change::SetLen(len));
    }

    fn change(&mut self, change: Change) {
        change.apply(Arc::make_mut(&mut self.cached));
        self.unsynced.push(change);
    }

    pub(super) fn sync(&mut self) {
        for change in self.unsynced.drain(..) {
            change.apply(Arc::make_mut(&mut self.durable));
        }
    }

    /// Marks the written pages clean without saving them. The length is still to be saved.
    pub(super) fn fail_sync(&mut self) {
        self.unsynced.retain(|change| matches!(change, Change::SetLen(_)));
        self.unsynced.push(Change::SetLen(self.cached.len()));
    }

    pub(super) fn power_cut(&mut self, random: &mut Random) {
        // Write-back mostly goes in order, which independent draws would seldom imitate.
        let in_order = random.random_range(0..=self.unsynced.len());
        let rest_lost: bool = random.random();
        for (at, change) in self.unsynced.drain(..).enumerate() {
            if at < in_order {
                change.apply(Arc::make_mut(&mut self.durable));
            } else if !rest_lost {
                change.apply_partly(Arc::make_mut(&mut self.durable), random);
            }
        }
        self.cached = Arc::clone(&self.durable);
    }

    pub(super) fn synced_copy(&self) -> Self {
        let durable = Arc::clone(&self.durable);
        Self { cached: Arc::clone(&durable), durable, unsynced: Vec::new() }
    }

    pub(super) fn flip(&mut self, at: usize) -> io::Result<()> {
        if at >= self.cached.len() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the file has no such byte"));
        }
        let flip = |byte: Option<&mut u8>| byte.into_iter().for_each(|byte| *byte ^= 1 << (at % 8));
        flip(Arc::make_mut(&mut self.cached).get_mut(at));
        flip(Arc::make_mut(&mut self.durable).get_mut(at));
        for change in &mut self.unsynced {
            if let Change::Write { position, bytes } = change {
                flip(at.checked_sub(*position).and_then(|at| bytes.get_mut(at)));
            }
        }
        Ok(())
    }

    pub(super) fn lose_from(&mut self, len: usize) {
        Arc::make_mut(&mut self.cached).truncate(len);
        Arc::make_mut(&mut self.durable).truncate(len);
        self.unsynced.retain_mut(|change| match change {
            Change::Write { position, bytes } => {
                bytes.truncate(len.saturating_sub(*position));
                !bytes.is_empty()
            }
            Change::SetLen(set) => {
                *set = len.min(*set);
                true
            }
        });
    }
}
