//! An error as an HTTP answer.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use stamplog_proto::v1::{Error, ErrorCode};
use tonic::{Code, Status};

pub(super) struct Refusal {
    pub(super) status: StatusCode,
    /// The answer's field `error`.
    pub(super) error: Value,
}

impl Refusal {
    /// For a mistake that only HTTP can have.
    pub(super) fn new(status: StatusCode, why: impl Into<String>) -> Self {
        Self { status, ..invalid(why) }
    }
}

pub(super) fn not_found() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "there is no such path; GET /api lists the routes")
}

pub(super) fn invalid(why: impl Into<String>) -> Refusal {
    Error::new(ErrorCode::InvalidArgument, why).into()
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let (code, start_offset, end_offset) = (error.code(), error.start_offset, error.end_offset);
        // That also cuts a message which quotes a long request.
        let grpc = Status::from(error);
        let status = match (code, grpc.code()) {
            (ErrorCode::RecordTooLarge, _) => StatusCode::PAYLOAD_TOO_LARGE,
            (ErrorCode::DiskFull, _) => StatusCode::INSUFFICIENT_STORAGE,
            (_, Code::InvalidArgument | Code::ResourceExhausted) => StatusCode::BAD_REQUEST,
            (_, Code::Unauthenticated) => StatusCode::UNAUTHORIZED,
            (_, Code::PermissionDenied) => StatusCode::FORBIDDEN,
            (_, Code::NotFound) => StatusCode::NOT_FOUND,
            (_, Code::AlreadyExists | Code::FailedPrecondition | Code::Aborted) => {
                StatusCode::CONFLICT
            }
            (_, Code::OutOfRange) => StatusCode::RANGE_NOT_SATISFIABLE,
            (_, Code::Unavailable) => StatusCode::SERVICE_UNAVAILABLE,
            // Not 503, which proxies take as leave to retry.
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let name = code.as_str_name().trim_start_matches("ERROR_CODE_").to_ascii_lowercase();
        let mut error = json!({"code": name, "message": grpc.message()});
        if let Some(start_offset) = start_offset {
            error["start_offset"] = start_offset.into();
        }
        if code == ErrorCode::OffsetConflict {
            error["end_offset"] = end_offset.into();
        }
        Self { status, error }
    }
}

/// The client's types refuse an answer that is malformed.
impl From<stamplog_client::Error> for Refusal {
    fn from(error: stamplog_client::Error) -> Self {
        Error::new(ErrorCode::Damaged, error.to_string()).into()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let body = format!("{}\n", json!({"error": self.error}));
        let mut response =
            (self.status, [(header::CONTENT_TYPE, "application/json")], body).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            // Not `Basic`, or a browser would keep the password, and add it to any page's requests.
            let challenge = HeaderValue::from_static("Bearer realm=\"stamplog\"");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}
