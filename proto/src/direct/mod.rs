//! Carries the messages of the calls that hold record batches past tonic's buffers.
//!
//! tonic copies every message into one piece of memory, on its way out and again on its way in.
//! Here a large `bytes` field leaves as an HTTP/2 frame of its own, and arrives as a slice of what
//! was read from the socket. The wire format is plain gRPC, so either end can do without this.
//!
//! tonic still routes such a call and reports its errors. The real body travels around it in the
//! call's extensions, and [`Server`] and [`Channel`] exchange it for the stand-in that tonic sees.

mod inbound;
mod outbound;
mod pieces;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use prost::Message;
use tonic::body::Body;
use tonic::codegen::tokio_stream::{self, Stream};
use tonic::codegen::{BoxFuture, Service, http};
use tonic::server::NamedService;
use tonic::{Extensions, Status};

pub use inbound::Inbound;

use crate::limits::Counted;

/// Less than this is copied: that is cheaper than a frame and a system call of its own.
const LARGE_BYTES: usize = 64 << 10;

/// A body on its way around tonic.
#[derive(Clone)]
struct Held(Arc<Mutex<Body>>);

fn hold(extensions: &mut Extensions, body: Body) {
    extensions.insert(Held(Arc::new(Mutex::new(body))));
}

fn release(extensions: &mut Extensions) -> Option<Body> {
    extensions.remove::<Held>().map(|Held(body)| std::mem::take(&mut *body.lock().unwrap()))
}

/// Asks a [`Channel`] to hold the response's body.
#[derive(Clone)]
struct HoldResponse;

/// A streaming request, for a client on a [`Channel`].
pub fn send<M: Message + 'static>(
    messages: impl Stream<Item = M> + Send + 'static,
) -> tonic::Request<tokio_stream::Empty<M>> {
    let mut request = tonic::Request::new(tokio_stream::empty());
    hold(request.extensions_mut(), outbound::request(messages));
    request
}

/// The messages of the streaming request that a [`Server`] was made for, of at most `limit` bytes each.
///
/// # Panics
///
/// If the request is of another call.
pub fn receive<M: Message + Counted + Default>(
    mut request: tonic::Request<tonic::Streaming<M>>,
    limit: usize,
) -> Inbound<M> {
    Inbound::of_request(release(request.extensions_mut()).expect("the server holds it"), limit)
}

/// A unary response, for a service behind a [`Server`].
pub fn answer<M: Message + Default + 'static>(message: M) -> tonic::Response<M> {
    let mut response = tonic::Response::new(M::default());
    hold(response.extensions_mut(), outbound::response(message));
    response
}

/// A unary request, for a client on a [`Channel`]. Give its response to [`take_answer`].
pub fn ask<M>(message: M) -> tonic::Request<M> {
    let mut request = tonic::Request::new(message);
    request.extensions_mut().insert(HoldResponse);
    request
}

/// The answer to an [`ask`], of at most `limit` bytes.
pub async fn take_answer<M: Message + Counted + Default>(
    mut response: tonic::Response<M>,
    limit: usize,
) -> Result<M, Status> {
    let Some(body) = release(response.extensions_mut()) else { return Ok(response.into_inner()) };
    let mut messages = Inbound::of_response(body, limit);
    let answer = messages.message().await?.ok_or_else(|| Status::internal("there is no answer"))?;
    // The status follows the message.
    match messages.message().await? {
        None => Ok(answer),
        Some(_) => Err(Status::internal("there is more than one answer")),
    }
}

/// Wraps a generated server, for [`receive`] and [`answer`].
#[derive(Clone, Debug)]
pub struct Server<S> {
    inner: S,
    path: Arc<str>,
}

impl<S: NamedService> Server<S> {
    /// The handler of `method` must [`receive`] its request.
    pub fn new(inner: S, method: &str) -> Self {
        Self { inner, path: format!("/{}/{method}", S::NAME).into() }
    }
}

impl<S: NamedService> NamedService for Server<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<http::Request<Body>> for Server<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>>,
    S::Future: Send + 'static,
{
    type Response = http::Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<Self::Response, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        if request.uri().path() == &*self.path {
            let body = std::mem::take(request.body_mut());
            hold(request.extensions_mut(), body);
        }
        let response = self.inner.call(request);
        Box::pin(async move {
            let mut response = response.await?;
            if let Some(body) = release(response.extensions_mut()) {
                *response.body_mut() = body;
            }
            Ok(response)
        })
    }
}

/// Wraps a channel, for [`send`] and [`ask`].
#[derive(Clone, Debug)]
pub struct Channel {
    inner: tonic::transport::Channel,
    authorization: Option<http::HeaderValue>,
}

impl Channel {
    /// One whose calls have no credentials.
    pub fn new(inner: tonic::transport::Channel) -> Self {
        Self { inner, authorization: None }
    }

    /// Gives each call this `authorization`.
    pub fn authorized(self, authorization: Option<http::HeaderValue>) -> Self {
        Self { authorization, ..self }
    }
}

impl Service<http::Request<Body>> for Channel {
    type Response = http::Response<Body>;
    type Error = tonic::transport::Error;
    type Future = BoxFuture<Self::Response, Self::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        if let Some(body) = release(request.extensions_mut()) {
            *request.body_mut() = body;
        }
        let holds_response = request.extensions_mut().remove::<HoldResponse>().is_some();
        if let Some(value) = &self.authorization {
            request.headers_mut().insert(http::header::AUTHORIZATION, value.clone());
        }
        let response = self.inner.call(request);
        Box::pin(async move {
            let mut response = response.await?;
            // What is not gRPC is left for tonic to explain.
            if holds_response && response.status() == http::StatusCode::OK {
                let body = std::mem::replace(response.body_mut(), outbound::response(()));
                hold(response.extensions_mut(), body);
            }
            Ok(response)
        })
    }
}
