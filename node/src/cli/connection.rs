//! From `--url` to a client.

use std::sync::Arc;

use stamplog_client::transport::System;
use stamplog_client::{Client, ConnectionString, Error, ErrorKind};

use super::failure::{Failure, Result};

/// Not left to clap, whose message would repeat any password in the text.
pub(super) fn parse(url: &str) -> Result<ConnectionString> {
    url.parse().map_err(|error| Failure::usage(format!("in --url or STAMPLOG_URL: {error}")))
}

pub(super) async fn try_connect(url: &ConnectionString) -> Result<Client, Error> {
    Client::connect_with(url.clone(), Arc::new(System)).await
}

pub(super) async fn connect(url: &ConnectionString) -> Result<Client> {
    try_connect(url).await.map_err(|error| match error.kind() {
        ErrorKind::Invalid => Failure::usage(format!("in --url or STAMPLOG_URL: {error}")),
        _ => Failure::failed(format!(
            "{error}; start a cluster with `stamplog dev`, or name one with --url or STAMPLOG_URL"
        )),
    })
}
