//! The verbs that scenarios are written in. Each adds its line to the story.

use std::rc::Rc;
use std::time::Duration;

use stamplog_client::{Client, Durability, Error, Producer, ProducerOptions, RecoveryPlan};
use stamplog_storage::GroupId;
use stamplog_vsr::HardState;

use crate::cluster::control::{Cluster, Outcome, PATIENCE, Task};
use crate::cluster::damage::Damage;
use crate::cluster::disks::{StoredLog, journal};
use crate::cluster::nodes::Death;
use crate::cluster::trouble::Trouble;
use crate::cluster::workload::{self, TOPIC, admin, records};
use crate::history::ReadLog;

pub(super) const SECOND: Duration = Duration::from_secs(1);

/// A write whose outcome is not known yet.
pub(super) type Pending = Task<Result<u64, Error>>;

pub(super) struct Script<'a> {
    pub(super) cluster: &'a mut Cluster,
    story: &'a mut Vec<String>,
    pub(super) client: Client,
    pub(super) producer: Rc<Producer>,
    /// The one partition, and its nodes in their order of succession.
    pub(super) group: GroupId,
    pub(super) replicas: Vec<usize>,
    /// Only then may the log end up with a gap.
    pub(super) expects_gap: bool,
}

impl<'a> Script<'a> {
    /// Gives a healthy cluster with an empty topic, and a reader that follows it.
    pub(super) fn begin(cluster: &'a mut Cluster, story: &'a mut Vec<String>) -> Outcome<Self> {
        let opening = cluster.spawn(async |stage| {
            admin::create_topic(stage).await;
            admin::await_health(stage).await;
            let client = workload::connect(stage, 20).await;
            let options = ProducerOptions::default().deadline(2 * PATIENCE);
            let producer =
                workload::persist(stage, || client.producer(TOPIC, options.clone())).await;
            let topic = workload::persist(stage, || client.describe_topic(TOPIC)).await;
            (client, producer, topic.partitions[0].replicas.iter().map(|&n| n as usize).collect())
        });
        let (client, producer, replicas) = cluster.finish(opening, "the cluster did not start")?;
        drop(cluster.spawn(async |stage| records::follow(stage, 0).await));
        let group = cluster.stage.ledger.borrow().groups[0];
        let producer = Rc::new(producer);
        let mut script =
            Self { cluster, story, client, producer, group, replicas, expects_gap: false };
        script.say(&format!("the topic is ready, and node {} leads it", script.primary()));
        Ok(script)
    }

    /// Heals all, and reads the partition.
    pub(super) fn end(mut self) -> Outcome<ReadLog> {
        let log = self.cluster.conclude()?.remove(0);
        let expected = if self.expects_gap { "a gap" } else { "no gap" };
        let what = format!(
            "in the end the cluster is healthy, and a reader gets {} records and {expected}",
            log.records.len()
        );
        self.expect(log.gaps.is_empty() != self.expects_gap, &what)?;
        Ok(log)
    }

    pub(super) fn say(&mut self, what: &str) {
        self.story.push(format!("{:7.3} s  {what}", self.cluster.now().as_secs_f64()));
    }

    /// Says `what`, which must be true.
    pub(super) fn expect(&mut self, holds: bool, what: &str) -> Outcome {
        if !holds {
            return self.cluster.fail(format!("the scenario expected this, in vain: {what}"));
        }
        self.say(what);
        Ok(())
    }

    /// Runs on until `what` has come true.
    pub(super) fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> Outcome {
        let deadline = self.cluster.now() + PATIENCE;
        while !holds(self) && self.cluster.now() < deadline {
            self.cluster.step()?;
        }
        self.expect(holds(self), what)
    }

    pub(super) fn await_health(&mut self) -> Outcome {
        self.cluster.await_health()?;
        self.say("the cluster is healthy");
        Ok(())
    }

    /// The first three replicas. The first is the preferred primary.
    pub(super) fn cast(&self) -> [usize; 3] {
        [self.replicas[0], self.replicas[1], self.replicas[2]]
    }

    pub(super) fn is_replicated(&self) -> bool {
        self.cluster.stage.plan.durability == Durability::Replicated
    }

    /// The node that leads the latest view.
    pub(super) fn primary(&self) -> usize {
        self.cluster.timeline.record().leader(self.group).expect("it has had a primary").1
    }

    /// How many views have had a primary.
    pub(super) fn reigns(&self) -> usize {
        self.cluster.timeline.record().reigns(self.group)
    }

    /// How often a rare path has been reached.
    pub(super) fn reached(&self, path: &str) -> usize {
        self.cluster.timeline.record().paths.get(path).copied().unwrap_or(0)
    }

    pub(super) fn log(&self, node: usize) -> StoredLog {
        StoredLog::of(&self.cluster.stage.disks[node], self.group)
    }

    /// What the node's journal has synced about the partition.
    pub(super) fn state(&self, node: usize) -> HardState {
        let journal = journal(&self.cluster.stage.disks[node]).unwrap_or_default();
        journal.groups.get(&self.group).map(|record| record.state).unwrap_or_default()
    }

    /// Uses the client library, which must succeed.
    pub(super) fn call<T: 'static>(
        &mut self,
        call: impl AsyncFnOnce(Client) -> Result<T, Error> + 'static,
    ) -> Outcome<T> {
        let client = self.client.clone();
        let task = self.cluster.spawn(async |_| call(client).await);
        let result = self.cluster.finish(task, "a call did not end")?;
        result.or_else(|error| self.cluster.fail(format!("a call failed: {error}")))
    }

    /// Carries out an operator's plan, which must need no choice about uncommitted records.
    pub(super) fn recover(&mut self, plan: RecoveryPlan) -> Outcome {
        self.cluster.stage.ledger.borrow_mut().on_recovery(&plan);
        self.call(async move |client| client.recover(&plan, None).await)
    }

    /// Sends one record, without waiting for it.
    pub(super) fn send(&mut self) -> Pending {
        let producer = self.producer.clone();
        self.cluster.spawn(async move |stage| {
            records::settle(stage, records::send(stage, &producer, 0, 0).await).await
        })
    }

    /// Waits for a record's acknowledgement, and gives its offset.
    pub(super) fn acknowledged(&mut self, pending: Pending) -> Outcome<u64> {
        let result = self.cluster.finish(pending, "a write was not acknowledged")?;
        result.or_else(|error| self.cluster.fail(format!("a write failed: {error}")))
    }

    /// Writes records, each as an entry of its own. Gives how long the first took.
    pub(super) fn write(&mut self, count: usize) -> Outcome<Duration> {
        let (began, mut first) = (self.cluster.now(), None);
        for _ in 0..count {
            let pending = self.send();
            let offset = self.acknowledged(pending)?;
            first.get_or_insert((offset, self.cluster.now() - began));
        }
        let ((offset, took), node) = (first.expect("a record was written"), self.primary());
        self.say(&format!("node {node} acknowledges {count} records from offset {offset}, the first after {took:?}"));
        Ok(took)
    }

    /// Sends a record that must not be acknowledged in the next five seconds.
    pub(super) fn write_in_vain(&mut self) -> Outcome<Pending> {
        let mut pending = self.send();
        let waits = self.cluster.wait(&mut pending, 5 * SECOND)?.is_none();
        self.expect(waits, "a write has waited for 5 s")?;
        Ok(pending)
    }

    /// Reads on from `log` to the partition's end.
    pub(super) fn read(&mut self, mut log: ReadLog) -> Outcome<ReadLog> {
        let reading = self.cluster.spawn(async |stage| {
            records::read_to_end(stage, &mut log).await;
            log
        });
        self.cluster.finish(reading, "a reader did not reach the end")
    }

    fn fault(&mut self, fault: &str, what: &str) {
        self.cluster.announce(fault, what);
        self.say(what);
    }

    /// Ends nodes, until they are started again.
    pub(super) fn end_nodes(&mut self, nodes: &[usize], death: Death) {
        let (fault, verb) = match death {
            Death::Kill => ("kill", "is killed"),
            Death::PowerCut => ("power-cut", "loses power"),
            Death::Wipe => ("wipe", "loses its disk"),
        };
        for &node in nodes {
            self.fault(fault, &format!("node {node} {verb}"));
            self.cluster.end(node, death, Duration::MAX);
        }
    }

    pub(super) fn kill(&mut self, node: usize) {
        self.end_nodes(&[node], Death::Kill);
    }

    pub(super) fn start(&mut self, nodes: &[usize]) {
        for &node in nodes {
            self.say(&format!("node {node} starts"));
            self.cluster.start(node);
        }
    }

    /// Imposes troubles, until they are lifted.
    pub(super) fn impose(
        &mut self,
        fault: &str,
        what: &str,
        troubles: impl IntoIterator<Item = Trouble>,
    ) {
        self.fault(fault, what);
        troubles
            .into_iter()
            .for_each(|trouble| self.cluster.troubles.impose(trouble, Duration::MAX));
    }

    /// Ends all troubles.
    pub(super) fn lift(&mut self, what: &str) {
        self.say(what);
        self.cluster.troubles.lift(|trouble| !matches!(trouble, Trouble::Dark(_)));
    }

    pub(super) fn peers(&self, node: usize) -> Vec<usize> {
        self.replicas.iter().copied().filter(|&peer| peer != node).collect()
    }

    /// Cuts a node off from the other nodes. Clients still reach it.
    pub(super) fn isolate(&mut self, node: usize) {
        let cuts = self.peers(node).into_iter().map(|peer| Trouble::Cut(node, peer));
        self.impose("isolation", &format!("node {node} is cut off from the other nodes"), cuts);
    }

    pub(super) fn reconnect(&mut self, node: usize) {
        self.say(&format!("node {node} is connected again"));
        self.cluster.troubles.lift(|trouble| matches!(trouble, Trouble::Cut(a, _) if a == node));
    }

    /// Damages one replica's log at an entry.
    pub(super) fn damage(&mut self, node: usize, group: GroupId, op: u64, damage: Damage) {
        let log = StoredLog::of(&self.cluster.stage.disks[node], group);
        let stored = &log.entries[(op - log.base.op.0) as usize - 1];
        let (position, what) = match damage {
            Damage::Flip => (stored.bytes.end - 1, "a bit flips in"),
            Damage::Truncate => (stored.bytes.start, "the log is cut short before"),
            Damage::Remove => (0, "the file is deleted that holds"),
        };
        self.cluster.damage_entry(node, group, stored, damage, position);
        self.say(&format!("on node {node}, {what} entry {op}"));
    }
}
