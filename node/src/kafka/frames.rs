//! Requests from a socket and answers to it, each charged to the connection while it is in memory.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::ready;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use stamplog_proto::kafka::{Api, Call, DecodeError, Frame, ProduceRequest};
use stamplog_proto::v1::Error;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::directions::CutOff;
use crate::Config;
use crate::memory::{Account, Lease, Side};

/// Kafka's own default, which some clients fill with the batches of many partitions.
const MAX_PRODUCE_BYTES: usize = 100 << 20;
const MAX_OTHER_BYTES: usize = 8 << 20;

/// How much of a request's length is believed before its bytes have come, or before a login.
pub(super) const FIRST_BYTES: usize = 64 << 10;

/// How long a client may take to send its next request, or to take an answer. As in Kafka.
pub(super) const IDLE: Duration = Duration::from_secs(600);

/// Why a connection is closed.
#[derive(Debug, thiserror::Error)]
pub(super) enum Closing {
    #[error(transparent)]
    Broken(#[from] io::Error),
    #[error("it has been idle for too long")]
    Idle,
    #[error("a request claims {length} bytes, and the limit is {limit}{hint}")]
    Length { length: i32, limit: usize, hint: &'static str },
    #[error(transparent)]
    Request(#[from] DecodeError),
    #[error("a write with acks=0 failed: {0}")]
    Unacknowledged(String),
    #[error(transparent)]
    CutOff(#[from] CutOff),
    #[error("it sent {0} before a login; set its security.protocol to SASL_SSL or SASL_PLAINTEXT")]
    NoLogin(&'static str),
    #[error("{0}")]
    Access(String),
}

impl From<Error> for Closing {
    fn from(error: Error) -> Self {
        Self::Access(error.message)
    }
}

/// The longest write, and the longest of all other requests.
#[derive(Clone, Copy)]
pub(super) struct Lengths(usize, usize);

impl Lengths {
    pub(super) const BEFORE_LOGIN: Self = Self(FIRST_BYTES, FIRST_BYTES);

    pub(super) fn of(config: &Config) -> Self {
        Self(MAX_PRODUCE_BYTES.min(config.shares().largest_request()), MAX_OTHER_BYTES)
    }
}

/// A request, not yet decoded.
pub(super) struct Received {
    pub(super) api: &'static Api,
    pub(super) frame: Bytes,
    pub(super) lease: Lease,
}

pub(super) async fn receive(
    input: &mut (impl AsyncRead + Unpin),
    account: &Arc<Account>,
    Lengths(write, other): Lengths,
) -> Result<Received, Closing> {
    let claimed = input.read_i32().await?;
    within(claimed, write)?;
    let key = input.read_i16().await?;
    let api = Api::with_key(key).ok_or(DecodeError::UnknownApi(key))?;
    let length = within(claimed, if api == ProduceRequest::API { write } else { other })?;

    let (mut frame, lease) =
        (Vec::with_capacity(length.min(FIRST_BYTES)), account.lease(Side::Requests));
    frame.put_i16(key);
    while frame.len() < length {
        // Generous steps, so that a usual request is moved once at most, and only its beginning.
        if frame.len() == frame.capacity() {
            frame.reserve_exact((length - frame.len()).min(16 * frame.len()));
        }
        let read = poll_fn(|cx| {
            let wanted = ready!(account.poll_room(cx)).min(length - frame.len());
            pin!(input.read_buf(&mut (&mut frame).limit(wanted))).poll(cx)
        });
        match read.await? {
            0 => return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
            read => {
                lease.grow(read);
                account.on_moved(Side::Requests, read);
            }
        }
    }
    Ok(Received { api, frame: frame.into(), lease })
}

pub(super) fn within(claimed: i32, limit: usize) -> Result<usize, Closing> {
    let length = usize::try_from(claimed).ok().filter(|length| (2..=limit).contains(length));
    length.ok_or_else(|| Closing::Length { length: claimed, limit, hint: hint(claimed) })
}

/// The first bytes of another protocol read as an absurd length.
fn hint(length: i32) -> &'static str {
    match &length.to_be_bytes() {
        [0x16, 3, ..] => "; the client seems to use TLS",
        b"PRI " | b"GET " | b"POST" => "; the client seems to use gRPC or HTTP",
        _ => "",
    }
}

/// `lease` has the answer's records, if any. False if the connection is broken.
pub(super) async fn send(
    output: &mut (impl AsyncWrite + Unpin),
    mut answer: Frame,
    lease: &Lease,
) -> Result<bool, Closing> {
    // All of it until the end, since its pieces share their buffers.
    lease.grow_to(answer.remaining());
    let write = async {
        while answer.has_remaining() {
            match output.write_buf(&mut answer).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => lease.account.on_moved(Side::Answers, written),
            }
        }
        output.flush().await
    };
    Ok(timeout(IDLE, write).await.map_err(|_| Closing::Idle)?.is_ok())
}
