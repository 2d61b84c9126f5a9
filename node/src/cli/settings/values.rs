//! Parsers for the kinds of value that only settings have.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::num::{IntErrorKind, ParseIntError};
use std::str::FromStr;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

use super::LogFormat;
use crate::notation::units::parse_duration;
use crate::{Config, Listen};

pub(super) fn number<T: FromStr<Err = ParseIntError>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: ParseIntError| match error.kind() {
        IntErrorKind::PosOverflow => "the number is too large".into(),
        _ => "expected a whole number that is not negative".into(),
    })
}

/// `HOST:PORT`.
pub(super) fn address(text: &str) -> Result<String, String> {
    match text.rsplit_once(':') {
        Some((host, port)) if is_host(host) => match port.parse::<u16>() {
            Ok(1..) => Ok(text.to_owned()),
            _ => Err(format!("{port:?} is not a port; use 1 to 65535")),
        },
        _ => Err("expected HOST:PORT, such as 10.0.0.1:7400 or [::1]:7400".into()),
    }
}

pub(super) fn listen(text: &str) -> Result<Listen, String> {
    match switch(text) {
        Ok(false) => Ok(Listen::Off),
        _ => address(text).map(Listen::At).map_err(|cause| format!("{cause}, or off")),
    }
}

pub(super) fn sync_interval(text: &str) -> Result<Duration, String> {
    match switch(text) {
        Ok(false) => Ok(Config::SYNC_OFF),
        _ => parse_duration(text),
    }
}

pub(super) fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "on" | "yes" => Ok(true),
        "false" | "off" | "no" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

/// `HOST,HOST,...`
pub(super) fn hosts(text: &str) -> Result<Vec<String>, String> {
    let bare = |text: &str| host(text).ok().filter(|host| is_host(host));
    let hosts = text.split(',').map(str::trim).map(bare).collect::<Option<_>>();
    hosts.ok_or_else(|| "expected hosts without ports, such as node3,10.0.0.4".into())
}

/// `HOST` or `HOST:PORT`.
pub(super) fn host(text: &str) -> Result<String, String> {
    if text.parse::<Ipv6Addr>().is_ok() {
        Ok(format!("[{text}]"))
    } else if is_host(text) {
        Ok(text.to_owned())
    } else {
        address(text)
    }
}

fn is_host(text: &str) -> bool {
    match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(inner) => inner.parse::<Ipv6Addr>().is_ok(),
        None => {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        }
    }
}

/// `ID=HOST:PORT,…`.
pub(super) fn peers(text: &str) -> Result<BTreeMap<u32, String>, String> {
    let mut peers = BTreeMap::new();
    for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
        let (id, peer) = entry
            .split_once('=')
            .ok_or_else(|| format!("{entry:?} has no id; write each peer as ID=HOST:PORT"))?;
        let id = number(id.trim()).map_err(|cause| format!("in the id of {entry:?}, {cause}"))?;
        let peer = address(peer.trim()).map_err(|cause| format!("in {entry:?}, {cause}"))?;
        if peers.values().any(|other| *other == peer) {
            return Err(format!("{peer} is listed twice; give each node its own address"));
        }
        if peers.insert(id, peer).is_some() {
            return Err(format!("node {id} is listed twice; give each node its own id"));
        }
    }
    // A list that a script failed to fill must not found a cluster of one.
    if peers.is_empty() {
        return Err("no peer is listed; for a cluster of one, leave the setting out".into());
    }
    Ok(peers)
}

pub(super) fn log_format(text: &str) -> Result<LogFormat, String> {
    match text.to_ascii_lowercase().as_str() {
        "text" => Ok(LogFormat::Text),
        "json" => Ok(LogFormat::Json),
        _ => Err("expected text or json".into()),
    }
}

pub(super) fn log_level(text: &str) -> Result<LevelFilter, String> {
    match text.to_ascii_lowercase().as_str() {
        "off" => Ok(LevelFilter::OFF),
        "error" => Ok(LevelFilter::ERROR),
        "warn" | "warning" => Ok(LevelFilter::WARN),
        "info" => Ok(LevelFilter::INFO),
        "debug" => Ok(LevelFilter::DEBUG),
        "trace" => Ok(LevelFilter::TRACE),
        _ => Err("expected off, error, warn, info, debug or trace".into()),
    }
}
