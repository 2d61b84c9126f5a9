//! The last offset of each key, in bounded memory.
//!
//! A key is known by a 128-bit hash under a secret seed, so nobody can make two keys collide.

use siphasher::sip128::SipHasher24;
use stamplog_vsr::Offset;

type Row = ((u64, u64), Offset);

/// The keys seen so far.
pub(super) struct Keys {
    hasher: SipHasher24,
    rows: Vec<Row>,
    capacity: usize,
}

/// The keys, ready to be looked up.
pub(super) struct LastOffsets(Keys);

impl Keys {
    pub(super) fn new(seed: (u64, u64), bytes: u64) -> Self {
        let capacity = (bytes as usize / size_of::<Row>()).max(4);
        Self { hasher: SipHasher24::new_with_keys(seed.0, seed.1), rows: Vec::new(), capacity }
    }

    /// Makes room for `records` more, if it can. An empty table takes a batch of any size.
    pub(super) fn reserve(&mut self, records: usize) -> bool {
        if self.rows.len() + records > self.capacity {
            self.condense();
            // Sorting again for every few records would cost more than another pass.
            if !self.rows.is_empty() && self.rows.len() + records > self.capacity / 4 * 3 {
                return false;
            }
        }
        let wanted = self.rows.len() + records;
        if wanted > self.rows.capacity() {
            self.rows.reserve_exact((2 * wanted).min(self.capacity).max(wanted) - self.rows.len());
        }
        true
    }

    pub(super) fn insert(&mut self, key: &[u8], offset: Offset) {
        self.rows.push((self.hasher.hash(key).as_u64(), offset));
    }

    fn condense(&mut self) {
        self.rows.sort_unstable_by_key(|&(hash, offset)| (hash, std::cmp::Reverse(offset)));
        self.rows.dedup_by_key(|(hash, _)| *hash);
    }

    pub(super) fn finish(mut self) -> LastOffsets {
        self.condense();
        LastOffsets(self)
    }
}

impl LastOffsets {
    /// Whether `key` has a record after `offset`.
    pub(super) fn supersedes(&self, key: &[u8], offset: Offset) -> bool {
        let (rows, hash) = (&self.0.rows, self.0.hasher.hash(key).as_u64());
        rows.binary_search_by_key(&hash, |(hash, _)| *hash).is_ok_and(|at| rows[at].1 > offset)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_table_agrees_with_a_map_and_stays_within_its_memory(
            batches in prop::collection::vec(prop::collection::vec(0..40u8, 1..8), 1..60),
            rows in 8..64usize,
        ) {
            let mut keys = Keys::new((1, 2), (rows * size_of::<Row>()) as u64);
            let (mut model, mut next) = (BTreeMap::new(), 0);
            for batch in batches {
                if !keys.reserve(batch.len()) {
                    break;
                }
                for key in batch {
                    keys.insert(&[key], Offset(next));
                    model.insert(key, next);
                    next += 1;
                }
                prop_assert!(keys.rows.capacity() <= rows);
            }
            prop_assert!(next > 0);
            let last = keys.finish();
            for (key, offset) in (0..40).flat_map(|key| (0..next).map(move |offset| (key, offset))) {
                let expected = model.get(&key).is_some_and(|&last| last > offset);
                prop_assert_eq!(last.supersedes(&[key], Offset(offset)), expected);
            }
        }
    }
}
