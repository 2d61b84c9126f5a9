//! The faults of the network.

use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Nemesis;
use crate::cluster::control::Cluster;
use crate::cluster::damage::Damage;
use crate::cluster::plan::{pick, up_to};
use crate::cluster::trouble::Trouble;

impl Nemesis {
    /// The peers of `node` in a random order, and perhaps the clients.
    fn others(&mut self, cluster: &Cluster, node: usize) -> Vec<usize> {
        let mut others = self.peers(cluster, node);
        others.extend(
            (others.is_empty() || self.random.random()).then_some(cluster.stage.plan.clients()),
        );
        others
    }

    /// Puts the same trouble on the links from `node` to each of `others`.
    fn on_links(
        &mut self,
        cluster: &mut Cluster,
        fault: &str,
        node: usize,
        others: &[usize],
        trouble: impl Fn(usize, usize) -> Trouble,
    ) -> Option<()> {
        let names: Vec<_> =
            others.iter().map(|&other| cluster.stage.plan.host_name(other)).collect();
        let what = format!("{fault}: node {node} and {}", names.join(", "));
        self.impose(cluster, fault, &what, others.iter().map(|&other| trouble(node, other)))
    }

    pub(super) fn isolate(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        let others = self.others(cluster, node);
        self.on_links(cluster, "isolation", node, &others, Trouble::Cut)
    }

    pub(super) fn cut_link(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        let other = *self.others(cluster, node).choose(&mut self.random)?;
        self.on_links(cluster, "cut-link", node, &[other], Trouble::Cut)
    }

    pub(super) fn one_way(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        let others = self.others(cluster, node);
        match self.random.random() {
            true => self.on_links(cluster, "mute-node", node, &others, Trouble::OneWay),
            false => {
                self.on_links(cluster, "deaf-node", node, &others, |a, b| Trouble::OneWay(b, a))
            }
        }
    }

    pub(super) fn flap(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        let others = self.others(cluster, node);
        let period = Duration::from_millis(pick(&mut self.random, &[40, 300, 1200]));
        self.on_links(cluster, "flapping", node, &others, |a, b| Trouble::Flap(a, b, period))
    }

    pub(super) fn lose_packets(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        let others = self.others(cluster, node);
        self.on_links(cluster, "packet-loss", node, &others, Trouble::Lossy)
    }

    pub(super) fn delay(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        let others = self.others(cluster, node);
        self.on_links(cluster, "delay", node, &others, Trouble::Hold)
    }

    pub(super) fn split(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        let mut nodes = self.peers(cluster, node);
        nodes.push(node);
        self.divide(cluster, "split", &nodes)
    }

    /// Two sides that reach each other only through `node`.
    pub(super) fn bridge(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        let nodes = self.peers(cluster, node);
        self.divide(cluster, "bridge", &nodes)
    }

    fn divide(&mut self, cluster: &mut Cluster, fault: &str, nodes: &[usize]) -> Option<()> {
        (nodes.len() > 1).then_some(())?;
        let (left, right) = nodes.split_at(self.random.random_range(1..nodes.len()));
        let cuts = left.iter().flat_map(|&a| right.iter().map(move |&b| Trouble::Cut(a, b)));
        self.impose(cluster, fault, &format!("{fault}: nodes {left:?} lose {right:?}"), cuts)
    }

    pub(super) fn reset(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        let others = self.others(cluster, node);
        others.iter().for_each(|&other| cluster.reset_connections(node, other));
        cluster.announce(
            "reset",
            &format!("node {node} has its connections to hosts {others:?} reset"),
        );
        Some(())
    }

    /// A primary keeps its clients but loses its backups, so it holds entries that never commit.
    /// Its clients then lose their connections, and ask it for those entries again: producers as
    /// retries, and readers as new fetches. Answering either would show.
    pub(super) fn strand_primary(&mut self, cluster: &mut Cluster, _: usize) -> Option<()> {
        let group = *cluster.stage.ledger.borrow().groups.choose(&mut self.random)?;
        let (_, node) = cluster.timeline.record().leader(group)?;
        let peers = Some(self.peers(cluster, node)).filter(|peers| !peers.is_empty())?;
        let (now, span) = (cluster.now(), Duration::from_millis(1500) + self.span());
        cluster.announce(
            "stranded-primary",
            &format!("node {node}, a primary, loses its peers, for {span:?}"),
        );
        peers
            .iter()
            .for_each(|&peer| cluster.troubles.impose(Trouble::Cut(node, peer), now + span));
        let due =
            now + Duration::from_millis(100) + up_to(&mut self.random, Duration::from_millis(400));
        self.sequels.push((due, Self::reset_clients, node));
        // No other replica can repair those entries.
        if self.random.random_ratio(1, 4) {
            self.sequels.push((
                due,
                |nemesis, cluster, node| nemesis.damage(cluster, node, Damage::Flip),
                node,
            ));
        }
        Some(())
    }

    fn reset_clients(&mut self, cluster: &mut Cluster, node: usize) -> Option<()> {
        cluster.reset_connections(node, cluster.stage.plan.clients());
        cluster.announce("reset", &format!("node {node} has its clients' connections reset"));
        Some(())
    }
}
