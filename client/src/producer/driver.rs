//! Connects a producer's state to its streams and timers.
//!
//! A record's way needs no task of the driver's own: `send` wakes the node's request stream, which
//! pulls from the state. The driver opens streams, reads their answers, and keeps time.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, FuturesUnordered};
use stamplog_proto::direct;
use stamplog_proto::v1::{ProduceRequest, produce_ack};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::compress::compressed;
use super::state::State;
use crate::growth::{News, Watch};
use crate::locate::Located;
use crate::pool::Pool;
use crate::probe::Prober;
use crate::time::sleep_until;
use crate::{Codec, Error, ErrorKind};

const PROBE_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Shared {
    inner: Mutex<Inner>,
    /// Wakes the driver.
    attention: Notify,
    /// Wakes the senders that wait for buffer space.
    pub(super) room: Notify,
    /// Raised under the lock, so the state has every partition that a sender has seen here.
    pub(super) partitions: AtomicU32,
    /// The topic has been compacted ever since the producer opened. It is never turned on again,
    /// because a node's word may be old: from then on, the primaries judge.
    pub(super) needs_keys: AtomicBool,
    /// The highest limit on a batch that the topic has had since then, for the same reason.
    pub(super) topic_limit: AtomicUsize,
}

pub(super) struct Inner {
    pub(super) state: State,
    /// By node.
    links: BTreeMap<u32, Link>,
    /// Whether a sender has found the buffer full, and is yet to be woken.
    pub(super) senders_wait: bool,
    /// Whether all handles are gone.
    closed: bool,
}

/// The `Produce` stream to one node.
struct Link {
    /// Tells this stream from an earlier one to the same node that is still being polled.
    serial: u64,
    /// Whether the node has accepted the stream. Sending only then keeps a batch that waits for
    /// a dead node certain not to be written.
    open: bool,
    waker: Option<Waker>,
}

impl Link {
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Shared {
    pub(super) fn new(state: State, topic: &Located) -> Self {
        let inner = Inner { state, links: BTreeMap::new(), senders_wait: false, closed: false };
        Self {
            inner: Mutex::new(inner),
            attention: Notify::new(),
            room: Notify::new(),
            partitions: topic.partitions().into(),
            needs_keys: topic.rules.needs_keys.into(),
            topic_limit: topic.rules.max_batch_bytes.into(),
        }
    }

    /// Changes the state, and wakes whoever the change concerns.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Inner) -> T) -> T {
        // A panic in the driver must not keep its destructor from failing the deliveries.
        let inner = &mut *self.inner.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(inner);

        let mut attention = std::mem::take(&mut inner.state.alarm_moved);
        while let Some(node) = inner.state.nudged.pop() {
            match inner.links.get_mut(&node) {
                Some(link) => link.wake(),
                None => attention = true,
            }
        }
        if attention || (inner.closed && inner.state.is_empty()) {
            self.attention.notify_one();
        }
        if inner.senders_wait && inner.state.has_room() != Ok(false) {
            inner.senders_wait = false;
            self.room.notify_waiters();
        }
        result
    }

    /// Lets the driver end once everything has its outcome.
    pub(super) fn close(&self) {
        self.update(|inner| {
            inner.closed = true;
            inner.state.hurry(Instant::now());
        });
    }

    fn on_news(&self, news: News) {
        self.needs_keys.fetch_and(news.rules.needs_keys, Relaxed);
        self.topic_limit.fetch_max(news.rules.max_batch_bytes, Relaxed);
        self.update(|inner| {
            inner.state.limit_batches(news.rules.max_batch_bytes);
            for (id, route) in news.added {
                inner.state.add_partition(id, route, Instant::now());
                self.partitions.store(id + 1, Relaxed);
            }
            news.ranges
                .into_iter()
                .for_each(|ranges| inner.state.on_ranges(ranges, Instant::now()));
        });
    }

    fn poll_request(
        &self,
        node: u32,
        serial: u64,
        cx: &Context<'_>,
    ) -> Poll<Option<ProduceRequest>> {
        self.update(|inner| {
            let Some(link) = inner.links.get_mut(&node).filter(|link| link.serial == serial) else {
                return Poll::Ready(None);
            };
            if link.open
                && let Some(request) = inner.state.take_request(node, Instant::now())
            {
                return Poll::Ready(Some(request));
            }
            link.waker = Some(cx.waker().clone());
            Poll::Pending
        })
    }
}

pub(super) struct Driver {
    pub(super) shared: Arc<Shared>,
    pub(super) pool: Arc<Pool>,
    pub(super) topic_id: u64,
    pub(super) codec: Codec,
}

impl Driver {
    pub(super) async fn run(self, mut news: Watch) {
        let mut prober = Prober::new(self.pool.clone(), self.topic_id, PROBE_INTERVAL);
        let mut links = FuturesUnordered::new();
        let mut serial = 0;
        loop {
            let plan = self.shared.update(|inner| {
                let plan = inner.state.tick(Instant::now());
                for node in inner.state.wanted_nodes() {
                    if let Entry::Vacant(entry) = inner.links.entry(node) {
                        serial += 1;
                        entry.insert(Link { serial, open: false, waker: None });
                        links.push(self.run_link(node, serial));
                    }
                }
                (!inner.closed || !inner.state.is_empty()).then_some(plan)
            });
            let Some(plan) = plan else { return };
            tokio::select! {
                biased;
                () = sleep_until(plan.alarm) => {}
                answer = prober.next(plan.probe) => {
                    self.shared.update(|inner| inner.state.on_routes(&answer.routes, Instant::now()));
                }
                news = news.next(plan.is_blocked) => self.shared.on_news(news),
                Some(()) = links.next() => {}
                () = self.shared.attention.notified() => {}
            }
        }
    }

    async fn run_link(&self, node: u32, serial: u64) {
        let error = self.stream_until_failure(node, serial).await;
        tracing::debug!(node, %error, "a produce stream failed");
        self.shared.update(|inner| {
            if let Some(mut link) = inner.links.remove(&node) {
                link.wake();
            }
            inner.state.on_link_failure(node, &error, Instant::now());
        });
    }

    async fn stream_until_failure(&self, node: u32, serial: u64) -> Error {
        let mut connection = match self.pool.connect_to_node(node).await {
            Ok(connection) => connection,
            Err(error) => return error,
        };
        let shared = self.shared.clone();
        let requests = stream::poll_fn(move |cx| shared.poll_request(node, serial, cx));
        let requests = compressed(requests, self.codec, self.pool.env.clone());
        let mut responses = match connection.stub.produce(direct::send(requests)).await {
            Ok(response) => response.into_inner(),
            Err(status) => return self.pool.failure(&connection, &status).error,
        };
        self.shared.update(|inner| {
            let link = inner.links.get_mut(&node).expect("only its own end removes a link");
            link.open = true;
            link.wake();
        });
        loop {
            let acks = match responses.message().await {
                Ok(Some(response)) => response.acks,
                Ok(None) => {
                    let message = format!("{} ended the stream", connection.address);
                    return Error::new(ErrorKind::Unknown, message);
                }
                Err(status) => return self.pool.failure(&connection, &status).error,
            };
            for ack in &acks {
                if let Some(produce_ack::Result::Error(error)) = &ack.result {
                    self.pool.learn(&error.primary);
                }
            }
            let now = Instant::now();
            self.shared.update(|inner| acks.iter().for_each(|ack| inner.state.on_ack(ack, now)));
        }
    }
}

impl Drop for Driver {
    /// Ends the streams. If the runtime is shutting down, it also leaves no delivery waiting.
    fn drop(&mut self) {
        self.shared.update(|inner| {
            inner.state.abort(&Error::new(ErrorKind::Retry, "the producer's task has ended"));
            std::mem::take(&mut inner.links).values_mut().for_each(Link::wake);
        });
    }
}
