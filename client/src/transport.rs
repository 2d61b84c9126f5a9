//! Connections, and all else that the client takes from the world around it.
//!
//! Apart from tokio's timers and tasks, the client reaches the network, the clock and randomness
//! only through an [`Environment`]. A simulator supplies its own, and can then replay a run.

pub mod tls;

use std::io;
use std::sync::Once;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub use futures_util::future::BoxFuture;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tonic::transport::{Channel, Endpoint};

/// A full batch travels as one frame, not as sixteen.
const FRAME_BYTES: u32 = 1 << 20;
const STREAM_WINDOW_BYTES: u32 = 16 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;

/// A connection with open calls is pinged after this much silence.
const PING_AFTER: Duration = Duration::from_secs(1);
/// Long enough for a ping to wait behind a whole frame on a slow link.
const PING_TIMEOUT: Duration = Duration::from_secs(3);

/// A connection.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// The network, the wall clock and randomness.
pub trait Environment: Send + Sync + 'static {
    /// Opens a connection to `HOST:PORT`.
    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Io>>>;

    /// Milliseconds since 1970.
    fn now_ms(&self) -> i64;

    /// A random number that nobody can predict. Tokens, salts and nonces are made of these.
    fn random(&self) -> u64;

    /// Starts a job that keeps a processor busy for a while. By default it runs at once, on the
    /// caller's thread, which a simulation can replay.
    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        job();
    }
}

/// The real world: TCP, the system's clock and randomness, and tokio's threads.
#[derive(Clone, Copy, Debug, Default)]
pub struct System;

impl Environment for System {
    fn connect(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Io>>> {
        keep_freed_buffers();
        let address = address.to_owned();
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as Box<dyn Io>)
        })
    }

    fn now_ms(&self) -> i64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(job);
    }
}

/// Makes glibc's allocator keep up to 8 MiB of freed memory in each of its heaps.
///
/// It keeps twice the largest block that it has seen freed. With a few batches in flight that is
/// too little: their memory goes back to the system, and the page faults of the next batches then
/// cost more than all other work on them. The block here is never touched.
pub fn keep_freed_buffers() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| drop(std::hint::black_box(Vec::<u8>::with_capacity(4 << 20))));
}

/// Why a connection could not be opened.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot connect to {address}: {cause}")]
pub struct ConnectError {
    address: String,
    cause: String,
    /// Another attempt would fail in the same way.
    pub(crate) is_lasting: bool,
}

/// Makes a channel to `HOST:PORT` of what `connect` opens within `timeout`, with HTTP/2 set up for
/// large messages.
///
/// A connection that has open calls and stays silent for about four seconds is closed, which
/// fails them. After a connection has closed, the channel's next call dials again.
pub async fn open_channel<F>(
    address: &str,
    timeout: Duration,
    connect: impl Fn() -> F + Send + 'static,
) -> Result<Channel, ConnectError>
where
    F: Future<Output = io::Result<Box<dyn Io>>> + Send + 'static,
{
    let failed = |error: tonic::transport::Error| {
        let first: &(dyn std::error::Error + 'static) = &error;
        std::iter::successors(Some(first), |error| error.source())
            .find_map(|error| error.downcast_ref::<ConnectError>().cloned())
            .unwrap_or_else(|| ConnectError {
                address: address.into(),
                cause: root_cause(first),
                is_lasting: false,
            })
    };
    let endpoint = Endpoint::from_shared(format!("http://{address}"))
        .map_err(failed)?
        .max_frame_size(FRAME_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .http2_keep_alive_interval(PING_AFTER)
        .keep_alive_timeout(PING_TIMEOUT)
        // h2 expires its memory of cancelled calls by the real clock, which would leak into a
        // simulation. Without that memory it answers a late frame with a second reset.
        .http2_max_concurrent_reset_streams(0)
        // Each of those counts as an error, and 1,024 of them would end the connection.
        .http2_max_local_error_reset_streams(None);

    let target = address.to_owned();
    let connector = tower::service_fn(move |_| dial(connect(), target.clone(), timeout));
    endpoint.connect_with_connector(connector).await.map_err(failed)
}

async fn dial(
    connecting: impl Future<Output = io::Result<Box<dyn Io>>>,
    address: String,
    timeout: Duration,
) -> Result<TokioIo<Box<dyn Io>>, ConnectError> {
    let (cause, is_lasting) = match tokio::time::timeout(timeout, connecting).await {
        Ok(Ok(io)) => return Ok(TokioIo::new(io)),
        Ok(Err(error)) => (root_cause(&error), error.kind() == io::ErrorKind::InvalidData),
        Err(_) => (format!("no answer within {}", humantime::format_duration(timeout)), false),
    };
    Err(ConnectError { address, cause, is_lasting })
}

/// The innermost error's text. The outer ones say no more than "transport error".
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
