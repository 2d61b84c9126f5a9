//! The parts of objects that have been downloaded or are on their way, within a bound on their bytes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, Shared};
use stamplog_proto::v1::Error;
use stamplog_storage::GroupId;
use stamplog_vsr::Entry;
use tokio::time::Instant;

use super::object::Index;

/// What a part costs beside its bytes, so that tiny ones are bounded too.
const OVERHEAD_BYTES: usize = 1 << 10;
/// No reader has asked for a part for this long.
const ABANDONED: Duration = Duration::from_secs(5);

/// An object's group and nonce, and where some of its blocks begin and end, or else its index.
pub(super) type Key = (GroupId, u64, Option<(usize, usize)>);

#[derive(Clone)]
pub(super) enum Part {
    Index(Arc<Index>),
    Blocks(Arc<Vec<Entry>>),
}

/// It is cancelled when the cache and all readers have dropped it.
pub(super) type Download = Shared<BoxFuture<'static, Result<Part, Error>>>;

struct Slot {
    download: Download,
    bytes: usize,
    used: u64,
    /// Since when it has waited for a reader to take it.
    awaited: Option<Instant>,
}

pub(super) struct Cache {
    slots: BTreeMap<Key, Slot>,
    /// By when they were last used.
    order: BTreeMap<u64, Key>,
    clock: u64,
    limit: usize,
    bytes: usize,
    awaited_bytes: usize,
}

impl Cache {
    pub(super) fn new(limit: usize) -> Self {
        let (slots, order, clock, bytes, awaited_bytes) = Default::default();
        Self { slots, order, clock, limit, bytes, awaited_bytes }
    }

    pub(super) fn peek(&self, key: &Key) -> Option<&Download> {
        self.slots.get(key).map(|slot| &slot.download)
    }

    /// Drops what is needed for a part of this size, and says whether that was possible. A part that
    /// is awaited stays for a while, or many readers of a slow store would push out each other's
    /// downloads for ever. What is read ahead gets half of the room.
    pub(super) fn make_room(&mut self, bytes: usize, is_ahead: bool, now: Instant) -> bool {
        let bytes = bytes + OVERHEAD_BYTES;
        let most_awaited = if is_ahead { self.limit / 2 } else { self.limit };
        let mut after = 0;
        while let Some((&used, &key)) = self.order.range(after..).next() {
            let is_crowded = self.awaited_bytes > 0 && self.awaited_bytes + bytes > most_awaited;
            if !is_crowded && self.bytes + bytes <= self.limit {
                break;
            }
            match self.slots[&key].awaited {
                Some(since) if now - since >= ABANDONED => drop(self.remove(&key)),
                // The rest are younger.
                Some(_) if is_crowded => return false,
                None if !is_crowded => drop(self.remove(&key)),
                _ => {}
            }
            after = used + 1;
        }
        true
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<(Download, usize)> {
        let slot = self.slots.remove(key)?;
        self.order.remove(&slot.used);
        self.bytes -= slot.bytes;
        self.awaited_bytes -= slot.awaited.map_or(0, |_| slot.bytes);
        Some((slot.download, slot.bytes - OVERHEAD_BYTES))
    }

    pub(super) fn insert(
        &mut self,
        key: Key,
        download: Download,
        bytes: usize,
        awaited: Option<Instant>,
    ) {
        let bytes = bytes + OVERHEAD_BYTES;
        self.clock += 1;
        self.bytes += bytes;
        self.awaited_bytes += awaited.map_or(0, |_| bytes);
        self.order.insert(self.clock, key);
        self.slots.insert(key, Slot { download, bytes, used: self.clock, awaited });
    }

    /// A reader has taken it, or else has given up for now.
    pub(super) fn touch(&mut self, key: Key, awaited: Option<Instant>) {
        if let Some((download, bytes)) = self.remove(&key) {
            self.insert(key, download, bytes, awaited);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn key(block: usize) -> Key {
        (GroupId::METADATA, 0, Some((block, block + 1)))
    }

    /// The blocks that it has afterwards.
    fn add(cache: &mut Cache, block: usize, is_ahead: bool, now: Instant) -> Vec<usize> {
        if cache.make_room(100, is_ahead, now) {
            cache.insert(key(block), std::future::pending().boxed().shared(), 100, Some(now));
        }
        (0..9).filter(|&block| cache.peek(&key(block)).is_some()).collect()
    }

    #[test]
    fn only_parts_that_were_read_or_abandoned_make_room() {
        let (cache, now) = (&mut Cache::new(4 * (100 + OVERHEAD_BYTES)), Instant::now());
        add(cache, 0, false, now);
        add(cache, 1, true, now);
        assert_eq!(add(cache, 2, true, now), [0, 1]);
        add(cache, 2, false, now);
        add(cache, 3, false, now);
        assert_eq!(add(cache, 4, false, now), [0, 1, 2, 3]);
        [2, 0].into_iter().for_each(|block| cache.touch(key(block), None));
        assert_eq!(add(cache, 4, false, now), [0, 1, 3, 4]);
        assert_eq!(add(cache, 5, true, now + ABANDONED), [0, 4, 5]);
    }
}
