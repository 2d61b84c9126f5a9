//! Lets in the connections of those who show that they are nodes of this cluster.

use std::future::ready;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use rustls::pki_types::CertificateDer;
use rustls::server::ParsedCertificate;
use stamplog_client::transport::{Io, tls};
use tokio::time::timeout;

use crate::context::Context;
use crate::security::trust;
use crate::{Accepted, Listener};

const PATIENCE: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 1024;

pub(crate) fn admit(context: Arc<Context>, listener: Listener) -> impl Stream<Item = Box<dyn Io>> {
    let examine = move |Accepted { io, from, .. }| {
        let context = context.clone();
        Box::pin(async move {
            let is_expected = |certificate: Option<&CertificateDer>| {
                !context.config.security.has_mutual_tls()
                    || certificate.is_some_and(|it| names_peer(&context, it))
            };
            let verdict = timeout(PATIENCE, trust::accept(&context.trust, io, is_expected)).await;
            let verdict = verdict.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
            let complaints = &context.trust.complaints;
            verdict
                .inspect_err(|why| complaints.log(format_args!("refused a peer at {from}: {why}")))
                .ok()
        })
    };
    listener.accept().map(examine).buffer_unordered(AT_ONCE).filter_map(ready)
}

/// The authority may also sign for hosts that are not of this cluster.
fn names_peer(context: &Context, certificate: &CertificateDer) -> bool {
    let Ok(certificate) = ParsedCertificate::try_from(certificate) else { return false };
    let Context { config, roster, .. } = context;
    let members = roster.others().filter_map(|node| Some(roster.member(node)?.card.address));
    let stays = |(node, _): &(_, &str)| roster.member(*node).is_none_or(|it| !it.is_gone);
    let given =
        config.others().filter(stays).map(|(_, address)| address).chain(config.join.as_deref());
    let expected = config.security.peer_hosts.iter().map(|host| format!("{host}:0"));
    let addresses = members.chain(given.map(str::to_owned)).chain(expected);
    let mut hosts = addresses.filter_map(|address| tls::server_name(&address).ok());
    hosts.any(|host| rustls::client::verify_server_name(&certificate, &host).is_ok())
}
