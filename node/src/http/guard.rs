//! Stands before every request. A browser lets any page send one, so this refuses those of other
//! sites, and tells the browser what the console's own page may do.

use std::fmt::Write;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use stamplog_proto::v1::{Error, ErrorCode};
use tower::ServiceExt;

use super::Visitor;
use super::refusal::Refusal;
use super::sites;
use crate::context::Context;

/// No inline code, nothing from elsewhere, and no text that becomes markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'; connect-src 'self'";

const EVERY_ANSWER: [(&str, &str); 5] = [
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("vary", "origin"),
];

const PREFLIGHT: [(HeaderName, &str); 3] = [
    (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, PATCH, DELETE"),
    (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, content-type"),
    (header::ACCESS_CONTROL_MAX_AGE, "600"),
];

pub(super) async fn answer(
    visitor: Arc<Visitor>,
    router: Router,
    mut request: Request,
) -> Response {
    let context = visitor.site.context.clone();
    let is_console =
        |origin: &&HeaderValue| origin.to_str().is_ok_and(|it| sites::is_console(&context, it));
    let console = request.headers().get(header::ORIGIN).filter(is_console).cloned();
    let mut response = match check(&visitor, &request, console.is_some()) {
        Err(error) => Refusal::from(error).into_response(),
        Ok(()) if request.method() == Method::OPTIONS && console.is_some() => {
            (StatusCode::NO_CONTENT, PREFLIGHT).into_response()
        }
        Ok(()) => {
            request.extensions_mut().insert(visitor);
            router.oneshot(request).await.into_response()
        }
    };
    let headers = response.headers_mut();
    for (name, value) in EVERY_ANSWER {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers.extend(console.map(|origin| (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)));
    let is_page = text(headers, "content-type").is_some_and(|it| it.starts_with("text/html"));
    headers.insert(header::CONTENT_SECURITY_POLICY, policy(&context, is_page));
    response
}

fn check(visitor: &Visitor, request: &Request, is_console: bool) -> Result<(), Error> {
    // A node that is merely full must not be taken for dead, and be killed for it.
    let is_watched = matches!(request.uri().path(), "/health/live" | "/health/ready" | "/metrics");
    let is_excused = |error: &Error| is_watched && error.code() == ErrorCode::Unavailable;
    visitor.refusal.clone().filter(|it| !is_excused(it)).map_or(Ok(()), Err)?;
    let (headers, config) = (request.headers(), &visitor.site.context.config);
    let denied = |why| Err(Error::new(ErrorCode::PermissionDenied, why));
    let host = text(headers, "host").unwrap_or_default();
    // With logins, such a page has no credentials to send.
    let is_exposed = !config.security.auth && !request.uri().path().starts_with("/health/");
    if is_exposed && !sites::is_own_host(config, host) {
        return denied(
            "a node without logins answers only under its own names; use its IP address, or set \
             http-advertise to this name",
        );
    }
    // A proxy may have changed the host, and then only the browser can tell.
    let is_own = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host))
            || text(headers, "sec-fetch-site") == Some("same-origin")
    };
    match headers.get(header::ORIGIN) {
        Some(origin) if !is_console && !origin.to_str().is_ok_and(is_own) => {
            denied("pages of other sites may not use this node")
        }
        _ => Ok(()),
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn policy(context: &Context, is_page: bool) -> HeaderValue {
    let mut policy = POLICY.to_owned();
    // A policy has no form for an IPv6 address.
    for (_, origin) in sites::consoles(context).iter().filter(|it| is_page && !it.1.contains('[')) {
        let _ = write!(policy, " {origin}");
    }
    policy.try_into().expect("origins are plain")
}
