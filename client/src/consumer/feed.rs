//! The fetches of all of a consumer's partitions, and what they have brought.
//!
//! Fetches start only in the consumer's own calls. So none can cover a partition after it has been
//! stopped, nor take a later sequence than the commit that hands its records back.

use std::collections::{BTreeMap, VecDeque};

use futures_util::future::select_all;

use super::state::{Claim, Key};
use crate::reader::{Fetcher, Parcel, Piece};
use crate::{Error, Event};

/// A step through a partition.
pub(super) struct Step {
    pub(super) key: Key,
    /// The offset that follows it.
    pub(super) next: u64,
    /// `None` if it passed only offsets that have no record for it.
    pub(super) event: Option<Event>,
}

#[derive(Default)]
pub(super) struct Feed {
    /// By topic id and session, since a fetch names one of each.
    fetchers: BTreeMap<(u64, u64), Fetcher>,
    /// Each with its topic's id.
    pieces: VecDeque<(u64, Piece)>,
    /// They follow the pieces.
    errors: VecDeque<Error>,
}

impl Feed {
    pub(super) fn fetcher(&mut self, claim: &Claim, new: impl FnOnce() -> Fetcher) -> &mut Fetcher {
        self.fetchers.entry((claim.key.0, claim.session)).or_insert_with(new)
    }

    /// Drops all that has been fetched of these partitions, or is on its way. `keys` is sorted.
    pub(super) fn stop(&mut self, keys: &[Key]) {
        for (&(topic, _), fetcher) in &mut self.fetchers {
            keys.iter().filter(|key| key.0 == topic).for_each(|key| fetcher.remove(key.1));
        }
        self.pieces.retain(|(topic, it)| keys.binary_search(&(*topic, it.partition_id())).is_err());
    }

    pub(super) fn take(&mut self) -> Result<Option<Step>, Error> {
        let Some((topic, piece)) = self.pieces.front_mut() else {
            return self.errors.pop_front().map_or(Ok(None), Err);
        };
        let event = piece.next().transpose()?;
        let step = Step { key: (*topic, piece.partition_id()), next: piece.offsets().start, event };
        if step.event.is_none() {
            self.pieces.pop_front();
        }
        Ok(Some(step))
    }

    /// Fetches until there may be something to take. With `ahead`, the next fetches then run while
    /// the application works. Cancel-safe.
    pub(super) async fn fill(&mut self, ahead: bool) {
        // One answer for each topic, so that a busy one starves no other.
        let fetchers = self.fetchers.iter_mut();
        let mut parcels: Vec<_> =
            fetchers.filter_map(|(&key, fetcher)| Some((key, fetcher.try_next()?))).collect();
        if parcels.is_empty() {
            if self.fetchers.is_empty() {
                return std::future::pending().await;
            }
            let waits = self
                .fetchers
                .iter_mut()
                .map(|(&key, fetcher)| Box::pin(async move { (key, fetcher.next(true).await) }));
            parcels.push(select_all(waits).await.0);
        }
        for (key, Parcel { pieces, error }) in parcels {
            self.pieces.extend(pieces.into_iter().map(|piece| (key.0, piece)));
            self.errors.extend(error);
        }
        if ahead && self.errors.is_empty() {
            self.fetchers.values_mut().for_each(Fetcher::fetch_ahead);
        }
    }
}
