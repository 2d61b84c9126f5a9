//! One connection: requests are taken and answered in order, and their waits for commits overlap.
//!
//! The reading half queues each write with its partition at once, unless a request other than a
//! fetch is unanswered before it. All other requests wait as they came, since they can be far larger
//! once decoded, and run when the answering half reaches them.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::OptionFuture;
use stamplog_client::transport::Io;
use stamplog_proto::kafka::{
    self, Call, DecodeError, FetchRequest, Frame, Head, ProduceRequest, Request,
};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::Session;
use super::frames::{Closing, FIRST_BYTES, IDLE, Lengths, Received, receive, send};
use super::login::{Lobby, downgrade};
use super::produce::Writes;
use crate::broker::Broker;
use crate::door::Guest;
use crate::memory::Lease;

/// A connection that has this much unanswered is not read until some has been answered.
const UNANSWERED_REQUESTS: usize = 256;
const UNANSWERED_BYTES: usize = 16 << 20;
/// What each topic and partition of a write adds to that, with the text of its refusal.
const PART_BYTES: usize = 512;

/// A request can be far larger once it is decoded, but has a bounded number of elements.
const DECODED_RATIO: usize = 16;
const MOST_DECODED_BYTES: usize = kafka::MAX_ELEMENTS * 64;

/// Enough for a last commit, and short enough that a dead client's long poll costs nothing.
const GRACE: Duration = Duration::from_secs(3);

enum Work {
    Writes(Head, Writes),
    /// A write waits for the end of the sender: it must not overtake its own topic's deletion.
    Other(Bytes, Option<oneshot::Sender<Infallible>>),
}

type Queued = (Work, OwnedSemaphorePermit, Lease);

/// A node without a `broker` is starting, and its clients are to try another.
pub(super) async fn serve(broker: Option<Arc<Broker>>, guest: Guest, close: CancellationToken) {
    let Guest { io, account, deadline, needs_login, refusal, breaks, seat: _seat } = guest;
    // Kafka's protocol has no way to tell a refusal.
    if refusal.is_some() {
        return;
    }
    let Some(broker) = broker else { return breaks.store(true, Relaxed) };
    let mut io = BufReader::new(io);
    let life = async {
        let login = Lobby { broker: &broker, account: &account, io: &mut io }.log_in();
        // Clients open connections long before they have a request.
        let deadline = if needs_login { deadline } else { Instant::now() + IDLE };
        let login = timeout_at(deadline, Box::pin(login));
        let Some(login) = close.run_until_cancelled(login).await else { return Ok(()) };
        let (caller, first) = login.map_err(|_| Closing::Idle)??;
        let session = Session::open(broker.clone(), caller, &account).await?;
        let ended = converse(&session, &mut io, first, &close).await;
        breaks.store(matches!(ended, Err(Closing::CutOff(_))), Relaxed);
        ended
    };
    tokio::select! {
        biased;
        () = poll_fn(|cx| account.poll_closed(cx)) => {}
        ended = life => ended.unwrap_or_else(|why| report(&broker, account.from, why)),
    }
}

async fn converse(
    session: &Session,
    io: &mut BufReader<Box<dyn Io>>,
    first: Option<Received>,
    close: &CancellationToken,
) -> Result<(), Closing> {
    let (input, output) = tokio::io::split(io);
    let (queue, queued) = mpsc::channel(UNANSWERED_REQUESTS);
    let is_read = CancellationToken::new();
    let reading = async {
        let reading = take_requests(session, input, first, queue);
        if let Some(Err(why)) = close.run_until_cancelled(reading).await {
            report(&session.broker, session.peer, why);
        }
        is_read.cancel();
        std::future::pending().await
    };
    tokio::select! {
        biased;
        never = reading => never,
        answered = answer_requests(session, output, queued, &is_read) => answered,
    }
}

fn report(broker: &Broker, client: IpAddr, why: Closing) {
    if !matches!(why, Closing::Broken(_) | Closing::Idle) {
        broker.complain(format_args!("closing a Kafka connection from {client}: {why}"));
    }
}

async fn take_requests(
    session: &Session,
    mut input: impl AsyncRead + Unpin,
    mut first: Option<Received>,
    queue: mpsc::Sender<Queued>,
) -> Result<(), Closing> {
    let room = Arc::new(Semaphore::new(UNANSWERED_BYTES));
    let share = async |bytes: usize| {
        let share = room.clone().acquire_many_owned(bytes.min(UNANSWERED_BYTES) as u32);
        share.await.expect("it is never closed")
    };
    let (account, lengths) = (&session.visit.request.account, Lengths::of(session.broker.config()));
    let mut barrier = None;
    while let Ok(place) = queue.reserve().await {
        let Received { api, frame, lease } = match first.take() {
            Some(first) => first,
            None => receive(&mut input, account, lengths).await?,
        };
        let length = frame.len();
        if api != ProduceRequest::API {
            let answered = (api != FetchRequest::API).then(|| {
                let (answered, wait) = oneshot::channel();
                barrier = Some(wait);
                answered
            });
            place.send((Work::Other(frame, answered), share(length).await, lease));
            continue;
        }
        OptionFuture::from(barrier.take()).await;
        let (head, Request::Produce(request)) = decode(frame).await? else {
            unreachable!("it has the key of Produce")
        };
        let parts: usize = request.topics.iter().map(|topic| 1 + topic.partitions.len()).sum();
        lease.grow(parts * PART_BYTES);
        let share = share(length + parts * PART_BYTES).await;
        session.renew().await?;
        let writes = session.produce(request).await?;
        // The budget of writes has the batches now.
        lease.shrink(length);
        place.send((Work::Writes(head, writes), share, lease));
    }
    Ok(())
}

/// A shard may share this thread, and many large requests in a row would cost it its primaries.
async fn decode(frame: Bytes) -> Result<(Head, Request), DecodeError> {
    if frame.len() > FIRST_BYTES {
        yield_now().await;
    }
    kafka::decode_request(frame)
}

/// What a client has sent is carried out even if it hangs up, as one with acks=0 does at once. Only
/// a request that still waits long after `is_read` is given up, with all but the writes behind it.
async fn answer_requests(
    session: &Session,
    output: impl AsyncWrite + Unpin,
    mut queued: mpsc::Receiver<Queued>,
    is_read: &CancellationToken,
) -> Result<(), Closing> {
    let (mut output, mut has_given_up) = (Some(output), false);
    let mut is_abandoned = pin!(async {
        is_read.cancelled().await;
        sleep(GRACE).await;
    });
    while let Some((work, _share, _lease)) =
        timeout(IDLE, queued.recv()).await.map_err(|_| Closing::Idle)?
    {
        let answer = match work {
            Work::Writes(head, writes) => match session.settle(writes).await {
                Ok(Some(response)) => Some(kafka::encode_response(&head, &response)),
                Ok(None) => continue,
                Err(why) => return Err(Closing::Unacknowledged(why)),
            },
            Work::Other(..) if has_given_up => continue,
            Work::Other(frame, _answered) => tokio::select! {
                biased;
                answer = Box::pin(answer(session, frame)) => Some(answer?),
                () = &mut is_abandoned => None,
            },
        };
        has_given_up |= answer.is_none();
        // No answer may follow a missing one.
        let is_sent = match output.as_mut().zip(answer) {
            Some((output, answer)) => send(output, answer, &session.visit.answer).await?,
            None => false,
        };
        output.take_if(|_| !is_sent);
        session.visit.call.clear();
        session.visit.answer.clear();
    }
    Ok(())
}

async fn answer(session: &Session, frame: Bytes) -> Result<Frame, Closing> {
    let account = &session.visit.call.account;
    account.wait_for_call().await;
    if frame.len() > FIRST_BYTES {
        poll_fn(|cx| account.poll_room(cx)).await;
    }
    session.renew().await?;
    session.visit.call.grow((frame.len() * DECODED_RATIO).min(MOST_DECODED_BYTES));
    match decode(frame).await {
        Ok((head, request)) => Ok(session.answer(&head, request).await?),
        Err(error) => downgrade(error),
    }
}
