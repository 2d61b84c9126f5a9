//! The HTTP listener: probes, metrics, JSON and the console. It translates, and nothing else.
//!
//! `connection` serves one client, `guard` keeps other sites' pages away, and `routes` lists what
//! there is. A handler reaches the broker only through a `call`, which has logged in.

mod body;
mod call;
mod cluster;
mod connection;
mod console;
mod groups;
mod guard;
mod health;
mod metrics;
mod records;
mod refusal;
mod routes;
mod settings;
mod sites;
mod socket;
mod topics;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use stamplog_proto::v1::Error;
use tokio_util::sync::CancellationToken;

use crate::context::Context;
use crate::gate::Gate;
use crate::memory::Account;
use crate::security::Protocol;
use crate::{Listener, door};

/// What the requests of one connection share.
struct Visitor {
    site: Arc<Site>,
    account: Arc<Account>,
    /// The only answer that it gets.
    refusal: Option<Error>,
    has_logged_in: AtomicBool,
}

/// What all connections share.
struct Site {
    context: Arc<Context>,
    gate: Arc<Gate>,
    /// The node is handing its primaries over.
    stopping: CancellationToken,
}

/// Serves clients until `close`, and then until their requests are answered.
pub(crate) async fn serve(
    gate: Arc<Gate>,
    listener: Listener,
    stopping: CancellationToken,
    close: CancellationToken,
) {
    let context = gate.context.clone();
    let site = Arc::new(Site { context: context.clone(), gate, stopping });
    let router = routes::router();
    let serve = |guest| connection::serve(site.clone(), router.clone(), guest, close.clone());
    door::host(&context, (listener, Protocol::Http), &close, serve).await;
}
