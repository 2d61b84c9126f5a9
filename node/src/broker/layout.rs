//! The whole cluster as one node sees it, for clients that take any node's word for who leads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use stamplog_proto::peer::{
    LedGroup, PrimariesRequest, PrimariesResponse, ProbeRequest, ProbeResponse,
};
use stamplog_storage::GroupId;
use stamplog_vsr::{NodeId, Offset, Role, View};
use tokio::time::{Instant, sleep, timeout};

use super::Broker;
use super::metadata::PATIENCE;
use crate::cluster::{group_from_wire, group_to_wire};
use crate::machine::Topic;
use crate::shard::Progress;

/// A new partition, or one whose primary was killed, has a primary within moments. A client that
/// is told of none backs off for much longer.
const ELECTION: Duration = Duration::from_millis(300);
const POLL: Duration = Duration::from_millis(20);

/// Where Kafka's clients reach a node.
pub(crate) struct KafkaNode {
    pub(crate) id: NodeId,
    /// An IPv6 address has no brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) rack: Option<String>,
}

/// The latest view of a group that is known, and its primary if that is up.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lead {
    pub(crate) view: View,
    pub(crate) primary: Option<NodeId>,
}

impl Broker {
    pub(crate) fn cluster_id(&self) -> u128 {
        self.context.roster.cluster_id().expect("a node that serves has joined")
    }

    pub(super) fn is_up(&self, node: NodeId) -> bool {
        node == self.context.id() || self.context.liveness.get(node).is_up()
    }

    /// Whether the controller is out of reach. It is asked only if there is cause to think so.
    pub(crate) async fn lacks_controller(&self) -> bool {
        let nodes = self.metadata_configuration(&self.catalog()).voters();
        let up = nodes.iter().filter(|&&node| self.is_up(node)).count();
        (self.controller().is_none() || 2 * up <= nodes.len())
            && self.current_catalog(PATIENCE).await.is_err()
    }

    /// Whether a node that is down for this one answers another.
    pub(crate) async fn misses_live_node(&self) -> bool {
        let others = self.context.roster.others();
        let (up, down): (Vec<_>, Vec<_>) = others.partition(|&node| self.is_up(node));
        let ask = async |asked, node: NodeId| {
            let request = ProbeRequest { sender: Some(self.context.roster.sender()), node: node.0 };
            let mut client = self.context.liveness.client(asked)?;
            timeout(2 * ELECTION, client.probe(request)).await.ok()?.ok()
        };
        let mut probes = Vec::new();
        up.iter().for_each(|&asked| probes.extend(down.iter().map(|&node| ask(asked, node))));
        join_all(probes).await.into_iter().flatten().any(|probed| probed.get_ref().answers)
    }

    /// It makes a call, because the heartbeats take a moment to notice a death.
    pub(crate) async fn probe(&self, node: NodeId) -> ProbeResponse {
        ProbeResponse { answers: self.ask_primaries(node, &BTreeSet::new()).await.is_some() }
    }

    /// The nodes that are up and listen for Kafka's clients, in order.
    pub(crate) fn kafka_nodes(&self) -> Vec<KafkaNode> {
        let locate = |id| {
            let address = match id == self.context.id() {
                true => self.context.kafka_address.clone(),
                false => self.context.liveness.get(id).kafka_address,
            };
            let (host, port) = address.rsplit_once(':')?;
            Some(KafkaNode {
                id,
                host: host.trim_matches(['[', ']']).into(),
                port: port.parse().ok()?,
                rack: Some(self.context.roster.rack(id)).filter(|it| !it.is_empty()),
            })
        };
        self.context
            .roster
            .nodes()
            .into_iter()
            .filter(|&id| self.is_up(id))
            .filter_map(locate)
            .collect()
    }

    /// Who leads each partition of these topics. No quorum confirms it.
    pub(crate) async fn leads(&self, topics: &[Arc<Topic>]) -> BTreeMap<GroupId, Lead> {
        let deadline = Instant::now() + ELECTION;
        loop {
            let groups =
                topics.iter().flat_map(|topic| topic.all_groups().map(move |it| (topic, it)));
            let mut leads: BTreeMap<_, _> =
                groups.map(|(topic, it)| (it, self.own_lead(topic, it))).collect();
            let unled = leads.iter().filter(|(_, lead)| lead.primary.is_none());
            let unled: BTreeSet<_> = unled.map(|(group, _)| group.topic).collect();
            if unled.is_empty() {
                return leads;
            }
            let asked = self.context.roster.others().map(|node| self.ask_primaries(node, &unled));
            let answers = join_all(asked.collect::<Vec<_>>()).await;
            for (group, lead) in answers.into_iter().flatten().flatten() {
                leads.entry(group).and_modify(|known| *known = lead.max(*known));
            }
            if leads.values().all(|lead| lead.primary.is_some()) || Instant::now() >= deadline {
                return leads;
            }
            sleep(POLL).await;
        }
    }

    fn own_lead(&self, topic: &Topic, group: GroupId) -> Lead {
        if let Some(end) = topic.removed_at(group.partition) {
            let replicas = topic.configuration(group.partition);
            let mut nodes = replicas.nodes().iter().copied().chain(self.context.roster.nodes());
            let primary = nodes.find(|&node| self.is_up(node));
            return Lead { view: Progress::of_removed(Offset(end)).view, primary };
        }
        let Some(progress) = self.shards.live_progress(group) else { return Lead::default() };
        let primary = progress.primary(self.context.id()).filter(|&node| self.is_up(node));
        Lead { view: progress.view, primary }
    }

    async fn ask_primaries(
        &self,
        node: NodeId,
        topics: &BTreeSet<u64>,
    ) -> Option<Vec<(GroupId, Lead)>> {
        let mut client = self.context.liveness.client(node)?;
        let (sender, topics) =
            (Some(self.context.roster.sender()), topics.iter().copied().collect());
        let answer = timeout(ELECTION, client.primaries(PrimariesRequest { sender, topics })).await;
        let answer = answer.ok()?.ok()?;
        let lead = |LedGroup { group, view }| {
            let lead = Lead { view: View(view), primary: Some(node) };
            (group_from_wire(group.unwrap_or_default()), lead)
        };
        Some(answer.into_inner().groups.into_iter().map(lead).collect())
    }

    /// The partitions of these topics that this node leads.
    pub(crate) fn primaries(&self, topics: Vec<u64>) -> PrimariesResponse {
        let groups =
            BTreeSet::from_iter(topics).into_iter().flat_map(|it| self.shards.groups_of(it));
        let led = groups.filter_map(|group| {
            let progress = self.shards.live_progress(group)?;
            let led = LedGroup { group: Some(group_to_wire(group)), view: progress.view.0 };
            (progress.role == Role::Primary).then_some(led)
        });
        PrimariesResponse { groups: led.collect() }
    }
}
