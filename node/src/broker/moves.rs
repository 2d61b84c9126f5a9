//! The controller's work of moving replicas, and the account of it that any node gives.
//!
//! The catalog holds only what is wanted and how far each group is. Every round plans afresh from
//! that, so the next controller goes on where a crash has left off.

mod advance;
mod plan;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use stamplog_proto::peer::member_change::Change;
use stamplog_proto::peer::{BeginMove, GroupStep, Steps, group_step};
use stamplog_proto::v1::{Error, ListMovesResponse, Move};
use stamplog_storage::GroupId;
use stamplog_vsr::{Configuration, MAX_REPLICAS, NodeId, Seat, Step};
use tokio::time::{Instant, sleep, sleep_until};

use super::Broker;
use super::metadata::PATIENCE;
use crate::config::TICK;
use crate::machine::{COORDINATOR_REPLICAS, Catalog, Topic};
use crate::peer::wire::group_to_wire;
use advance::{Verdict, advance};
use plan::{Need, Plan, Site};

/// Each step is a view change, which syncs the log. More at once would lengthen all those pauses.
const AT_ONCE: usize = 16;
/// How long a group that cannot go on leaves its turn to others.
const DEFERRAL: Duration = Duration::from_secs(1);
/// A newcomer that is down for this long is replaced. A restart takes less.
const NEWCOMER_PATIENCE: Duration = Duration::from_secs(10);
const LISTED: usize = 64;

/// A group that has a move under way, or is to take this step, or needs one that no node can take.
struct Task {
    group: GroupId,
    configuration: Configuration,
    begin: Option<Result<Step, &'static str>>,
}

/// What the controller remembers. Losing it only costs time.
#[derive(Default)]
struct Memory {
    deferred: BTreeMap<GroupId, Instant>,
    down_since: BTreeMap<NodeId, Instant>,
}

impl Broker {
    /// Runs for as long as the node.
    pub(crate) async fn move_replicas(self: Arc<Self>) {
        let (mut memory, mut idle_at) = (Memory::default(), None);
        let mut changes = self.context.catalog.subscribe();
        loop {
            let catalog = changes.borrow_and_update().clone();
            let state = self
                .led(GroupId::METADATA)
                .ok()
                .map(|_| (catalog.end_offset(), self.sites(&catalog)));
            if state.is_some() && state != idle_at {
                match self.move_on(&catalog, &mut memory).await {
                    Ok(true) => idle_at = state,
                    Ok(false) => {}
                    Err(error) => tracing::debug!("the moves have to wait: {}", error.message),
                }
                if idle_at.as_ref().is_none_or(|(offset, _)| *offset != catalog.end_offset()) {
                    sleep(TICK).await;
                    continue;
                }
            }
            sleep_until(self.context.next_beat()).await;
        }
    }

    /// One round. Says whether nothing is left to do.
    async fn move_on(&self, catalog: &Catalog, memory: &mut Memory) -> Result<bool, Error> {
        let (now, sites) = (Instant::now(), self.sites(catalog));
        memory.deferred.retain(|_, until| *until > now);
        let down = sites.iter().filter(|site| !site.is_up).map(|site| site.node);
        memory.down_since =
            down.map(|it| (it, *memory.down_since.get(&it).unwrap_or(&now))).collect();
        let mut tasks = self.tasks(catalog, &memory.deferred.keys().copied().collect());
        self.conclude(catalog, tasks.is_empty() && memory.deferred.is_empty()).await?;
        if tasks.is_empty() {
            let members = catalog.members();
            return Ok(memory.deferred.is_empty()
                && members.draining.is_empty()
                && members.rebalance.is_none());
        }
        tasks.retain(|task| {
            !memory.deferred.contains_key(&task.group) && !matches!(task.begin, Some(Err(_)))
        });
        tasks.truncate(AT_ONCE);
        if tasks.is_empty() {
            sleep(DEFERRAL / 4).await;
            return Ok(false);
        }

        let reports = self.gather_on(tasks.iter().map(|task| task.group)).await;
        let is_lost = |node| {
            catalog.members().draining.contains(&node)
                || memory
                    .down_since
                    .get(&node)
                    .is_some_and(|since| now - *since >= NEWCOMER_PATIENCE)
        };
        let mut steps = Vec::new();
        for task in &tasks {
            match advance(task, &reports, is_lost) {
                Verdict::Take(step) => steps.push(self.to_command(task, step)),
                Verdict::Wait => {}
                Verdict::Stuck(_) => _ = memory.deferred.insert(task.group, now + DEFERRAL),
            }
        }
        if !steps.is_empty() {
            self.change_members(0, Change::Steps(Steps { steps })).await?;
        }
        Ok(false)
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

    fn sites(&self, catalog: &Catalog) -> Vec<Site> {
        let site = |&node: &NodeId| Site {
            node,
            rack: self.context.roster.rack(node),
            is_up: self.is_up(node),
            is_draining: catalog.members().draining.contains(&node),
        };
        self.metadata_configuration(catalog).nodes().iter().map(site).collect()
    }

    /// Those under way come first. No step is planned for the `pinned` groups.
    fn tasks(&self, catalog: &Catalog, pinned: &BTreeSet<GroupId>) -> Vec<Task> {
        let (sites, members) = (self.sites(catalog), catalog.members());
        let rebalances = members.rebalance.is_some();
        let need = |(group, configuration): (GroupId, Configuration), replicas| Need {
            group,
            configuration,
            replicas,
            is_pinned: pinned.contains(&group),
        };
        let internal = |group: (GroupId, Configuration), most| {
            let replicas = plan::internal_replicas(&sites, &group.1, most);
            need(group, replicas)
        };
        let mut groups = self.internal_groups(catalog).into_iter();
        let metadata = groups.next().map(|group| internal(group, MAX_REPLICAS));
        let coordinators = groups.map(|group| internal(group, COORDINATOR_REPLICAS)).collect();
        let mut partitions = Vec::new();
        if rebalances || !members.draining.is_empty() || !catalog.topics().all(|it| it.is_as_made())
        {
            let of = |topic: &Topic, group: GroupId| {
                need((group, topic.configuration(group.partition)), topic.replicas as usize)
            };
            partitions
                .extend(catalog.topics().flat_map(|it| it.groups().map(|group| of(it, group))));
        }
        let kinds = [Vec::from_iter(metadata), coordinators, partitions].into_iter();
        let mut tasks: Vec<_> =
            kinds.flat_map(|needs| Plan::make(&sites, needs, rebalances)).collect();
        tasks.sort_by_key(|task| task.begin.is_some());
        tasks
    }

    /// How many groups have a move under way or to come.
    pub(super) fn count_moves(&self, catalog: &Catalog) -> usize {
        self.tasks(catalog, &BTreeSet::new()).len()
    }

    pub(crate) async fn list_moves(&self) -> Result<ListMovesResponse, Error> {
        let catalog = self.current_catalog(PATIENCE).await?;
        let mut tasks = self.tasks(&catalog, &BTreeSet::new());
        let remaining = tasks.len() as u32;
        tasks.truncate(LISTED);
        let reports = self.gather_on(tasks.iter().map(|task| task.group)).await;
        let describe = |task: &Task| {
            let (from, to) = task.ends();
            let end_on = |node| {
                reports.replicas(task.group).find(|it| Some(it.0) == node).map(|it| it.1.end_offset)
            };
            let primary =
                reports.primary(task.group).map(|(_, report)| report).filter(|_| to.is_some());
            Move {
                topic: catalog
                    .with_id(task.group.topic)
                    .map(|it| it.name.to_string())
                    .unwrap_or_default(),
                partition: task.group.partition,
                from_node: from.map(|node| node.0),
                to_node: to.map(|node| node.0),
                has_begun: task.begin.is_none(),
                lag: primary.map_or(0, |it| {
                    it.end_offset.saturating_sub(end_on(to).unwrap_or(0).max(it.start_offset))
                }),
                obstacle: match advance(task, &reports, |_| false) {
                    Verdict::Stuck(why) => why,
                    _ => String::new(),
                },
            }
        };
        Ok(ListMovesResponse {
            moves: tasks.iter().map(describe).collect(),
            remaining,
            draining: catalog.members().draining.iter().map(|node| node.0).collect(),
            rebalancing: catalog.members().rebalance.is_some(),
        })
    }
}

impl Task {
    /// The node that goes, and the one that comes.
    fn ends(&self) -> (Option<NodeId>, Option<NodeId>) {
        let seated = |seat| self.configuration.seated(seat).next();
        match self.begin {
            Some(Ok(Step::Begin { leaving, joining })) => (leaving, joining),
            _ => (seated(Seat::Leaving), seated(Seat::Joining)),
        }
    }
}
