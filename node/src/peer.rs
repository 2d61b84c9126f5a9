//! What this node says to the others. `gate::peers` answers them.

mod admit;
pub(crate) mod heartbeat;
pub(crate) mod join;
mod link;
mod probation;
pub(crate) mod wire;

use std::time::Duration;

pub(crate) use admit::admit;
pub(crate) use link::Link;
use stamplog_client::transport::open_channel;
use stamplog_proto::direct::Channel;
use stamplog_proto::peer::peer_client::PeerClient;
use stamplog_storage::Member;
use stamplog_vsr::NodeId;

use crate::config::RECORD_BYTES_CAP;
use crate::context::Context;
use crate::security::trust;

/// The largest message between nodes: a frame that is nearly full, and then the largest entry.
pub(crate) const MAX_MESSAGE_BYTES: usize = RECORD_BYTES_CAP + (8 << 20);

/// After this long without an answer, a node or a shard counts as failed.
pub(crate) const SILENCE: Duration = Duration::from_secs(1);

const REDIAL: Duration = Duration::from_millis(50);

/// Dials a node where it answers the heartbeats.
pub(crate) async fn dial_node(
    context: &Context,
    node: NodeId,
) -> Result<PeerClient<Channel>, String> {
    dial(context, &context.liveness.get(node).peer_address).await
}

/// Where `member` may be. The settings come first, since they may name a way round, and are the only
/// word on it until the node has moved.
fn addresses_of(context: &Context, member: &Member) -> Vec<String> {
    let given = context.config.peers.get(&member.node.0);
    let told = Some(&member.card.address);
    let told = told.filter(|_| given.is_none() || (member.card.revision > 0 && told != given));
    given.into_iter().chain(told).cloned().collect()
}

async fn dial(context: &Context, address: &str) -> Result<PeerClient<Channel>, String> {
    let (own, target) = (context.trust.clone(), address.to_owned());
    let connect = move || trust::connect(own.clone(), target.clone());
    let channel = open_channel(address, SILENCE, connect).await;
    let client = PeerClient::new(Channel::new(channel.map_err(|error| error.to_string())?));
    Ok(client.max_decoding_message_size(MAX_MESSAGE_BYTES))
}
