//! The cluster under test, with its network, its disks and a timeline of what was done to it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::Instant;

use anyhow::Result;
use stamplog_client::ClusterStatus;
use stamplog_tests::Cluster;

use super::images::{Image, is_frozen};
use super::network::Network;
use super::workload::Shared;
use crate::nodes;
use crate::session::Session;

/// Small limits bring checkpoints and repairs within seconds.
const FLAGS: &str = "--checkpoint-size 96KiB --scrub-rate 32MiB --scrub-interval 2s";

pub(super) struct Rig<'a> {
    pub(super) session: &'a Session,
    /// One for each node, or none. They come before the cluster, which deletes their folder.
    images: Vec<Image>,
    pub(super) cluster: Cluster,
    pub(super) network: Network,
    pub(super) history: Shared,
    pub(super) paused: BTreeSet<usize>,
    pub(super) timeline: Vec<String>,
    pub(super) faults: BTreeMap<&'static str, u64>,
    began: Instant,
    starts: usize,
}

impl<'a> Rig<'a> {
    pub(super) fn new(session: &'a Session, with_images: bool) -> Result<Self> {
        let mut cluster = Cluster::new(&session.binary, session.nodes, &session.parent);
        let network = session.block_on(Network::between(&mut cluster))??;
        let images =
            cluster.nodes().filter(|_| with_images).map(|node| Image::new(cluster.data_dir(node)));
        Ok(Self {
            session,
            images: images.collect::<Result<_>>()?,
            cluster,
            network,
            history: Shared::default(),
            paused: BTreeSet::new(),
            timeline: Vec::new(),
            faults: BTreeMap::new(),
            began: Instant::now(),
            starts: 0,
        })
    }

    pub(super) fn note(&mut self, event: impl Display) {
        let (time, sent) = (self.began.elapsed().as_secs_f64(), self.history.lock().writes().len());
        self.timeline.push(format!("{time:8.3}s {sent:>7} sent  {event}"));
    }

    pub(super) fn fault(&mut self, kind: &'static str, event: impl Display) {
        *self.faults.entry(kind).or_default() += 1;
        self.note(event);
    }

    pub(super) fn start(&mut self, node: usize) {
        self.starts += 1;
        let shards = 1 + self.starts % 2;
        self.note(format_args!("node {node} starts with --shards {shards}"));
        nodes::start(&mut self.cluster, node, &format!("{FLAGS} --shards {shards}"));
    }

    /// Pauses first, so that no node can react to the end of another.
    pub(super) fn kill(&mut self, victims: &[usize]) -> Result<()> {
        nodes::check_running(&mut self.cluster)?;
        let running: Vec<_> =
            victims.iter().filter(|&&node| self.cluster.is_started(node)).collect();
        running.iter().for_each(|&&node| self.cluster.pause(node));
        for &node in running {
            self.cluster.kill(node);
            self.paused.remove(&node);
        }
        Ok(())
    }

    pub(super) fn wipe(&mut self, node: usize) -> Result<()> {
        match self.images.get_mut(node) {
            Some(image) => return image.wipe(),
            None => self.cluster.wipe(node),
        }
        Ok(())
    }

    /// The victims must have been started, on images.
    pub(super) fn cut_power(&mut self, victims: &[usize]) -> Result<()> {
        nodes::check_running(&mut self.cluster)?;
        victims.iter().for_each(|&node| self.cluster.pause(node));
        for &node in victims {
            let (process, image) = (self.cluster.process(node).id(), &self.images[node]);
            self.session.wait_for("a still image", || {
                let is_still = is_frozen(process)? && image.copy()?;
                Ok(is_still.then_some(()).ok_or(format!("node {node} is still writing")))
            })?;
        }
        self.kill(victims)?;
        victims.iter().try_for_each(|&node| self.images[node].switch())
    }

    /// Ends every fault but the damage to files, which is for the nodes to repair.
    pub(super) fn heal(&mut self) -> Result<()> {
        nodes::check_running(&mut self.cluster)?;
        self.note("the network is whole, and no node is paused");
        self.network.heal();
        std::mem::take(&mut self.paused).into_iter().for_each(|node| self.cluster.resume(node));
        for node in self.cluster.nodes() {
            if !self.cluster.is_started(node) {
                self.start(node);
            }
        }
        self.cluster.file_logs();
        Ok(())
    }

    pub(super) fn wait_healthy(&mut self) -> Result<ClusterStatus> {
        let status = nodes::wait_healthy(self.session, &mut self.cluster)?;
        self.note("the cluster is healthy");
        Ok(status)
    }

    /// By the topics' full names.
    pub(super) fn topic_ids(&self) -> Result<BTreeMap<String, u64>> {
        let url = self.cluster.url();
        let topics = self.session.wait_for("the list of topics", || {
            let list = async { nodes::connect(&url).await?.list_topics().await };
            Ok(self.session.block_on(list)?.map_err(|error| error.to_string()))
        })?;
        Ok(topics.into_iter().map(|it| (format!("{}/{}", it.stream, it.name), it.id)).collect())
    }

    /// Restarts a node of a healthy cluster, to inspect it. The inner error is its first damage.
    pub(super) fn look_at_files(&mut self, node: usize) -> Result<Result<(), String>> {
        nodes::stop(&mut self.cluster, node)?;
        let found = nodes::check_files(&self.cluster, &self.cluster.data_dir(node))?.map(drop);
        let verdict = found.as_ref().err().map_or("whole", String::as_str);
        self.note(format_args!("node {node} is stopped and inspected: {verdict}"));
        self.start(node);
        self.wait_healthy()?;
        Ok(found)
    }
}
