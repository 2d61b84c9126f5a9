//! Every route behind a login. `GET /api` lists them, and a test tries each as the wrong user.

use axum::Router;
use axum::http::{Method, StatusCode};
use axum::routing::{MethodFilter, MethodRouter, get, on};

use super::refusal::{Refusal, not_found};
use super::{cluster, console, groups, health, metrics, records, topics};

type Route = (Method, &'static str, fn(MethodFilter) -> MethodRouter);

macro_rules! routes {
    ($($method:ident $path:literal => $handler:expr;)*) => {
        &[$((Method::$method, $path, |filter| on(filter, $handler))),*]
    };
}

const ROUTES: &[Route] = routes! {
    GET "/metrics" => metrics::show;
    GET "/api" => |call| cluster::about(call, list());
    GET "/api/cluster" => cluster::status;
    GET "/api/activity" => cluster::activity;
    GET "/api/lags" => cluster::lags;
    GET "/api/streams" => topics::list_streams;
    POST "/api/streams" => topics::create_stream;
    DELETE "/api/streams/{stream}" => topics::delete_stream;
    GET "/api/topics" => topics::list;
    POST "/api/topics" => topics::create;
    GET "/api/topics/{stream}/{topic}" => topics::describe;
    PATCH "/api/topics/{stream}/{topic}" => topics::alter;
    DELETE "/api/topics/{stream}/{topic}" => topics::delete;
    POST "/api/topics/{stream}/{topic}/scale" => topics::scale;
    GET "/api/topics/{stream}/{topic}/records" => records::read;
    POST "/api/topics/{stream}/{topic}/records" => records::write;
    GET "/api/groups" => groups::list;
    GET "/api/group" => groups::describe;
    DELETE "/api/group" => groups::delete;
    POST "/api/group/seek" => groups::seek;
};

/// Each as `METHOD PATH`.
fn list() -> Vec<String> {
    ROUTES.iter().map(|(method, path, _)| format!("{method} {path}")).collect()
}

pub(super) fn router() -> Router {
    let open = Router::new()
        .route("/health/live", get(health::live))
        .route("/health/ready", get(health::ready))
        .route("/", get(console::file))
        .route("/console/{*file}", get(console::file));
    let add = |router: Router, (method, path, handler): &Route| {
        router.route(path, handler(method.clone().try_into().expect("it is a usual method")))
    };
    let wrong_method =
        "this path does not take that method; the header Allow has those that it does";
    ROUTES.iter().fold(open, add).fallback(async || not_found()).method_not_allowed_fallback(
        async move || Refusal::new(StatusCode::METHOD_NOT_ALLOWED, wrong_method),
    )
}
