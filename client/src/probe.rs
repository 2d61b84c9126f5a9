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
use stamplog_proto::v1::{LocateRequest, LocateResponse, locate_request};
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
    probes: FuturesUnordered<BoxFuture<'static, (String, Option<LocateResponse>)>>,
    /// What the answers are to leave out: the routes below a partition, and ranges up to a version.
    pub(crate) known: (u32, u64),
}

impl Prober {
    pub(crate) fn new(pool: Arc<Pool>, topic_id: u64, interval: Duration) -> Self {
        let (asking, probes, known) = (BTreeSet::new(), FuturesUnordered::new(), (0, u64::MAX));
        Self { pool, topic_id, interval, next_round: Instant::now(), asking, probes, known }
    }

    /// The next answer. New probes are sent only if `wanted`. Cancel-safe.
    pub(crate) async fn next(&mut self, wanted: bool) -> LocateResponse {
        loop {
            tokio::select! {
                biased;
                Some((address, answer)) = self.probes.next() => {
                    self.asking.remove(&address);
                    if let Some(answer) = answer {
                        return answer;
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
        self.pool.addresses(None).into_iter().for_each(|address| self.ask(address));
    }

    /// Asks one node, counted round all that are known.
    pub(crate) fn ask_in_turn(&mut self, turn: usize) {
        let mut addresses = self.pool.addresses(None);
        self.ask(addresses.swap_remove(turn % addresses.len()));
    }

    fn ask(&mut self, address: String) {
        if self.asking.insert(address.clone()) {
            let (pool, (first_partition, ranges_version)) = (self.pool.clone(), self.known);
            let topic = Some(locate_request::Topic::Id(self.topic_id));
            let request = LocateRequest { topic, first_partition, ranges_version };
            self.probes.push(Box::pin(async move {
                let answer = probe(&pool, &address, request).await;
                (address, answer)
            }));
        }
    }
}

async fn probe(pool: &Pool, address: &str, request: LocateRequest) -> Option<LocateResponse> {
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
