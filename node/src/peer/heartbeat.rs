//! Finds out whether a node is up, by round trips on a connection that carries no entries.
//!
//! A round trip, unlike a one-way heartbeat, also fails for a node that can send but not receive.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use stamplog_proto::peer::{Ping, Pong};
use stamplog_vsr::NodeId;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{REDIAL, SILENCE, dial};
use crate::NodeError;
use crate::cluster::{Roster, decode_id};
use crate::context::Context;
use crate::shard::Shards;

/// While some group is awake. An idle node asks once a beat.
const INTERVAL: Duration = Duration::from_millis(100);

/// Watches `node` for as long as this one runs.
pub(crate) async fn watch(context: Arc<Context>, shards: Shards, node: NodeId, address: String) {
    loop {
        let Err(trouble) = exchange(&context, &shards, node, &address).await;
        context.liveness.set_client(node, None);
        let news = context.liveness.update(node, |state| {
            state.shards.clear();
            state.trouble.clone_from(&trouble);
        });
        if news {
            tracing::warn!(%node, "a node is down: {trouble}");
        }
        sleep(REDIAL).await;
    }
}

async fn exchange(
    context: &Arc<Context>,
    shards: &Shards,
    node: NodeId,
    address: &str,
) -> Result<Infallible, String> {
    let silent = |_| format!("{address} has not answered for {SILENCE:?}");
    let broken = |status: tonic::Status| match stamplog_proto::v1::Error::from_status(&status) {
        Some(error) => error.message,
        None => format!("the connection to {address} broke"),
    };
    let mut client = dial(context, address).await?;
    let first = Ping { sender: Some(context.roster.sender()) };
    let (clock, shards) = (context.clone(), shards.clone());
    let next =
        move || if shards.are_idle() { clock.next_beat() } else { Instant::now() + INTERVAL };
    let pings = stream::iter([first])
        .chain(stream::repeat_with(next).then(sleep_until).map(|()| Ping::default()));
    let answer = timeout(SILENCE, client.heartbeat(pings)).await.map_err(silent)?;
    let mut pongs = answer.map_err(broken)?.into_inner();
    loop {
        let pong = timeout(SILENCE, pongs.message()).await.map_err(silent)?.map_err(broken)?;
        let pong = pong.ok_or_else(|| format!("{address} has stopped"))?;
        check(context, node, &pong)?;
        if !context.liveness.get(node).is_up() {
            tracing::info!(%node, "a node is up");
            context.liveness.set_client(node, Some(client.clone()));
        }
        context.liveness.update(node, |state| {
            state.lapses += u64::from(!state.is_up() || !pong.linked);
            state.shards = pong.shards;
            state.client_address = pong.client_address;
            state.kafka_address = pong.kafka_address;
            state.trouble.clear();
        });
    }
}

/// Whether the pong shows a node that we can work with. It may also show that we are the problem.
fn check(context: &Context, node: NodeId, pong: &Pong) -> Result<(), String> {
    let sender = pong.sender.as_ref().ok_or("its answer is malformed")?;
    Roster::check_format(sender)?;
    let theirs = decode_id(&sender.cluster).ok_or("it has not joined the cluster yet")?;
    let ours = context.roster.cluster_id().expect("heartbeats start after joining");
    let foreign = (theirs != ours).then_some(theirs);
    if context.liveness.update(node, |state| state.foreign_cluster = foreign) && foreign.is_some() {
        tracing::warn!(
            "node {node} belongs to another cluster ({theirs:032x}), and {} to cluster \
             {ours:032x}; correct the data directory or `peers` of whichever node is wrong",
            context.dir.path().display()
        );
    }
    let dir = || context.dir.path().into();
    if foreign.is_some() {
        let others = context.config.others();
        let agreeing = others.filter(|(n, _)| context.liveness.get(*n).foreign_cluster == foreign);
        if agreeing.count() > context.config.nodes().len() / 2 {
            context.fail(NodeError::WrongCluster { dir: dir(), found: ours, expected: theirs });
        }
        return Err(format!("it belongs to another cluster, {theirs:032x}"));
    }
    if sender.node != node.0 {
        return Err(format!("node {} answers at its address; correct `peers`", sender.node));
    }
    if pong.asker_incarnation > context.roster.incarnation(context.id()).0 {
        context.fail(NodeError::Superseded { dir: dir() });
        return Err("it knows a later data directory of this node".into());
    }
    if sender.incarnation < context.roster.incarnation(node).0 {
        return Err("it runs on a data directory that a later one has replaced".into());
    }
    if pong.shards.is_empty() {
        return Err("it is starting".into());
    }
    Ok(())
}
