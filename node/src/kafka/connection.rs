//! One connection: requests are taken and answered in order, and their waits for commits overlap.
//!
//! The reading half queues each write with its partition at once, unless a request other than a
//! fetch is unanswered before it. All other requests wait as they came, since they can be far larger
//! once decoded, and run when the answering half reaches them.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use futures_util::future::OptionFuture;
use stamplog_client::transport::Io;
use stamplog_proto::kafka::{
    self, Api, ApiVersionsRequest, Call, DecodeError, FetchRequest, Frame, Head, ProduceRequest,
    Request,
};
use tokio::io::{AsyncBufRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::task::yield_now;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::directions::CutOff;
use super::produce::Writes;
use super::{Session, metadata};

/// Kafka's own default, which some clients fill with the batches of many partitions.
const MAX_PRODUCE_BYTES: usize = 100 << 20;
const MAX_OTHER_BYTES: usize = 8 << 20;

/// A connection that has this much unanswered is not read until some has been answered.
const UNANSWERED_REQUESTS: usize = 256;
const UNANSWERED_BYTES: usize = 16 << 20;
/// What each topic and partition of a write adds to that, with the text of its refusal.
const PART_BYTES: usize = 512;

/// How much of a request's length is believed before its bytes have come.
const FIRST_BYTES: usize = 64 << 10;

/// How long a client may take to send its next request, or to take an answer. As in Kafka.
const IDLE: Duration = Duration::from_secs(600);

/// Enough for a last commit, and short enough that a dead client's long poll costs nothing.
const GRACE: Duration = Duration::from_secs(3);

/// Why a connection is closed.
#[derive(Debug, thiserror::Error)]
enum Closing {
    #[error(transparent)]
    Broken(#[from] io::Error),
    #[error("it has been idle for {IDLE:?}")]
    Idle,
    #[error("a request claims {length} bytes, and the limit is {limit}{hint}")]
    Length { length: i32, limit: usize, hint: &'static str },
    #[error(transparent)]
    Request(#[from] DecodeError),
    #[error("a write with acks=0 failed: {0}")]
    Unacknowledged(String),
    #[error(transparent)]
    CutOff(#[from] CutOff),
}

enum Work {
    Writes(Head, Writes),
    /// A write waits for the end of the sender: it must not overtake its own topic's deletion.
    Other(Bytes, Option<oneshot::Sender<Infallible>>),
}

type Queued = (Work, OwnedSemaphorePermit);

pub(super) async fn serve(session: Session, io: Box<dyn Io>, close: CancellationToken) {
    let (input, output) = tokio::io::split(io);
    let (queue, queued) = mpsc::channel(UNANSWERED_REQUESTS);
    let (is_read, report) = (CancellationToken::new(), |why| report(&session, why));
    let reading = async {
        let reading = take_requests(&session, BufReader::new(input), queue);
        if let Some(Err(why)) = close.run_until_cancelled(reading).await {
            report(why);
        }
        is_read.cancel();
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = reading => {}
        answered = answer_requests(&session, output, queued, &is_read) => answered.unwrap_or_else(report),
    }
}

fn report(session: &Session, why: Closing) {
    match why {
        Closing::Broken(_) | Closing::Idle => {}
        _ => tracing::info!(client = %session.peer, "closing a Kafka connection: {why}"),
    }
}

async fn take_requests(
    session: &Session,
    mut input: impl AsyncBufRead + Unpin,
    queue: mpsc::Sender<Queued>,
) -> Result<(), Closing> {
    let room = Arc::new(Semaphore::new(UNANSWERED_BYTES));
    let share = async |bytes: usize| {
        let share = room.clone().acquire_many_owned(bytes.min(UNANSWERED_BYTES) as u32);
        share.await.expect("it is never closed")
    };
    let mut barrier = None;
    while let Ok(place) = queue.reserve().await {
        let (api, frame) = read_frame(&mut input).await?;
        let length = frame.len();
        if api != ProduceRequest::API {
            let answered = (api != FetchRequest::API).then(|| {
                let (answered, wait) = oneshot::channel();
                barrier = Some(wait);
                answered
            });
            place.send((Work::Other(frame, answered), share(length).await));
            continue;
        }
        OptionFuture::from(barrier.take()).await;
        let (head, Request::Produce(request)) = decode(frame).await? else {
            unreachable!("it has the key of Produce")
        };
        let parts: usize = request.topics.iter().map(|topic| 1 + topic.partitions.len()).sum();
        let share = share(length + parts * PART_BYTES).await;
        place.send((Work::Writes(head, session.produce(request).await), share));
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

async fn read_frame(
    input: &mut (impl AsyncBufRead + Unpin),
) -> Result<(&'static Api, Bytes), Closing> {
    let claimed = input.read_i32().await?;
    let within = |limit| {
        let length = usize::try_from(claimed).ok().filter(|length| (2..=limit).contains(length));
        length.ok_or_else(|| Closing::Length { length: claimed, limit, hint: hint(claimed) })
    };
    within(MAX_PRODUCE_BYTES)?;
    let key = input.read_i16().await?;
    let api = Api::with_key(key).ok_or(DecodeError::UnknownApi(key))?;
    let length =
        within(if api == ProduceRequest::API { MAX_PRODUCE_BYTES } else { MAX_OTHER_BYTES })?;

    let mut frame = Vec::with_capacity(length.min(FIRST_BYTES));
    frame.put_i16(key);
    while frame.len() < length {
        // Generous steps, so that a usual request is moved once at most, and only its beginning.
        if frame.len() == frame.capacity() {
            frame.reserve_exact((length - frame.len()).min(16 * frame.len()));
        }
        let missing = length - frame.len();
        if input.read_buf(&mut (&mut frame).limit(missing)).await? == 0 {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
    }
    Ok((api, frame.into()))
}

/// The first bytes of another protocol read as an absurd length.
fn hint(length: i32) -> &'static str {
    match &length.to_be_bytes() {
        [0x16, 3, ..] => "; the client seems to use TLS",
        b"PRI " | b"GET " | b"POST" => "; the client seems to use gRPC or HTTP",
        _ => "",
    }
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
    while let Some((work, _share)) =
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
            Some((output, answer)) => send(output, answer).await?,
            None => false,
        };
        output.take_if(|_| !is_sent);
    }
    Ok(())
}

async fn answer(session: &Session, frame: Bytes) -> Result<Frame, Closing> {
    match decode(frame).await {
        Ok((head, request)) => Ok(session.answer(&head, request).await?),
        Err(DecodeError::Version(head)) if head.api == ApiVersionsRequest::API => {
            Ok(kafka::encode_response(&Head { version: 0, ..head }, &metadata::downgrade()))
        }
        Err(error) => Err(error.into()),
    }
}

/// False if the connection is broken.
async fn send(output: &mut (impl AsyncWrite + Unpin), mut answer: Frame) -> Result<bool, Closing> {
    let sent = timeout(IDLE, output.write_all_buf(&mut answer)).await;
    Ok(sent.map_err(|_| Closing::Idle)?.is_ok())
}
