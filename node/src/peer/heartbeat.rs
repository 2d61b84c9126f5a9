//! Finds out whether a node is up, by round trips on a connection that carries no entries.
//!
//! A round trip, unlike a one-way heartbeat, also fails for a node that can send but not receive.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use stamplog_proto::peer::{Member, Ping, Pong, Sender};
use stamplog_vsr::NodeId;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::probation::Probation;
use super::{REDIAL, SILENCE, addresses_of, dial};
use crate::NodeError;
use crate::cluster::{PeerState, decode_id, protocol};
use crate::context::Context;

/// While some group is awake. An idle node asks once a beat.
const INTERVAL: Duration = Duration::from_millis(100);

/// This node is then ending, and the other is well.
const OUTDATED: &str = "it knows a later data directory of this node";

/// Says whether all of this node's groups sleep.
pub(crate) trait IsIdle: Fn() -> bool + Clone + Send + Sync + 'static {}

impl<F: Fn() -> bool + Clone + Send + Sync + 'static> IsIdle for F {}

/// Watches every node that is or becomes a member.
pub(crate) async fn watch_all(context: Arc<Context>, is_idle: impl IsIdle) {
    let (mut roster, mut watched) = (context.roster.subscribe(), BTreeSet::new());
    loop {
        for node in context.roster.others().filter(|&node| watched.insert(node)) {
            context.spawn(watch(context.clone(), is_idle.clone(), node));
        }
        let _ = roster.changed().await;
    }
}

/// It rests while `node` is gone, whose id may be used again.
async fn watch(context: Arc<Context>, is_idle: impl IsIdle, node: NodeId) {
    let (mut roster, mut turn) = (context.roster.subscribe(), 0);
    let mut probation = Probation::default();
    loop {
        roster.mark_unchanged();
        let Some(member) = context.roster.member(node).filter(|member| !member.is_gone) else {
            context.liveness.update(node, |state| *state = PeerState::default());
            probation = Probation::default();
            let _ = roster.changed().await;
            continue;
        };
        let addresses = addresses_of(&context, &member);
        let is_first = turn % addresses.len() == 0;
        let address = &addresses[turn % addresses.len()];
        let Err(trouble) = exchange(&context, &is_idle, node, address, &mut probation).await;
        probation.on_down(Instant::now());
        context.liveness.set_client(node, None);
        let was_up = context.liveness.get(node).is_up();
        turn += usize::from(!was_up);
        // One address speaks for all, or they would take turns in the log.
        let news = (was_up || is_first)
            && context.liveness.update(node, |state| {
                state.shards.clear();
                state.trouble.clone_from(&trouble);
            });
        if was_up && context.roster.others().all(|it| !context.liveness.get(it).is_up()) {
            let has_several = context.roster.others().count() > 1;
            *context.liveness.alone_at.lock().unwrap() = has_several.then(Instant::now);
        }
        if news && !context.roster.is_written_off(node) && trouble != OUTDATED {
            tracing::warn!(%node, "a node is down: {trouble}");
        }
        sleep(REDIAL).await;
    }
}

async fn exchange(
    context: &Arc<Context>,
    is_idle: &impl IsIdle,
    node: NodeId,
    address: &str,
    probation: &mut Probation,
) -> Result<Infallible, String> {
    let silent = |_| format!("{address} has not answered for {SILENCE:?}");
    let broken = |status: tonic::Status| match stamplog_proto::v1::Error::from_status(&status) {
        Some(error) => error.message,
        None => format!("the connection to {address} broke"),
    };
    let mut client = dial(context, address).await?;
    let first =
        Ping { sender: Some(context.roster.sender()), address: context.card.address.clone() };
    let (clock, is_idle) = (context.clone(), is_idle.clone());
    let next = move || if is_idle() { clock.next_beat() } else { Instant::now() + INTERVAL };
    let pings = stream::iter([first])
        .chain(stream::repeat_with(next).then(sleep_until).map(|()| Ping::default()));
    let answer = timeout(SILENCE, client.heartbeat(pings)).await.map_err(silent)?;
    let mut pongs = answer.map_err(broken)?.into_inner();
    loop {
        let pong = timeout(SILENCE, pongs.message()).await.map_err(silent)?.map_err(broken)?;
        let pong = pong.ok_or_else(|| format!("{address} has stopped"))?;
        // The heartbeats must not wait for a disk, and the roster holds until this is stored.
        if !pong.members.is_empty() {
            context.spawn(learn(context.clone(), pong.sender.clone(), pong.members.clone()));
        }
        check(context, node, &pong)?;
        if !context.liveness.get(node).is_up() {
            tracing::info!(%node, "a node is up");
            if pong.has_auth != context.config.security.auth {
                let open = if pong.has_auth { context.id() } else { node };
                tracing::warn!(
                    "node {open} lets anyone in, though others demand logins; set its `auth`"
                );
            }
            context.liveness.set_client(node, Some(client.clone()));
        }
        let is_on_probation = judge(context, &pong, probation);
        context.liveness.update(node, |state| {
            if is_on_probation && !state.is_on_probation {
                tracing::warn!(%node, "a node keeps failing or losing touch, so no primary returns to it for now");
            }
            state.is_on_probation = is_on_probation;
            state.lapses += u64::from(!state.is_up() || !pong.linked);
            state.shards = pong.shards;
            state.client_address = pong.client_address;
            state.kafka_address = pong.kafka_address;
            state.release = pong.release;
            state.protocol = pong.sender.map_or(0, |sender| sender.format);
            address.clone_into(&mut state.peer_address);
            state.http_address = pong.http_address;
            state.trouble.clear();
        });
    }
}

/// Whether a node is on probation, given its latest answer.
fn judge(context: &Context, pong: &Pong, probation: &mut Probation) -> bool {
    let (now, alone_at) = (Instant::now(), *context.liveness.alone_at.lock().unwrap());
    match pong.sender.as_ref().filter(|_| pong.linked && !pong.shards.contains(&false)) {
        Some(sender) => probation.on_up(sender.incarnation, alone_at, now),
        None => probation.on_down(now),
    }
    !probation.is_over(now)
}

async fn learn(context: Arc<Context>, sender: Option<Sender>, members: Vec<Member>) {
    if let Err(error) = context.roster.learn_from(sender.as_ref(), &members).await {
        context.refuse_unstored(error);
    }
}

/// Whether the pong shows a node that we can work with. It may also show that we are the problem.
fn check(context: &Context, node: NodeId, pong: &Pong) -> Result<(), String> {
    let sender = pong.sender.as_ref().ok_or("its answer is malformed")?;
    protocol::check(sender)?;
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
        let others = context.roster.others();
        let agreeing = others.filter(|&it| context.liveness.get(it).foreign_cluster == foreign);
        if agreeing.count() > context.roster.nodes().len() / 2 {
            context.fail(NodeError::WrongCluster { dir: dir(), found: ours, expected: theirs });
        }
        return Err(format!("it belongs to another cluster, {theirs:032x}"));
    }
    if sender.node != node.0 {
        return Err(format!("node {} answers at its address; correct `peers`", sender.node));
    }
    if pong.asker_incarnation > context.roster.incarnation(context.id()).0 {
        let is_gone = pong.members.iter().any(|it| it.node == context.id().0 && it.is_gone);
        context.fail(match is_gone {
            true => NodeError::Decommissioned { dir: dir() },
            false => NodeError::Superseded { dir: dir() },
        });
        return Err(OUTDATED.into());
    }
    if sender.incarnation < context.roster.incarnation(node).0 {
        return Err("it runs on a data directory that a later one has replaced".into());
    }
    if pong.shards.is_empty() {
        return Err("it is starting".into());
    }
    Ok(())
}
