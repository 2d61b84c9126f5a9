//! Fills each known hole from whichever other replica has the entry, one hole at a time.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use stamplog_proto::direct::Channel;
use stamplog_proto::peer::LendRequest;
use stamplog_proto::peer::peer_client::PeerClient;
use stamplog_storage::{GroupId, Patch, Patched};
use stamplog_vsr::{Lack, NodeId, Offer, OpNumber, PATIENT_ROUNDS, Waiver, is_worth_cutting};
use tokio::time::timeout;

use crate::cluster::group_to_wire;
use crate::context::Context;
use crate::host::offload;
use crate::peer::{dial_node, wire};
use crate::shard::{Command, Mending, Shards};

/// How long a hole that could not be filled waits for its next turn, unless something changes.
const RETRY: Duration = Duration::from_millis(500);
/// Long enough for the largest entry.
const OFFER_LIMIT: Duration = Duration::from_secs(10);

pub(crate) async fn mend(context: Arc<Context>, shards: Shards) {
    let (mut holes, mut peers) = (context.holes.subscribe(), context.liveness.subscribe());
    let (clients, rounds) = Default::default();
    let mut mender = Mender { context: context.clone(), shards, clients, rounds };
    loop {
        holes.mark_unchanged();
        let known = context.holes.list();
        mender.rounds.retain(|hole, _| known.contains(hole));
        if known.is_empty() {
            mender.clients.clear();
            let _ = holes.changed().await;
            continue;
        }
        for (group, op) in known {
            mender.attempt(group, op).await;
        }
        let news = async {
            tokio::select! {
                biased;
                _ = holes.changed() => {}
                _ = peers.changed() => {}
            }
        };
        let _ = timeout(RETRY, news).await;
    }
}

struct Mender {
    context: Arc<Context>,
    shards: Shards,
    /// Connections of its own, so that entries delay no heartbeat.
    clients: BTreeMap<NodeId, PeerClient<Channel>>,
    /// How often in a row a cut at each hole has seemed worth it.
    rounds: BTreeMap<(GroupId, OpNumber), u32>,
}

impl Mender {
    async fn attempt(&mut self, group: GroupId, op: OpNumber) {
        // Only another base mends a base, and that is the upkeep's job.
        if self.shards.progress(group).is_some_and(|watch| op <= watch.borrow().base.op) {
            return;
        }
        let asked = self.shards.ask(group, |reply| Command::Mend { op, reply }).await;
        let Some(Mending { job, configuration, waiver, is_running }) = asked else {
            if self.shards.progress(group).is_none() {
                self.context.holes.forget_all(group);
            }
            return;
        };
        let mut patch = match offload(&*self.context.host, move || job.run()).await {
            Ok(Some(patch)) => patch,
            Ok(None) if is_running => return self.shards.command(group, Command::Mended(op)).await,
            Ok(None) | Err(_) => return,
        };

        let (hole, own) = (patch.op(), self.context.id());
        let mut lacks = Vec::new();
        for &node in configuration.nodes().iter().filter(|&&node| node != own) {
            let lack;
            (patch, lack) = self.fill_from(node, group, waiver, patch).await;
            match lack {
                Some(lack) if patch.op() == hole => lacks.push((node, lack)),
                _ => {
                    let what = self.context.describe(group);
                    self.context.metrics.repairs.inc();
                    tracing::info!(%group, "repaired op {hole} of {what} from node {node}");
                    // What this peer could not fill must not wait for the next read to meet it.
                    if is_running && lack.is_some() {
                        let rest = format!("op {} of its log is still missing", patch.op());
                        self.context.holes.report(group, patch.op(), &rest);
                    }
                    return self.shards.command(group, Command::Mended(op)).await;
                }
            }
        }
        let rounds = self.rounds.entry((group, op)).or_default();
        *rounds = if is_worth_cutting(&configuration, waiver, &lacks) { *rounds + 1 } else { 0 };
        if *rounds > if is_running { PATIENT_ROUNDS } else { 0 } {
            self.shards.command(group, Command::CutAtHole(hole)).await;
        }
    }

    /// Takes all that `node` has for the hole. Says why some of the hole is left, if it is.
    async fn fill_from(
        &mut self,
        node: NodeId,
        group: GroupId,
        waiver: Waiver,
        mut patch: Patch,
    ) -> (Patch, Option<Lack>) {
        loop {
            let Some(offer) = self.ask(node, group, waiver, patch.op()).await else {
                self.clients.remove(&node);
                return (patch, Some(Lack::Unknown));
            };
            let lack = offer.otherwise;
            let patched;
            (patched, patch) =
                offload(&*self.context.host, move || (patch.apply(&offer), patch)).await;
            match patched {
                Ok(Patched::Part) => {}
                Ok(Patched::Done) => return (patch, None),
                Ok(Patched::Nothing) => return (patch, Some(lack)),
                Err(error) => {
                    match error.is_fatal() {
                        true => self.context.fail(error),
                        false => tracing::warn!(%group, "a repair has to wait: {error}"),
                    }
                    return (patch, Some(Lack::Unknown));
                }
            }
        }
    }

    async fn ask(
        &mut self,
        node: NodeId,
        group: GroupId,
        waiver: Waiver,
        op: OpNumber,
    ) -> Option<Offer> {
        let context = &self.context;
        if !context.liveness.get(node).is_up() {
            return None;
        }
        let client = match self.clients.entry(node) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(dial_node(context, node).await.ok()?),
        };
        let sender = Some(context.roster.sender());
        let request = LendRequest {
            sender,
            group: Some(group_to_wire(group)),
            op: op.0,
            waiver_view: waiver.view.0,
        };
        let mut peers = context.liveness.subscribe();
        let answer = tokio::select! {
            biased;
            answer = timeout(OFFER_LIMIT, client.lend(request)) => answer,
            _ = peers.wait_for(|peers| peers.get(&node).is_none_or(|peer| !peer.is_up())) => return None,
        };
        wire::decode_offer(answer.ok()?.ok()?.into_inner()).ok()
    }
}
