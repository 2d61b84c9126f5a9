//! The controller's work of moving replicas.
//!
//! The catalog holds only what is wanted and how far each group is. Every plan is made afresh from
//! that, so the next controller goes on where a crash has left off.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use stamplog_proto::peer::member_change::Change;
use stamplog_proto::peer::{BeginMove, GroupStep, Steps, group_step};
use stamplog_proto::v1::Error;
use stamplog_storage::GroupId;
use stamplog_vsr::{NodeId, Seat, Step};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Site, Task, Verdict, advance};
use crate::broker::Broker;
use crate::cluster::group_to_wire;
use crate::config::TICK;
use crate::machine::Catalog;

/// Each step is a view change, which syncs the log. More at once would lengthen all those pauses.
const AT_ONCE: usize = 16;
/// How long a group that cannot go on is left alone.
const DEFERRAL: Duration = Duration::from_millis(500);
/// A plan looks at every partition, so it serves this long while it has work left.
const PLAN_LIFE: Duration = Duration::from_secs(2);
/// A newcomer that is down for this long is replaced. A restart takes less.
const NEWCOMER_PATIENCE: Duration = Duration::from_secs(10);

/// What the controller remembers. Losing it only costs time.
#[derive(Default)]
struct Agenda {
    tasks: Vec<Task>,
    /// What they were planned for: the nodes, and the rebalance.
    aims: (Vec<Site>, Option<u64>),
    /// The catalog's end offset then, and the time.
    planned: Option<(u64, Instant)>,
    /// When each group was last found unable to go on.
    stuck: BTreeMap<GroupId, Instant>,
    down_since: BTreeMap<NodeId, Instant>,
}

impl Agenda {
    /// Those under way come first. Those that are stuck take turns, and hold no other's place.
    fn due(&self, now: Instant) -> Vec<Task> {
        let stuck_at = |task: &Task| self.stuck.get(&task.group).copied();
        let is_due = |task: &&Task| stuck_at(task).is_none_or(|at| now - at >= DEFERRAL);
        let mut due: Vec<_> = self.tasks.iter().filter(is_due).collect();
        due.retain(|task| !matches!(task.begin, Some(Err(_))));
        due.sort_by_key(|task| stuck_at(task));
        let (moving, waiting): (Vec<_>, Vec<_>) =
            due.into_iter().partition(|it| it.begin.is_none());
        let busy = moving.iter().filter(|task| stuck_at(task).is_none()).count().min(2 * AT_ONCE);
        let waiting = waiting.into_iter().take(AT_ONCE.saturating_sub(busy));
        moving.into_iter().take(busy + AT_ONCE).chain(waiting).cloned().collect()
    }
}

impl Broker {
    /// Runs for as long as the node.
    pub(crate) async fn move_replicas(self: Arc<Self>) {
        let mut agenda = Agenda::default();
        loop {
            let outcome = match self.led(GroupId::METADATA) {
                Ok(_) => self.move_on(&mut agenda).await,
                Err(_) => Ok(false),
            };
            match outcome {
                Ok(true) => sleep(TICK).await,
                Ok(false) => sleep_until(self.context.next_beat()).await,
                Err(error) => {
                    tracing::debug!("the moves have to wait: {}", error.message);
                    agenda.planned = None;
                    sleep(TICK).await;
                }
            }
        }
    }

    /// One round. Says whether any group was due.
    async fn move_on(&self, agenda: &mut Agenda) -> Result<bool, Error> {
        let (now, catalog) = (Instant::now(), self.catalog());
        self.update(agenda, &catalog, now).await?;
        let tasks = agenda.due(now);
        let reports = self.gather_on(tasks.iter().map(|task| task.group)).await;
        let is_lost = |node| {
            catalog.members().draining.contains(&node)
                || agenda
                    .down_since
                    .get(&node)
                    .is_some_and(|since| now - *since >= NEWCOMER_PATIENCE)
        };
        let mut steps = Vec::new();
        for task in &tasks {
            agenda.stuck.remove(&task.group);
            match advance(task, catalog.durability(task.group), &reports, is_lost) {
                Verdict::Take(step) => steps.push(self.to_command(task, step)),
                Verdict::Wait => {}
                Verdict::Stuck(_) => _ = agenda.stuck.insert(task.group, now),
            }
        }
        if !steps.is_empty() {
            self.change_members(0, Change::Steps(Steps { steps })).await?;
        }
        Ok(!tasks.is_empty())
    }

    /// Brings the tasks up to `catalog`, or plans new ones.
    async fn update(
        &self,
        agenda: &mut Agenda,
        catalog: &Catalog,
        now: Instant,
    ) -> Result<(), Error> {
        let aims = (self.sites(catalog), catalog.members().rebalance);
        let down = aims.0.iter().filter(|site| !site.is_up).map(|site| site.node);
        agenda.down_since =
            down.map(|it| (it, *agenda.down_since.get(&it).unwrap_or(&now))).collect();
        let planned = agenda.planned.filter(|_| agenda.aims == aims);
        if planned.is_some_and(|(offset, _)| offset == catalog.end_offset()) {
            return Ok(());
        }
        if planned.is_some_and(|(_, at)| now - at < PLAN_LIFE) {
            // A later task's group cannot have changed, since it has not had its turn.
            let mut followed = 0;
            agenda.tasks.retain_mut(|task| {
                followed += usize::from(!agenda.stuck.contains_key(&task.group));
                followed > 4 * AT_ONCE || task.follow(catalog)
            });
            if agenda.tasks.iter().any(|task| !matches!(task.begin, Some(Err(_)))) {
                return Ok(());
            }
        }
        (agenda.tasks, agenda.aims) = (self.tasks(catalog, &aims.0), aims);
        agenda.planned = Some((catalog.end_offset(), now));
        let kept =
            agenda.tasks.iter().filter_map(|it| Some((it.group, *agenda.stuck.get(&it.group)?)));
        agenda.stuck = kept.collect();
        self.conclude(catalog, agenda.tasks.is_empty()).await
    }

    /// Removes the nodes that are drained, and ends the rebalance if all `is_done`.
    async fn conclude(&self, catalog: &Catalog, is_done: bool) -> Result<(), Error> {
        let metadata = self.metadata_configuration(catalog);
        for &node in &catalog.members().draining {
            if metadata.member(node).is_some_and(|member| member.seat == Seat::Observer)
                && catalog.configurations().all(|(_, group)| group.member(node).is_none())
            {
                self.change_members(0, Change::Remove(self.context.roster.removed(node))).await?;
                tracing::info!("node {node} is decommissioned");
            }
        }
        if let Some(began) = catalog.members().rebalance.filter(|_| is_done) {
            self.change_members(0, Change::Rebalanced(began)).await?;
            tracing::info!("the cluster is balanced");
        }
        Ok(())
    }

    fn to_command(&self, task: &Task, step: Step) -> GroupStep {
        let (from, to) = task.ends();
        let incarnation =
            |node: Option<NodeId>| node.map_or(0, |it| self.context.roster.incarnation(it).0);
        let (what, epoch) = (self.context.describe(task.group), task.configuration.epoch());
        tracing::debug!(group = %task.group, ?step, "a move goes on");
        let step = match step {
            Step::Join => group_step::Step::Join(true),
            Step::Prefer(node) => group_step::Step::Prefer(node.0),
            Step::Finish => {
                let nodes: Vec<_> =
                    task.configuration.next_voters().iter().map(|it| it.0).collect();
                tracing::info!(group = %task.group, "{what} moves to the nodes {nodes:?}");
                group_step::Step::Finish(incarnation(from))
            }
            Step::Abandon => {
                tracing::warn!(group = %task.group, "gave up a move of {what}, since a node that it needs is down or leaving");
                group_step::Step::Abandon(incarnation(to))
            }
            _ => group_step::Step::Begin(BeginMove {
                leaving: from.map(|it| it.0),
                joining: to.map(|it| it.0),
            }),
        };
        GroupStep { group: Some(group_to_wire(task.group)), epoch, step: Some(step) }
    }
}

impl Task {
    /// Takes in the steps that its group has taken. False once nothing is left of it.
    fn follow(&mut self, catalog: &Catalog) -> bool {
        match catalog.configuration(self.group) {
            Some(now) if now.epoch() > self.configuration.epoch() => {
                (self.configuration, self.begin) = (now, None);
                self.configuration.is_moving()
            }
            now => now.is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use stamplog_vsr::Configuration;

    use super::*;

    #[test]
    fn any_number_of_stuck_groups_lets_the_others_have_their_turn() {
        let task = |partition| Task {
            group: GroupId { topic: 1, partition },
            configuration: Configuration::new(0, vec![NodeId(0)]).unwrap(),
            begin: Some(Ok(Step::Prefer(NodeId(0)))),
        };
        let (mut agenda, mut now) = (Agenda::default(), Instant::now());
        agenda.tasks = (0..1000).map(task).collect();
        for _ in 0..1000_usize.div_ceil(AT_ONCE) {
            let due = agenda.due(now);
            assert_eq!(due.len(), AT_ONCE);
            agenda.stuck.extend(due.iter().map(|task| (task.group, now)));
            now += TICK;
        }
        assert_eq!(agenda.stuck.len(), 1000);
    }
}
