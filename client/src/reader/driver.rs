//! Runs a reader's fetches, a bounded way ahead of its caller.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use stamplog_proto::MESSAGE_ALLOWANCE_BYTES;
use stamplog_proto::v1::{FetchRequest, FetchResponse};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout};

use super::options::MAX_FETCH_BYTES;
use super::state::{Parcel, Plan, Slot, State};
use crate::locate::Located;
use crate::pool::{Failure, Pool};
use crate::probe::Prober;
use crate::time::sleep_until;
use crate::{Error, growth};

/// No fetch starts while this many parcels wait for the reader.
const PREFETCH: u64 = 2;
const PROBE_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Driver {
    pub(super) pool: Arc<Pool>,
    pub(super) topic: Located,
    /// Bounded by `PREFETCH` and the fetches that were outstanding. Those are always read to their
    /// end, or they would hold the flow-control window that others on the connection need.
    pub(super) parcels: mpsc::UnboundedSender<Parcel>,
    /// How many parcels the reader has taken.
    pub(super) taken: watch::Receiver<u64>,
}

impl Driver {
    /// Runs until everything is fetched, an error is final, or the reader is gone.
    pub(super) async fn run(self, mut state: State, follows_all: bool) {
        let mut news = growth::watch(self.pool.clone(), &self.topic);
        let mut prober = Prober::new(self.pool.clone(), self.topic.id, PROBE_INTERVAL);
        let mut fetches = FuturesUnordered::new();
        let mut taken = self.taken.clone();
        let mut sent = 0;
        while !state.is_done() {
            let has_room = sent - *taken.borrow_and_update() < PREFETCH;
            let plan = if has_room { state.tick(Instant::now()) } else { Plan::default() };
            for (slot, request) in plan.fetches {
                fetches.push(self.fetch(slot, request));
            }
            if plan.error.is_some() {
                sent += self.hand_over(Parcel { pieces: Vec::new(), error: plan.error });
            }
            tokio::select! {
                biased;
                () = self.parcels.closed() => return,
                Some((slot, answer)) = fetches.next() => {
                    let parcel = state.on_answer(slot, answer, Instant::now());
                    let is_final = parcel.error.is_some();
                    sent += self.hand_over(parcel);
                    if is_final {
                        return;
                    }
                }
                routes = prober.next(plan.probe) => state.on_routes(&routes, Instant::now()),
                Some(news) = news.next(), if follows_all => {
                    news.added.into_iter().for_each(|(id, route)| state.add_partition(id, route));
                }
                Ok(()) = taken.changed(), if !has_room => {}
                () = sleep_until(plan.alarm) => {}
            }
        }
    }

    /// Returns how many parcels that makes for the reader to take.
    fn hand_over(&self, parcel: Parcel) -> u64 {
        let is_empty = parcel.pieces.is_empty() && parcel.error.is_none();
        u64::from(!is_empty && self.parcels.send(parcel).is_ok())
    }

    async fn fetch(
        &self,
        slot: Slot,
        request: FetchRequest,
    ) -> (Slot, Result<FetchResponse, Failure>) {
        // A full answer and one largest batch, and as much again for what frames tiny batches.
        let limit = 2 * MAX_FETCH_BYTES + self.topic.max_record_bytes + MESSAGE_ALLOWANCE_BYTES;
        let answer = async {
            let connection = self.pool.connect_to_node(slot.node).await?;
            let mut stub = connection.stub.clone().max_decoding_message_size(limit);
            let response = timeout(self.pool.url.timeout(), stub.fetch(request))
                .await
                .map_err(|_| Error::silent(&connection.address))?
                .map_err(|status| self.pool.failure(&connection, &status))?
                .into_inner();
            let errors = response.partitions.iter().flat_map(|fetched| &fetched.error);
            self.pool.learn(errors.flat_map(|error| &error.primary));
            Ok(response)
        };
        (slot, answer.await)
    }
}
