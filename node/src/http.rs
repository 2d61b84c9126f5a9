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

use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::context::Context;
use crate::grpc::Gate;
use crate::security::Protocol;
use crate::{Listener, door};

/// What all connections share.
struct Site {
    context: Arc<Context>,
    gate: Arc<Gate>,
    /// The node is handing its primaries over.
    stopping: CancellationToken,
}

/// Serves clients until `close`, and then until their requests are answered.
pub(crate) async fn serve(
    context: Arc<Context>,
    gate: Arc<Gate>,
    listener: Listener,
    stopping: CancellationToken,
    close: CancellationToken,
) {
    let (site, router) =
        (Arc::new(Site { context: context.clone(), gate, stopping }), routes::router());
    let (mut guests, connections) =
        (pin!(door::admit(context.clone(), listener, Protocol::Http)), TaskTracker::new());
    while let Some(Some(guest)) = close.run_until_cancelled(guests.next()).await {
        let serving = connection::serve(site.clone(), router.clone(), guest, close.clone());
        context.spawn(connections.track_future(serving));
    }
    connections.close();
    connections.wait().await;
}
