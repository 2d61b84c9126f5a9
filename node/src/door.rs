//! What every client's connection passes before a listener sees it: the limit on their number, and TLS.

use std::future::ready;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use stamplog_client::transport::Io;
use stamplog_client::transport::tls::{self, ReadAhead};
use stamplog_proto::v1::{Error, ErrorCode};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::context::Context;
use crate::memory::Account;
use crate::security::Protocol;
use crate::{Accepted, Listener};

/// How long a refused client has to ask, and to hear why.
const REFUSAL_TIME: Duration = Duration::from_secs(2);

/// A client's connection.
pub(crate) struct Guest {
    pub(crate) io: Box<dyn Io>,
    pub(crate) account: Arc<Account>,
    /// It is closed then, unless it has logged in or, if it need not, has begun to speak.
    pub(crate) deadline: Instant,
    pub(crate) needs_login: bool,
    /// The only answer that it gets.
    pub(crate) refusal: Option<Error>,
    /// Ends it with a reset. franz-go takes a plain close before its first answer for a wrong
    /// setting, and fails its records instead of trying another node.
    pub(crate) breaks: Arc<AtomicBool>,
    pub(crate) seat: OwnedSemaphorePermit,
}

pub(crate) fn admit(
    context: Arc<Context>,
    listener: Listener,
    protocol: Protocol,
) -> impl Stream<Item = Guest> {
    let greet = move |accepted| Box::pin(greet(context.clone(), accepted, protocol));
    // The seats bound them.
    listener.accept().map(greet).buffer_unordered(usize::MAX).filter_map(ready)
}

/// Gives each guest a task until `close`, and then waits for those to end.
pub(crate) async fn host<F: Future<Output = ()> + Send + 'static>(
    context: &Arc<Context>,
    (listener, protocol): (Listener, Protocol),
    close: &CancellationToken,
    serve: impl Fn(Guest) -> F,
) {
    let (mut guests, tasks) =
        (pin!(admit(context.clone(), listener, protocol)), TaskTracker::new());
    while let Some(Some(guest)) = close.run_until_cancelled(guests.next()).await {
        context.spawn(tasks.track_future(serve(guest)));
    }
    tasks.close();
    tasks.wait().await;
}

async fn greet(context: Arc<Context>, accepted: Accepted, protocol: Protocol) -> Option<Guest> {
    let Accepted { io, from, breaks } = accepted;
    let (Context { seats, config, .. }, now) = (&*context, Instant::now());
    let complain =
        |why: &str| seats.complaints.log(format_args!("refused a client at {from}: {why}"));
    let (seat, mut refusal) = match seats.take() {
        Some(seat) => (seat, None),
        None => {
            let (id, most) = (config.id, config.max_connections);
            let why = format!(
                "node {id} has {most} connections; close some, or raise its max-connections"
            );
            complain(&why);
            breaks.store(protocol == Protocol::Kafka, Relaxed);
            let seat = seats.take_for_refusal()?;
            (seat, Some(Error::new(ErrorCode::Unavailable, why)))
        }
    };
    let deadline = |refusal: &Option<_>| match refusal {
        Some(_) => now + REFUSAL_TIME,
        None => now + config.security.login_timeout,
    };
    let io: Box<dyn Io> = match &context.tls {
        None => io,
        Some(own) => {
            let mut io = ReadAhead::new(io);
            if timeout_at(deadline(&refusal), io.begins_tls()).await.ok()?.ok()? {
                let secured = timeout_at(deadline(&refusal), tls::accept(own.server(protocol), io));
                let failed = |error: &_| complain(&format!("the TLS handshake failed: {error}"));
                Box::new(secured.await.ok()?.inspect_err(failed).ok()?)
            } else {
                let why = match protocol {
                    Protocol::Http => "the node speaks only TLS; use https://",
                    _ => {
                        "the node speaks only TLS; add tls=true or ca=FILE to the connection string"
                    }
                };
                complain(if protocol == Protocol::Kafka { "it does not use TLS" } else { why });
                refusal = Some(Error::new(ErrorCode::InvalidArgument, why));
                Box::new(io)
            }
        }
    };
    let (deadline, needs_login) = (deadline(&refusal), config.security.auth || refusal.is_some());
    Some(Guest {
        io,
        account: context.memory.open_account(from),
        deadline,
        needs_login,
        refusal,
        breaks,
        seat,
    })
}
