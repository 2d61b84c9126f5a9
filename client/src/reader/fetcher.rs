//! Runs the fetches that `state` plans. They start only within a call, and finish by themselves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use stamplog_proto::v1::{self, FetchRequest, FetchResponse};
use stamplog_proto::{MESSAGE_ALLOWANCE_BYTES, direct};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, timeout};

use super::ReaderOptions;
use super::options::MAX_FETCH_BYTES;
use super::state::{Parcel, Plan, Slot, Span, State};
use crate::locate::Located;
use crate::pool::{Failure, Pool};
use crate::probe::Prober;
use crate::route::Route;
use crate::time::sleep_until;
use crate::{Error, ErrorKind};

const PROBE_INTERVAL: Duration = Duration::from_millis(200);

type Answer = (Slot, Result<FetchResponse, Failure>);

/// What a node needs to store the position after the records that it returns.
pub(crate) struct AutoCommit {
    pub(crate) session: v1::Session,
    /// The last one taken, by a fetch or a commit.
    pub(crate) sequence: Arc<AtomicU64>,
    /// Of each partition's ownership.
    pub(crate) epochs: BTreeMap<u32, u64>,
    pub(crate) max_records: u32,
}

impl AutoCommit {
    fn of(&self, request: &FetchRequest) -> v1::AutoCommit {
        v1::AutoCommit {
            session: Some(self.session.clone()),
            sequence: self.sequence.fetch_add(1, Relaxed) + 1,
            epochs: request.positions.iter().map(|it| self.epochs[&it.partition]).collect(),
            max_records: self.max_records,
        }
    }
}

pub(crate) struct Fetcher {
    pool: Arc<Pool>,
    state: State,
    prober: Prober,
    max_answer_bytes: usize,
    /// Tasks, so that answers are read to their end whatever the caller does. Otherwise they would
    /// hold the flow-control window that others on the connection need.
    fetches: JoinSet<Answer>,
    /// A timeout that has yet to be reported.
    error: Option<Error>,
    pub(crate) auto_commit: Option<AutoCommit>,
}

impl Fetcher {
    /// It has no partitions yet.
    pub(crate) fn new(pool: Arc<Pool>, topic: &Located, options: &ReaderOptions) -> Self {
        Self {
            state: State::new(topic, options, pool.url.timeout()),
            prober: Prober::new(pool.clone(), topic.id, PROBE_INTERVAL),
            // A full answer and one largest batch, and as much again for what frames tiny batches.
            max_answer_bytes: 2 * MAX_FETCH_BYTES
                + topic.max_record_bytes
                + MESSAGE_ALLOWANCE_BYTES,
            fetches: JoinSet::new(),
            error: None,
            auto_commit: None,
            pool,
        }
    }

    pub(crate) fn add(&mut self, partition: u32, route: Route, span: Span) {
        self.state.add(partition, route, span);
    }

    /// No later parcel has anything of this partition.
    pub(crate) fn remove(&mut self, partition: u32) {
        self.state.remove(partition);
    }

    /// It fetches nothing of this partition from `end` on.
    pub(super) fn end_at(&mut self, partition: u32, end: u64) {
        self.state.end_at(partition, end);
    }

    pub(super) fn has(&self, partition: u32) -> bool {
        self.state.has(partition)
    }

    pub(super) fn is_done(&self) -> bool {
        self.state.is_done()
    }

    /// The next parcel that is not empty. New fetches start only if `may_fetch`. Cancel-safe.
    pub(crate) async fn next(&mut self, may_fetch: bool) -> Parcel {
        loop {
            let plan = if may_fetch { self.tick() } else { Plan::default() };
            if let error @ Some(_) = self.error.take() {
                return Parcel { pieces: Vec::new(), error };
            }
            tokio::select! {
                biased;
                Some(answer) = self.fetches.join_next() => {
                    if let Some(parcel) = self.on_answer(answer) {
                        return parcel;
                    }
                }
                answer = self.prober.next(plan.probe) => self.state.on_routes(&answer.routes, Instant::now()),
                () = sleep_until(plan.alarm) => {}
            }
        }
    }

    /// The next parcel, if it has arrived. It starts no fetch.
    pub(crate) fn try_next(&mut self) -> Option<Parcel> {
        loop {
            let answer = self.fetches.try_join_next()?;
            if let parcel @ Some(_) = self.on_answer(answer) {
                return parcel;
            }
        }
    }

    /// Starts the fetches that are due.
    pub(crate) fn fetch_ahead(&mut self) {
        self.tick();
    }

    fn tick(&mut self) -> Plan {
        let mut plan = self.state.tick(Instant::now());
        for (slot, mut request) in plan.fetches.drain(..) {
            request.auto_commit = self.auto_commit.as_ref().map(|it| it.of(&request));
            let (pool, limit) = (self.pool.clone(), self.max_answer_bytes);
            self.fetches
                .spawn(async move { (slot, fetch(&pool, slot.node, request, limit).await) });
        }
        self.error = self.error.take().or(plan.error.take());
        plan
    }

    fn on_answer(&mut self, answer: Result<Answer, JoinError>) -> Option<Parcel> {
        let parcel = match answer {
            Ok((slot, answer)) => self.state.on_answer(slot, answer, Instant::now()),
            Err(error) => {
                let error = Error::new(ErrorKind::Invalid, format!("a fetch has ended: {error}"));
                Parcel { pieces: Vec::new(), error: Some(error) }
            }
        };
        (!parcel.pieces.is_empty() || parcel.error.is_some()).then_some(parcel)
    }
}

async fn fetch(
    pool: &Pool,
    node: u32,
    request: FetchRequest,
    limit: usize,
) -> Result<FetchResponse, Failure> {
    let connection = pool.connect_to_node(node).await?;
    let mut stub = connection.stub.clone();
    let call = async { direct::take_answer(stub.fetch(direct::ask(request)).await?, limit).await };
    let response = timeout(pool.url.timeout(), call)
        .await
        .map_err(|_| Error::silent(&connection.address))?
        .map_err(|status| pool.failure(&connection, &status))?;
    let errors = response.partitions.iter().flat_map(|fetched| &fetched.error);
    pool.learn(errors.flat_map(|error| &error.primary));
    Ok(response)
}
