//! Asks around for a topic's primaries while one of them is silent.
//!
//! A primary that is stopped or cut off closes no connection and sends no error. Only the other
//! nodes can tell that it has been replaced.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use stamplog_proto::v1::{LocateRequest, LocateResponse, Route, locate_request};
use tokio::time::{Instant, sleep_until, timeout};

use crate::pool::Pool;

const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Prober {
    pool: Arc<Pool>,
    topic_id: u64,
    interval: Duration,
    next_round: Instant,
    /// The addresses that have a probe in `probes`. Each has one at most.
    asking: BTreeSet<String>,
    probes: FuturesUnordered<BoxFuture<'static, (String, Option<Vec<Route>>)>>,
}

impl Prober {
    pub(crate) fn new(pool: Arc<Pool>, topic_id: u64, interval: Duration) -> Self {
        let (asking, probes) = Default::default();
        Self { pool, topic_id, interval, next_round: Instant::now(), asking, probes }
    }

    /// The next answer. New probes are sent only if `wanted`. Cancel-safe.
    pub(crate) async fn next(&mut self, wanted: bool) -> Vec<Route> {
        loop {
            tokio::select! {
                biased;
                Some((address, routes)) = self.probes.next() => {
                    self.asking.remove(&address);
                    if let Some(routes) = routes {
                        return routes;
                    }
                }
                () = sleep_until(self.next_round), if wanted => self.start_round(),
                else => std::future::pending().await,
            }
        }
    }

    /// Nodes without a replica are asked too: they may know a replica's new address.
    fn start_round(&mut self) {
        self.next_round = Instant::now() + self.interval;
        for address in self.pool.addresses(None) {
            if self.asking.insert(address.clone()) {
                let (pool, topic_id) = (self.pool.clone(), self.topic_id);
                self.probes.push(Box::pin(async move {
                    let answer = probe(&pool, &address, topic_id, 0).await;
                    (address, answer.map(|answer| answer.routes))
                }));
            }
        }
    }
}

/// Asks one node, once, for the routes from `first_partition` on.
pub(crate) async fn probe(
    pool: &Pool,
    address: &str,
    topic_id: u64,
    first_partition: u32,
) -> Option<LocateResponse> {
    let request =
        LocateRequest { topic: Some(locate_request::Topic::Id(topic_id)), first_partition };
    let answer = async {
        let mut connection = pool.connect(address).await.ok()?;
        match connection.stub.locate(request).await {
            Ok(response) => {
                pool.learn(&response.get_ref().nodes);
                Some(response.into_inner())
            }
            Err(status) => {
                let error = pool.failure(&connection, &status).error;
                tracing::trace!(address, %error, "a probe failed");
                None
            }
        }
    };
    timeout(PROBE_TIMEOUT, answer).await.ok().flatten()
}
