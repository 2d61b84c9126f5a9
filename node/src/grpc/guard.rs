//! Stands before every client's call: logs it in before its body is read, and has it metered.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use stamplog_proto::v1::{Error, ErrorCode};
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::codegen::http::header::AUTHORIZATION;
use tonic::codegen::http::request::Parts;
use tonic::codegen::http::{Request, Response};

use super::visitor::Visitor;
use super::{Gate, meter};
use crate::broker::{Broker, Caller, Credentials, Visit};

/// They tell nothing that the binary does not, and probes and tools expect to need no login.
const OPEN_SERVICES: [&str; 2] = ["/grpc.health.", "/grpc.reflection."];

#[derive(Clone)]
pub(super) struct Guard<S> {
    pub(super) gate: Arc<Gate>,
    pub(super) inner: S,
}

impl<S> Service<Request<Body>> for Guard<S>
where
    S: Service<Request<Body>, Response = Response<Body>> + Clone + Send + 'static,
    S::Future: Send,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Body>, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (Self { gate, mut inner }, (mut head, body)) = (self.clone(), request.into_parts());
        let visitor = head.extensions.remove::<Option<Arc<Visitor>>>().flatten();
        let visitor = visitor.expect("only clients' connections are guarded");
        let (unread, mut visit) =
            (visitor.open_body(), Visit::new(Caller::Anonymous, &visitor.account));
        visit.call.grow(Visit::CALL_BYTES);
        Box::pin(async move {
            visit.caller = match admit(&gate, &visitor, &head).await {
                Ok(caller) => caller,
                Err(error) => return Ok(Status::from(error).into_http()),
            };
            let visit = Arc::new(visit);
            head.extensions.insert(visit.clone());
            let request = Request::from_parts(head, meter::request(body, unread, visit.clone()));
            Ok(inner.call(request).await?.map(|body| meter::response(body, visit)))
        })
    }
}

async fn admit(gate: &Gate, visitor: &Visitor, head: &Parts) -> Result<Caller, Error> {
    visitor.refusal.clone().map_or(Ok(()), Err)?;
    if visitor.account.is_overwhelmed() {
        let why = format!("node {} has no memory left for requests", gate.context.id());
        return Err(Error::new(ErrorCode::Unavailable, why));
    }
    visitor.account.wait_for_call().await;
    let Some(authorization) = head.headers.get(AUTHORIZATION).map(|it| it.as_bytes()) else {
        let is_open = OPEN_SERVICES.iter().any(|it| head.uri.path().starts_with(it));
        let verdict = if is_open { Ok(()) } else { Broker::check_anonymous(&gate.context.config) };
        return verdict.map(|()| Caller::Anonymous);
    };
    let broker = gate.broker()?;
    if let Some(caller) = visitor.recall(authorization).filter(|&it| broker.last_permit(it).is_ok())
    {
        return Ok(caller);
    }
    let credentials = Credentials::parse(authorization)?;
    let caller = Box::pin(broker.log_in(visitor.account.from, &credentials)).await?;
    visitor.remember(authorization, caller);
    Ok(caller)
}
