//! The parts of objects that have been downloaded or are on their way, within a bound on their bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::{BoxFuture, Shared};
use stamplog_proto::v1::Error;
use stamplog_storage::GroupId;
use stamplog_vsr::Entry;

use super::object::Index;

/// What a part costs beside its bytes, so that tiny ones are bounded too.
const OVERHEAD_BYTES: usize = 1 << 10;

/// An object's group and nonce, and one of its blocks or else its index.
pub(super) type Key = (GroupId, u64, Option<usize>);

#[derive(Clone)]
pub(super) enum Part {
    Index(Arc<Index>),
    Block(Arc<Vec<Entry>>),
}

/// It is cancelled when the cache and all readers have dropped it.
pub(super) type Download = Shared<BoxFuture<'static, Result<Part, Error>>>;

struct Slot {
    download: Download,
    bytes: usize,
    used: u64,
    /// It was read ahead, and no reader has come to it.
    is_awaited: bool,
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

    /// More would push out what was read ahead for others, before they came to it.
    pub(super) fn may_read_ahead(&self) -> bool {
        self.awaited_bytes < self.limit / 2
    }

    pub(super) fn remove(&mut self, key: &Key) -> Option<Download> {
        let slot = self.slots.remove(key)?;
        self.order.remove(&slot.used);
        self.bytes -= slot.bytes;
        self.awaited_bytes -= if slot.is_awaited { slot.bytes } else { 0 };
        Some(slot.download)
    }

    /// It stays until the next one comes, even if it is larger than the bound.
    pub(super) fn insert(&mut self, key: Key, bytes: usize, is_awaited: bool, download: Download) {
        self.remove(&key);
        let bytes = bytes + OVERHEAD_BYTES;
        while self.bytes + bytes > self.limit
            && let Some((_, &oldest)) = self.order.first_key_value()
        {
            self.remove(&oldest);
        }
        self.clock += 1;
        self.bytes += bytes;
        self.awaited_bytes += if is_awaited { bytes } else { 0 };
        self.order.insert(self.clock, key);
        self.slots.insert(key, Slot { download, bytes, used: self.clock, is_awaited });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn the_least_recently_used_parts_make_room() {
        let mut cache = Cache::new(4 * (100 + OVERHEAD_BYTES));
        let key = |block| (GroupId::METADATA, 0, Some(block));
        let mut add = |block, is_awaited| {
            cache.insert(key(block), 100, is_awaited, std::future::pending().boxed().shared());
            let kept: Vec<_> = (0..9).filter(|&block| cache.peek(&key(block)).is_some()).collect();
            (kept, cache.may_read_ahead())
        };
        add(0, false);
        add(1, true);
        assert_eq!(add(2, true), (vec![0, 1, 2], false));
        add(3, false);
        add(0, false);
        assert_eq!(add(4, false), (vec![0, 2, 3, 4], true));
    }
}
