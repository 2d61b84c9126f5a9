//! An operator who finds the cluster unavailable, and goes on without the lost quorums.

use std::time::Duration;

use stamplog_client::{ErrorCode, Loss, ProducerOptions, Record, RecoveryPlan, Uncommitted};
use stamplog_storage::GroupId;

use super::control::{Cluster, Outcome, PATIENCE, Task};
use super::disks::StoredLog;
use super::ending::GRACE;
use super::nodes::{Death, Life};
use super::survey::Survey;
use super::workload::{self, TOPIC, admin};

/// How long the operator tries before a hole that nobody can fill is taken for the cause.
const HOLE_PATIENCE: Duration = Duration::from_secs(20);

impl Cluster {
    /// Recovers until `work` has committed its last writes, and says whether it has. The run fails
    /// if it has not, unless the disks show why no recovery can help.
    pub(super) fn recover<T>(&mut self, work: &mut Task<T>) -> Outcome<bool> {
        let began = self.now();
        loop {
            if !(0..self.processes.len()).any(|node| self.is_serving(node)) {
                tracing::info!("no node starts, so the cluster is beyond recovery");
                return Ok(false);
            }
            self.recover_once()?;
            if self.wait(work, GRACE)?.is_some() {
                tracing::info!("the operator is done, and writes commit again");
                return Ok(true);
            }
            if self.has_lost_topic()? {
                self.write_to_new_topic()?;
                tracing::info!("the topic went with the metadata, and a new one takes writes");
                return Ok(false);
            }
            let waited = self.now() - began;
            if waited >= HOLE_PATIENCE
                && let Some(hole) = self.unfillable_hole().or_else(|| self.unreadable_base())
            {
                tracing::info!("{hole}, which no replica can fill, so it is beyond recovery");
                return Ok(false);
            }
            if waited >= PATIENCE {
                let problems = self.problems()?;
                return self.fail(format!(
                    "writes did not commit within {PATIENCE:?} of recoveries; the status says: {problems}"
                ));
            }
        }
    }

    fn is_serving(&self, node: usize) -> bool {
        self.processes[node].life == Life::Up && self.processes[node].serves
    }

    /// Gives up the nodes that do not start, and starts them with empty directories. A call that
    /// fails is left to the next round, as is what recovered metadata brings up.
    fn recover_once(&mut self) -> Outcome {
        let mut lost = Vec::from_iter((0..self.processes.len()).filter(|&n| !self.is_serving(n)));
        lost.iter().for_each(|&node| self.end(node, Death::Kill, Duration::MAX));
        let planning =
            self.spawn(async |stage| workload::connect(stage, 12).await.plan_recovery().await);
        let plan = self.finish(planning, "no recovery was planned")?;
        let plan = plan.inspect_err(|error| tracing::info!("{error}")).ok();
        let plan = plan.filter(RecoveryPlan::can_help);
        lost.extend(plan.iter().flat_map(|plan| &plan.lost_nodes).map(|&node| node as usize));
        lost.sort_unstable();
        lost.dedup();
        for &node in &lost {
            tracing::info!("the operator empties the directory of node {node}");
            self.end(node, Death::Wipe, Duration::MAX);
        }
        if let Some(plan) = plan {
            tracing::info!("the operator goes on without a quorum: {plan:?}");
            self.stage.ledger.borrow_mut().on_recovery(&plan);
            // Keeping them may give an offset a second record, which the history never allows.
            let recovery = self.spawn(async move |stage| {
                workload::connect(stage, 13).await.recover(&plan, Some(Uncommitted::Drop)).await
            });
            if let Err(error) = self.finish(recovery, "the recovery did not end")? {
                tracing::info!("{error}");
            }
        }
        lost.into_iter().for_each(|node| self.start(node));
        Ok(())
    }

    /// Whether the topic is gone, and the status reports a loss in the metadata to explain that.
    fn has_lost_topic(&mut self) -> Outcome<bool> {
        let mut asked = self.spawn(async |stage| {
            let client = workload::connect(stage, 14).await;
            let found = client.describe_topic(TOPIC).await;
            found.is_err_and(|error| error.code() == Some(ErrorCode::UnknownTopic))
                && (client.cluster_status().await)
                    .is_ok_and(|status| status.losses.iter().any(is_of_metadata))
        });
        Ok(self.wait(&mut asked, GRACE)? == Some(true))
    }

    /// Over the budget a stored position may be lost, but not without a report.
    pub(super) fn check_lost_positions(&mut self) -> Outcome {
        let Some(doubt) = self.stage.positions.borrow().doubt.clone() else { return Ok(()) };
        tracing::info!("over the budget, a stored position is in doubt: {doubt}");
        if self.losses()?.iter().any(|loss| loss.topic.is_empty()) {
            return Ok(());
        }
        self.fail(format!("{doubt}, and neither a coordinator nor the metadata reports a loss"))
    }

    /// So may a change of a user.
    pub(super) fn check_lost_users(&mut self) -> Outcome {
        let Some(doubt) = self.stage.users.borrow().doubt.clone() else { return Ok(()) };
        tracing::info!("over the budget, a change of a user is missing: {doubt}");
        if self.losses()?.iter().any(is_of_metadata) {
            return Ok(());
        }
        self.fail(format!("{doubt}, and the metadata reports no loss"))
    }

    fn losses(&mut self) -> Outcome<Vec<Loss>> {
        let asking = self.spawn(async |stage| {
            let client = workload::connect(stage, 17).await;
            workload::persist(stage, || client.cluster_status()).await
        });
        Ok(self.finish(asking, "the status was not given")?.losses)
    }

    fn write_to_new_topic(&mut self) -> Outcome {
        let writing = self.spawn(async |stage| {
            let client = workload::connect(stage, 15).await;
            admin::ensure_topic(stage, &client, "afresh").await;
            let write = || async {
                let producer = client.producer("afresh", ProducerOptions::default()).await?;
                producer.send(Record::new("afresh")).await?.await
            };
            workload::persist(stage, write).await;
        });
        self.finish(writing, "a new topic took no write")
    }

    /// Damage in a log that the workload needs, which no disk can be read up to and past.
    fn unfillable_hole(&self) -> Option<String> {
        let journals = Survey::take(&self.stage).journals;
        self.stage.ledger.borrow().lasting_groups().find_map(|group| {
            let heads = self.stage.disks.iter().map(|disk| StoredLog::of(disk, group).head());
            let heads = Vec::from_iter(heads);
            let best = *heads.iter().max()?;
            let node = (0..heads.len()).find(|&node| {
                let record = journals[node].as_ref().and_then(|j| j.groups.get(&group));
                record.is_some_and(|record| record.state.mark > best)
            })?;
            Some(format!("node {node} has a hole at op {} of group {group}", best.next()))
        })
    }

    /// Compacted records that are damaged in every copy. They stop readers. They excuse writes only
    /// if so many replicas are empty, and have to copy them first, that no quorum is left.
    fn unreadable_base(&self) -> Option<String> {
        let (stage, journals) = (&self.stage, Survey::take(&self.stage).journals);
        let is_unreadable = |group: &GroupId| {
            let holders = journals.iter().zip(stage.disks.iter()).filter(|(journal, _)| {
                journal.as_ref().is_some_and(|journal| journal.groups.contains_key(group))
            });
            let (empty, others): (Vec<_>, Vec<_>) = holders
                .map(|(_, disk)| StoredLog::of(disk, *group))
                .partition(|log| log.head().0 == 0 && log.base.compacted_file.is_none());
            !others.is_empty()
                && others.iter().all(|log| log.base.compacted_file.is_some() && !log.base.is_whole)
                && (stage.written.is_cancelled() || empty.len() >= others.len())
        };
        let group = stage.ledger.borrow().lasting_groups().find(is_unreadable)?;
        Some(format!("group {group} has a hole in its compacted records"))
    }
}

fn is_of_metadata(loss: &Loss) -> bool {
    loss.topic.is_empty() && loss.partition == GroupId::METADATA.partition
}
