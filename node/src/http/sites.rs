//! Which host names are this node's, and which web origins are its cluster's consoles.

use std::net::IpAddr;

use stamplog_vsr::NodeId;

use crate::Config;
use crate::config::split_port;
use crate::context::Context;

/// Such as `http://10.0.0.10:7600`, for each node that has been heard to have an HTTP listener.
pub(super) fn consoles(context: &Context) -> Vec<(NodeId, String)> {
    let scheme = if context.tls.is_some() { "https" } else { "http" };
    let address = |node| match node == context.id() {
        true => context.http_address.clone(),
        false => context.liveness.get(node).http_address,
    };
    // They go into a header, where anything else could change its meaning.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:[]".contains(c);
    let origin = |node| {
        let address =
            Some(address(node)).filter(|it| !it.is_empty() && it.chars().all(is_plain))?;
        let default_port = if context.tls.is_some() { ":443" } else { ":80" };
        let address = address.strip_suffix(default_port).unwrap_or(&address);
        Some((node, format!("{scheme}://{}", address.to_ascii_lowercase())))
    };
    context.roster.nodes().into_iter().filter_map(origin).collect()
}

/// A page from one node goes on with another when its own has died.
pub(super) fn is_console(context: &Context, origin: &str) -> bool {
    let numeric = origin.replacen("://localhost:", "://127.0.0.1:", 1);
    consoles(context).iter().any(|(_, known)| known == origin || *known == numeric)
}

/// Whether a `Host` header is one that no stranger can have pointed at this node. A page from a
/// stranger's domain would otherwise count as this node's own, once that name resolves to it.
pub(super) fn is_own_host(config: &Config, header: &str) -> bool {
    let host = host_of(header).to_ascii_lowercase();
    let named = [&config.advertise, &config.http_advertise, &config.http_bind_address()];
    let mut named =
        named.into_iter().flatten().chain([&config.listen]).chain(config.peers.get(&config.id));
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || !host.contains('.')
        || host.ends_with(".localhost")
        || named.any(|address| host_of(address).eq_ignore_ascii_case(&host))
}

fn host_of(address: &str) -> &str {
    split_port(address).unwrap_or(address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_a_stranger_could_register_is_the_nodes_only_if_a_setting_has_it() {
        let config =
            Config { http_advertise: Some("logs.example:443".into()), ..Config::new(0, "data") };
        for host in [
            "127.0.0.1:7600",
            "[::1]:7600",
            "[::1]",
            "localhost:1",
            "node0",
            "a.localhost",
            "LOGS.example",
        ] {
            assert!(is_own_host(&config, host), "{host}");
        }
        for host in [
            "other.example:7600",
            "127.0.0.1.other.example",
            "localhost.example",
            "a.logs.example",
            "example.",
        ] {
            assert!(!is_own_host(&config, host), "{host}");
        }
    }
}
