//! The probes. They need no login, and so say no more than yes or no.

use std::sync::Arc;

use axum::Extension;
use axum::http::StatusCode;

use super::Visitor;

type Verdict = (StatusCode, &'static str);

/// A node that is starting is alive: it may wait long for its peers, or read many logs.
pub(super) async fn live(Extension(visitor): Extension<Arc<Visitor>>) -> Verdict {
    let site = &visitor.site;
    match site.stopping.is_cancelled() || site.gate.opened().is_none_or(|broker| broker.is_alive())
    {
        true => (StatusCode::OK, "live\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not live\n"),
    }
}

pub(super) async fn ready(Extension(visitor): Extension<Arc<Visitor>>) -> Verdict {
    let site = &visitor.site;
    match site.gate.opened().filter(|broker| !site.stopping.is_cancelled() && broker.is_alive()) {
        Some(broker) if broker.has_caught_up().await => (StatusCode::OK, "ready\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}
