//! One client's connection. It speaks HTTP/1.1, so it has one request at a time.

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::time::{sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::socket::Socket;
use super::{Site, Visitor, guard};
use crate::door::Guest;

/// The limit on a request's line and headers, and the most that is read ahead of its handler.
const HEAD_BYTES: usize = 32 << 10;

/// For the request that is under way when a stranger's time is up.
const GRACE: Duration = Duration::from_secs(3);

pub(super) async fn serve(site: Arc<Site>, router: Router, guest: Guest, close: CancellationToken) {
    let Guest { io, account, deadline, needs_login, refusal, seat: _seat, .. } = guest;
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(site.context.config.security.login_timeout)
        .max_buf_size(HEAD_BYTES)
        .keep_alive(refusal.is_none())
        // Otherwise an answer is copied, and the copy is charged to nobody.
        .writev(true);
    let visitor =
        Arc::new(Visitor { site, account: account.clone(), refusal, has_logged_in: false.into() });
    let service = service_fn(|request: Request<Incoming>| {
        let answer = guard::answer(visitor.clone(), router.clone(), request.map(Body::new));
        async move { Ok::<_, Infallible>(answer.await) }
    });
    let socket = TokioIo::new(Socket::new(io, account.clone()));
    let mut connection = pin!(builder.serve_connection(socket, service));
    let if_stranger = async || {
        if !needs_login || visitor.has_logged_in.load(Relaxed) {
            pending::<()>().await;
        }
    };
    let life = async {
        tokio::select! {
            biased;
            _ = connection.as_mut() => return,
            () = close.cancelled() => {}
            () = async { sleep_until(deadline).await; if_stranger().await } => {}
        }
        connection.as_mut().graceful_shutdown();
        tokio::select! {
            biased;
            _ = connection => {}
            () = async { sleep(GRACE).await; if_stranger().await } => {}
        }
    };
    tokio::select! {
        biased;
        () = poll_fn(|cx| account.poll_closed(cx)) => {}
        () = life => {}
    }
}
