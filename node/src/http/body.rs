//! Reads a request's JSON, within the node's budget.

use std::future::poll_fn;

use axum::body::HttpBody;
use axum::http::{StatusCode, header};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use stamplog_proto::v1::{Error, ErrorCode};
use tokio::time::timeout;

use super::call::{Call, JSON};
use super::refusal::{Refusal, invalid};
use crate::memory::Side;

/// The limit on a body that has no records. Larger ones are parsed off the network's threads.
const SMALL_BYTES: usize = 64 << 10;

/// A value of two bytes can take a hundred times that once it is parsed.
const MAX_VALUES: usize = 100_000;
const VALUE_BYTES: usize = 128;

impl Call {
    pub(super) async fn json<T: DeserializeOwned + Send + 'static>(&self) -> Result<T, Refusal> {
        self.json_up_to(SMALL_BYTES).await
    }

    pub(super) async fn json_up_to<T: DeserializeOwned + Send + 'static>(
        &self,
        limit: usize,
    ) -> Result<T, Refusal> {
        let kind = self.head.headers.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
        // No page can send this type to another site without asking it first.
        if !kind
            .and_then(|it| it.split(';').next())
            .is_some_and(|it| it.trim().eq_ignore_ascii_case(JSON))
        {
            let why = "send `Content-Type: application/json`, as curl does with --json";
            return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
        }
        let text = self.read_body(limit).await?;
        let _excuse = self.visit.request.account.excuse();
        let (parsed, values) = match text.len() > SMALL_BYTES {
            true => self.broker.decompressing(move || parse(&text)).await,
            false => parse(&text),
        }?;
        self.visit.request.grow(values * VALUE_BYTES);
        Ok(parsed)
    }

    async fn read_body(&self, limit: usize) -> Result<Vec<u8>, Refusal> {
        let body = std::mem::take(&mut *self.body.lock().unwrap());
        let too_large = || {
            let why = format!("the body is over the limit of {limit} bytes");
            Refusal::from(Error::new(ErrorCode::RecordTooLarge, why))
        };
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let (lease, patience) = (&self.visit.request, self.context.config.security.login_timeout);
        let stalled = |_| {
            Refusal::new(
                StatusCode::REQUEST_TIMEOUT,
                format!("the body has stopped for {patience:?}"),
            )
        };
        let (mut pieces, mut text) = (body.into_data_stream(), Vec::new());
        while !HttpBody::is_end_stream(&pieces) {
            poll_fn(|cx| lease.account.poll_room(cx)).await;
            let Some(piece) = timeout(patience, pieces.next()).await.map_err(stalled)? else {
                break;
            };
            let piece = piece.map_err(|error| invalid(format!("the body is broken: {error}")))?;
            if text.len() + piece.len() > limit {
                return Err(too_large());
            }
            lease.grow(piece.len());
            lease.account.on_moved(Side::Requests, piece.len());
            text.extend_from_slice(&piece);
        }
        Ok(text)
    }
}

/// Also gives how many values it has.
fn parse<T: DeserializeOwned>(text: &[u8]) -> Result<(T, usize), Refusal> {
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    // Serde would take an array for the fields in their order.
    if !text.trim_ascii_start().starts_with(b"{") {
        return Err(invalid("the body is not a JSON object"));
    }
    let values = count_values(text);
    if values > MAX_VALUES {
        let why = format!("the body has over {MAX_VALUES} JSON values; split it");
        return Err(Error::new(ErrorCode::LimitExceeded, why).into());
    }
    let parsed = serde_json::from_slice(text);
    Ok((parsed.map_err(|error| invalid(format!("in the body: {error}")))?, values))
}

/// Each value within another follows a bracket or a comma.
fn count_values(text: &[u8]) -> usize {
    let (mut bytes, mut is_quoted, mut count) = (text.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            b'\\' => _ = bytes.next(),
            b'{' | b'[' | b',' if !is_quoted => count += 1,
            _ => {}
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_quoted_is_one_value() {
        assert_eq!(count_values(br#"{"a":[1,2],"b":"[,{\",\\","c":3}"#), 5);
    }
}
