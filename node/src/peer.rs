//! What this node says to the others. `grpc::peer` is the listening side.

pub(crate) mod heartbeat;
pub(crate) mod join;
mod link;
pub(crate) mod trust;
pub(crate) mod wire;

use std::time::Duration;

pub(crate) use link::Link;
use stamplog_client::transport::open_channel;
use stamplog_proto::direct::Channel;
use stamplog_proto::peer::peer_client::PeerClient;

use crate::config::RECORD_BYTES_CAP;
use crate::context::Context;

/// The largest message between nodes: a frame that is nearly full, and then the largest entry.
pub(crate) const MAX_MESSAGE_BYTES: usize = RECORD_BYTES_CAP + (8 << 20);

/// After this long without an answer, a node or a shard counts as failed.
pub(crate) const SILENCE: Duration = Duration::from_secs(1);

const REDIAL: Duration = Duration::from_millis(50);

pub(crate) async fn dial(context: &Context, address: &str) -> Result<PeerClient<Channel>, String> {
    let (own, target) = (context.trust.clone(), address.to_owned());
    let connect = move || trust::connect(own.clone(), target.clone());
    let channel = open_channel(address, SILENCE, connect).await;
    let client = PeerClient::new(Channel::new(channel.map_err(|error| error.to_string())?));
    Ok(client.max_decoding_message_size(MAX_MESSAGE_BYTES))
}
