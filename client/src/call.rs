//! Repeats a unary call over all known nodes, until one answers it or the timeout passes.
//!
//! An attempt that is slow is not given up: the next node is asked as well. So a stopped node
//! costs half a second, and a node that waits for a quorum can still say why.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use stamplog_proto::v1::ErrorCode;
use tokio::time::{Instant, sleep_until, timeout};
use tonic::{Response, Status};

use crate::error::Cause;
use crate::pool::{Connection, GroupsStub, Pool, Stub, TransactionsStub, UsersStub};
use crate::time::after;
use crate::{Error, ErrorKind};

const HEDGE_AFTER: Duration = Duration::from_millis(500);
/// Well above the 3 s that a node waits for a quorum.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
const BACKOFF_STEP: Duration = Duration::from_millis(5);
const MAX_BACKOFF: Duration = Duration::from_millis(50);

pub(crate) struct Call {
    /// What has not happened if the timeout passes.
    what: String,
    /// Whether an attempt without an answer may have changed something.
    writes: bool,
    /// The node to ask first.
    first: Option<u32>,
    hedge_after: Duration,
    /// How long a node may hold the request before it answers.
    held: Duration,
}

impl Call {
    pub(crate) fn read(what: String) -> Self {
        Self { what, writes: false, first: None, hedge_after: HEDGE_AFTER, held: Duration::ZERO }
    }

    /// The request must be idempotent: several attempts may arrive, even at once.
    pub(crate) fn write(what: String) -> Self {
        Self { writes: true, ..Self::read(what) }
    }

    pub(crate) fn starting_at(self, node: u32) -> Self {
        Self { first: Some(node), ..self }
    }

    /// For a request that a second attempt would find half done.
    pub(crate) fn unhedged(self) -> Self {
        Self { hedge_after: ATTEMPT_TIMEOUT, ..self }
    }

    /// For a long poll. The wait does not count towards the timeout.
    pub(crate) fn held_for(self, held: Duration) -> Self {
        Self { held, hedge_after: held + held.min(HEDGE_AFTER), ..self }
    }

    pub(crate) async fn run<T, F>(self, pool: &Pool, send: impl Fn(Stub) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.repeat(pool, |connection| send(connection.stub.clone())).await
    }

    pub(crate) async fn run_groups<T, F>(
        self,
        pool: &Pool,
        send: impl Fn(GroupsStub) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.repeat(pool, |connection| send(connection.groups())).await
    }

    pub(crate) async fn run_transactions<T, F>(
        self,
        pool: &Pool,
        send: impl Fn(TransactionsStub) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.repeat(pool, |connection| send(connection.transactions())).await
    }

    pub(crate) async fn run_users<T, F>(
        self,
        pool: &Pool,
        send: impl Fn(UsersStub) -> F,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.repeat(pool, |connection| send(connection.users())).await
    }

    async fn repeat<T, F>(self, pool: &Pool, send: impl Fn(&Connection) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        // The attempts that were sent and are not known to have had no effect.
        let in_doubt = AtomicUsize::new(0);
        let is_in_doubt = || self.writes && in_doubt.load(Relaxed) > 0;
        let mut attempts = FuturesUnordered::new();
        let mut asking = BTreeSet::new();
        let mut cause = Cause::default();
        let mut backoff = Duration::ZERO;
        let mut turn = 0;
        let mut next_attempt = Instant::now();
        let deadline = after(next_attempt + self.held, pool.url.timeout());

        loop {
            // Not left to the timer, which would round the first attempt up to a millisecond.
            if next_attempt <= Instant::now() {
                let addresses = pool.addresses(self.first);
                let free = (turn..turn + addresses.len())
                    .find(|turn| !asking.contains(&addresses[turn % addresses.len()]));
                if let Some(free) = free {
                    let address = addresses[free % addresses.len()].clone();
                    turn = free + 1;
                    asking.insert(address.clone());
                    attempts.push(attempt(pool, address, &send, &in_doubt));
                }
                next_attempt = Instant::now() + self.hedge_after;
            }
            tokio::select! {
                biased;
                Some((address, result)) = attempts.next() => match result {
                    Ok(response) => {
                        pool.on_answer(address);
                        return Ok(response);
                    }
                    Err(error) if error.is_transient() => {
                        tracing::debug!(%address, %error, "retrying a call");
                        cause.note(&error);
                        asking.remove(&address);
                        backoff = MAX_BACKOFF.min(backoff + BACKOFF_STEP);
                        next_attempt = next_attempt.min(Instant::now() + backoff);
                    }
                    // An earlier attempt may have changed the very password that is now refused.
                    Err(error) if is_turned_away(&error) && is_in_doubt() => {
                        return Err(error.in_doubt());
                    }
                    Err(error) => return Err(error),
                },
                () = sleep_until(deadline) => break,
                () = sleep_until(next_attempt) => {}
            }
        }

        asking.iter().for_each(|address| cause.note_silence(address));
        let mut error = cause.timed_out(&self.what, pool.url.timeout());
        if !pool.has_reached_cluster() {
            error = error.advise("no node has answered yet, so this may not be a client port");
        }
        Err(if is_in_doubt() { error.in_doubt() } else { error })
    }
}

/// The node did not look at the request, so it could not tell a retry from a first attempt.
fn is_turned_away(error: &Error) -> bool {
    matches!(error.code(), Some(ErrorCode::Unauthenticated | ErrorCode::PermissionDenied))
}

async fn attempt<T, F>(
    pool: &Pool,
    address: String,
    send: &impl Fn(&Connection) -> F,
    in_doubt: &AtomicUsize,
) -> (String, Result<T, Error>)
where
    F: Future<Output = Result<Response<T>, Status>>,
{
    let result = async {
        let connection = pool.connect(&address).await?;
        in_doubt.fetch_add(1, Relaxed);
        let error = match timeout(ATTEMPT_TIMEOUT, send(&connection)).await {
            Ok(Ok(response)) => return Ok(response.into_inner()),
            Ok(Err(status)) => pool.failure(&connection, &status).error,
            Err(_) => Error::silent(&address),
        };
        if error.kind() != ErrorKind::Unknown {
            in_doubt.fetch_sub(1, Relaxed);
        }
        Err(error)
    }
    .await;
    (address, result)
}
