//! What follows the faults: the cluster must take writes, mend itself, and serve what it promised.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use rand::seq::SliceRandom;
use stamplog_client::ClusterStatus;

use super::audit::unrepaired_log;
use super::control::{Cluster, Outcome, PATIENCE, Task};
use super::disks::complaints;
use super::nemesis::Nemesis;
use super::nodes::Life;
use super::store::Mood;
use super::survey::Survey;
use super::trouble::Trouble;
use super::workload::{self, TOPIC, admin, feed, members, records};
use crate::history::ReadLog;

/// How long a cluster that owes nothing is given to come back, and then to serve what it can.
pub(super) const GRACE: Duration = Duration::from_secs(5);

impl Cluster {
    /// Heals as few nodes as give each group a quorum of sound replicas, and leaves the rest in
    /// their faults for good. Where there is no such quorum it heals all.
    pub(super) fn heal_quorum(&mut self, nemesis: &mut Nemesis) {
        self.carry_out_dooms();
        let (stage, survey) = (self.stage.clone(), Survey::take(&self.stage));
        // A move that is decided already may lead to any of the nodes.
        let may_move = stage.plan.founders.is_some();
        if stage.ledger.borrow().groups.is_empty() || stage.ledger.borrow().over_budget || may_move
        {
            return self.heal_all();
        }
        let groups = Vec::from_iter(stage.ledger.borrow().lasting_groups());
        let mut nodes = Vec::from_iter(0..stage.plan.nodes);
        nodes.shuffle(&mut stage.plan.random(4));
        let mut left_out = BTreeSet::new();
        for node in nodes {
            let counts = |other| other != node && !left_out.contains(&other);
            if groups.iter().all(|&group| survey.has_quorum(group, counts)) {
                left_out.insert(node);
            }
        }
        if left_out.is_empty() {
            return self.heal_all();
        }

        left_out.iter().for_each(|&node| nemesis.afflict(self, node));
        tracing::info!("all but nodes {left_out:?} are healed; the other faults stay");
        // No node forwards records, so a primary that only its clients cannot reach is of no use.
        self.troubles.lift(|trouble| {
            let hosts = trouble.hosts();
            matches!(trouble, Trouble::NoSockets(_))
                || hosts.contains(&stage.plan.clients())
                || hosts.iter().all(|host| !left_out.contains(host))
        });
        self.troubles.make_permanent();
        for node in 0..stage.plan.nodes {
            if let Life::Down { until } = &mut self.processes[node].life {
                *until = if left_out.contains(&node) { Duration::MAX } else { Duration::ZERO };
            }
        }
    }

    pub(super) fn heal_all(&mut self) {
        self.carry_out_dooms();
        tracing::info!("all is healed");
        self.is_scripted = false;
        self.stage.store.set_mood(Mood::Well);
        self.troubles.lift(|_| true);
        for node in 0..self.processes.len() {
            if matches!(self.processes[node].life, Life::Down { .. }) {
                self.start(node);
            }
        }
    }

    fn carry_out_dooms(&mut self) {
        for node in 0..self.processes.len() {
            if let Life::Doomed { death, downtime, .. } = self.processes[node].life {
                tracing::info!("node {node} dies: {death:?}");
                self.end(node, death, downtime);
            }
        }
    }

    /// What `cluster status` says is wrong, for people.
    pub(super) fn problems(&mut self) -> Outcome<String> {
        let mut asked =
            self.spawn(async |stage| workload::connect(stage, 11).await.cluster_status().await);
        Ok(match self.wait(&mut asked, GRACE)? {
            Some(Ok(status)) if status.healthy => "all is well".into(),
            Some(Ok(status)) => status.problems.join("; "),
            Some(Err(error)) => error.to_string(),
            None => "no node answers".into(),
        })
    }

    pub(super) fn await_health(&mut self) -> Outcome<ClusterStatus> {
        self.finish(self.spawn(admin::await_health), "the cluster was not healthy")
    }

    /// Waits for the scrub to have every log repaired.
    pub(super) fn await_repairs(&mut self) -> Outcome {
        let deadline = self.now() + PATIENCE;
        while let Some(flaw) = unrepaired_log(&self.stage) {
            if self.now() >= deadline {
                return self.fail(format!("damage was not repaired within {PATIENCE:?}: {flaw}"));
            }
            self.run_for(Duration::from_millis(500))?;
        }
        Ok(())
    }

    /// Waits for every replica of the topic to be asleep at once.
    pub(super) fn await_sleep(&mut self) -> Outcome {
        let groups = self.stage.ledger.borrow().groups.clone();
        let sleeps = |cluster: &Self| {
            let (record, replicas) = (cluster.timeline.record(), cluster.stage.plan.replicas);
            groups.iter().all(|&group| record.sleepers(group) == replicas).then_some(())
        };
        match self.run_until(PATIENCE, sleeps)? {
            Some(()) => Ok(()),
            None => self.fail(format!("the idle topic did not fall asleep within {PATIENCE:?}")),
        }
    }

    /// Heals all, sees the cluster become whole, and reads every partition.
    pub(super) fn conclude(&mut self) -> Outcome<Vec<ReadLog>> {
        self.heal_all();
        if self.stage.plan.founders.is_some() {
            let settling = self.spawn(members::settle);
            self.finish(settling, "all nodes are members, and each replica is where it should be: the moves did not end")?;
        }
        self.await_health()?;
        self.await_repairs()?;
        // Only a start reads the journal, the identity and the checkpoints, and so mends them.
        for node in 0..self.processes.len() {
            if self.stage.ledger.borrow().harm[node].unmended_since.is_some() {
                self.restart(node);
                let mended = |cluster: &Self| {
                    cluster.stage.ledger.borrow().harm[node].unmended_since.is_none().then_some(())
                };
                if self.run_until(PATIENCE, mended)?.is_none() {
                    return self.fail(format!("node {node} did not restart within {PATIENCE:?}"));
                }
            }
        }
        let status = self.await_health()?;
        let reading = self.spawn(async |stage| records::read_all(stage, PATIENCE).await);
        let logs = self.finish(reading, "the partitions were not read")?;

        self.await_upkeep()?;
        self.check_disks()?;
        for node in 0..self.processes.len() {
            if let Some(complaint) = complaints(&self.stage.disks[node]).first() {
                return self.fail(format!("node {node} is left with damage: {complaint}"));
            }
            if self.processes[node].has_ignored_failed_sync() {
                return self.fail(format!("node {node} runs on after a failed sync"));
            }
        }
        for ReadLog { partition, gaps, is_partial, start, .. } in &logs {
            let left =
                |gap: &Range<u64>| (gap.end > *start).then(|| gap.start.max(*start)..gap.end);
            let listed = status
                .losses
                .iter()
                .filter(|l| l.topic.ends_with(TOPIC) && l.partition == *partition);
            if *is_partial {
                return self
                    .fail(format!("partition {partition} was not read within {PATIENCE:?}"));
            } else if !listed.filter_map(|loss| left(&loss.gap)).eq(gaps.iter().filter_map(left)) {
                return self.fail(format!(
                    "the status does not list the gaps {gaps:?} of partition {partition}"
                ));
            }
        }
        Ok(logs)
    }

    /// For a cluster that is healed, and calm.
    pub(super) fn close_feed(&mut self, feeding: Task<()>) -> Outcome {
        self.finish(feeding, "the feed's writers did not get their answers")?;
        let mut settling = self.spawn(feed::check::settle);
        // A node waits out a time that is up to a minute ahead, and its sweeps grow seldom.
        if self.wait(&mut settling, 3 * PATIENCE)?.is_none() {
            let why = self.stage.feed.borrow().unsettled.clone();
            return self.fail(format!(
                "the feed comes to rest, and the store has only what it needs: {why}"
            ));
        }
        self.finish(self.spawn(feed::check::read_back), "the feed was not read to its end")?;
        if self.stage.plan.feed.is_some_and(|feed| feed.is_tiered) {
            self.finish(self.spawn(feed::check::restore), "the feed was not restored")?;
            self.finish(
                self.spawn(feed::check::delete),
                "a deleted topic's objects were not deleted",
            )?;
        }
        Ok(())
    }

    /// Over the budget a cluster may need an operator, but whatever it serves must be right.
    pub(super) fn conclude_over_budget<T>(&mut self, mut work: Task<T>) -> Outcome<Vec<ReadLog>> {
        let mut has_recovered = self.wait(&mut work, GRACE)?.is_some();
        if has_recovered {
            tracing::info!("the cluster was over the budget, and has recovered");
        } else {
            let problems = self.problems()?;
            tracing::info!("the cluster is over the budget, and stays unavailable: {problems}");
            has_recovered = self.recover(&mut work)?;
        }
        if has_recovered {
            self.check_lost_positions()?;
            self.check_lost_users()?;
        }
        let reading = self.spawn(async |stage| records::read_all(stage, GRACE).await);
        let mut logs = self.finish(reading, "the readers did not give up")?;
        // Producers that are still at work may have added to a log since it was read.
        logs.iter_mut().for_each(|log| log.is_partial |= !has_recovered);
        self.check_disks()?;
        Ok(logs)
    }
}
