//! A request whose caller has logged in, where that is needed.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, RawPathParams, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use stamplog_proto::v1::{Error, ErrorCode};

use super::Visitor;
use super::refusal::{Refusal, invalid};
use crate::broker::{Broker, Caller, Credentials, Permit, Rule, Visit};
use crate::context::Context;

pub(super) const JSON: &str = "application/json";

pub(super) type Answer = Result<Response, Refusal>;

pub(super) struct Call {
    pub(super) context: Arc<Context>,
    pub(super) broker: Arc<Broker>,
    pub(super) visit: Arc<Visit>,
    pub(super) head: Parts,
    /// Locked only so that a call can be shared.
    pub(super) body: Mutex<Body>,
    /// The path's variable parts, joined by slashes.
    pub(super) name: String,
}

/// The query of a route that takes none.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Nothing {}

impl<S: Send + Sync> FromRequest<S> for Call {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let (mut head, body) = request.into_parts();
        let visitor = head.extensions.remove::<Arc<Visitor>>().expect("the guard gives each one");
        let (context, account) = (visitor.site.context.clone(), &visitor.account);
        account.wait_for_call().await;
        let broker = visitor.site.gate.broker()?.clone();
        let caller = match head.headers.get(header::AUTHORIZATION) {
            Some(given) => {
                let credentials = Credentials::parse(given.as_bytes())?;
                let caller = Box::pin(broker.log_in(account.from, &credentials)).await?;
                visitor.has_logged_in.store(true, Relaxed);
                caller
            }
            None if Broker::check_anonymous(&context.config).is_ok() => Caller::Anonymous,
            None => {
                let why = "this cluster needs a login; send `Authorization: Bearer TOKEN`, or \
                           Basic with a user and a password";
                return Err(Error::new(ErrorCode::Unauthenticated, why).into());
            }
        };
        let visit = Arc::new(Visit::new(caller, account));
        visit.call.grow(Visit::CALL_BYTES);
        let parts = RawPathParams::from_request_parts(&mut head, state).await;
        let parts = parts.map_err(|_| invalid("the path is not UTF-8"))?;
        let name = parts.iter().map(|(_, part)| part).collect::<Vec<_>>().join("/");
        Ok(Self { context, broker, visit, head, body: body.into(), name })
    }
}

impl Call {
    pub(super) async fn admit(&self, request: &impl Rule) -> Result<Permit, Error> {
        self.broker.admit(self.visit.caller, request).await
    }

    pub(super) fn query<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        let query = serde_urlencoded::from_str(self.head.uri.query().unwrap_or_default());
        query.map_err(|error| invalid(format!("in the query: {error}")))
    }

    pub(super) fn ok(&self, value: &impl Serialize) -> Answer {
        Ok(self.send(StatusCode::OK, JSON, line(value)))
    }

    pub(super) fn created(&self, value: &Value) -> Answer {
        Ok(self.send(StatusCode::CREATED, JSON, line(value)))
    }

    /// For a list that may be long: only one element at a time is a `Value`.
    pub(super) fn list(&self, elements: impl IntoIterator<Item = Value>) -> Answer {
        let mut text = Vec::new();
        serde_json::Serializer::new(&mut text).collect_seq(elements).expect("it goes to memory");
        text.push(b'\n');
        Ok(self.send(StatusCode::OK, JSON, text))
    }

    /// The body stays charged until the socket has taken all of it.
    pub(super) fn send(&self, status: StatusCode, kind: &'static str, body: Vec<u8>) -> Response {
        self.visit.request.clear();
        self.visit.answer.grow_to(body.capacity());
        let body = Bytes::from_owner(Charged { body, _visit: self.visit.clone() });
        (status, [(header::CONTENT_TYPE, kind)], body).into_response()
    }
}

pub(super) fn line(value: &impl Serialize) -> Vec<u8> {
    let mut text = serde_json::to_vec(value).expect("it goes to memory");
    text.push(b'\n');
    text
}

struct Charged {
    body: Vec<u8>,
    _visit: Arc<Visit>,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}
