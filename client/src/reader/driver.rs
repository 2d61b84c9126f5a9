//! Runs a reader's fetches, a bounded way ahead of its caller.

use tokio::sync::{mpsc, watch};

use super::fetcher::Fetcher;
use super::state::{Parcel, Span};
use super::succession::Succession;
use crate::growth::Watch;

/// No fetch starts while this many parcels wait for the reader.
const PREFETCH: u64 = 2;

pub(super) struct Driver {
    pub(super) fetcher: Fetcher,
    pub(super) succession: Succession,
    /// The partitions to take up, and what to read of each.
    pub(super) added: Option<(Watch, Span)>,
    /// Bounded by `PREFETCH` and the fetches that were outstanding.
    pub(super) parcels: mpsc::UnboundedSender<Parcel>,
    /// How many parcels the reader has taken.
    pub(super) taken: watch::Receiver<u64>,
}

impl Driver {
    /// Runs until everything is fetched, an error is final, or the reader is gone.
    pub(super) async fn run(mut self) {
        let mut sent = 0;
        loop {
            self.succession.advance(&mut self.fetcher);
            if self.fetcher.is_done() && self.added.is_none() {
                return;
            }
            let has_room = sent - *self.taken.borrow_and_update() < PREFETCH;
            let added = async {
                let (news, span) = self.added.as_mut()?;
                Some((news.next(false).await, &*span))
            };
            tokio::select! {
                biased;
                () = self.parcels.closed() => return,
                Some((news, span)) = added => {
                    news.added.into_iter().for_each(|(id, route)| self.succession.add(id, route, span.clone()));
                    news.ranges.into_iter().for_each(|ranges| self.succession.on_ranges(ranges));
                }
                parcel = self.fetcher.next(has_room) => {
                    let is_final = parcel.error.as_ref().is_some_and(|error| !error.is_transient());
                    if self.parcels.send(parcel).is_err() || is_final {
                        return;
                    }
                    sent += 1;
                }
                Ok(()) = self.taken.changed(), if !has_room => {}
            }
        }
    }
}
