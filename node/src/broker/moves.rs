//! The moves that the catalog calls for, and the account of them that any node gives.

mod advance;
mod control;
mod plan;

use stamplog_proto::v1::{Error, ListMovesResponse, Move};
use stamplog_storage::GroupId;
use stamplog_vsr::{Configuration, MAX_REPLICAS, NodeId, Seat, Step};

use super::Broker;
use super::metadata::PATIENCE;
use crate::machine::{COORDINATOR_REPLICAS, Catalog, Topic};
use advance::{Verdict, advance};
use plan::{Need, Plan, Site};

const LISTED: usize = 64;

/// A group that has a move under way, or is to take this step, or needs one that no node can take.
#[derive(Clone)]
struct Task {
    group: GroupId,
    configuration: Configuration,
    begin: Option<Result<Step, &'static str>>,
}

impl Broker {
    fn sites(&self, catalog: &Catalog) -> Vec<Site> {
        let site = |&node: &NodeId| Site {
            node,
            rack: self.context.roster.rack(node),
            is_up: self.is_up(node),
            is_draining: catalog.members().draining.contains(&node),
        };
        self.metadata_configuration(catalog).nodes().iter().map(site).collect()
    }

    /// Those under way come first.
    fn tasks(&self, catalog: &Catalog, sites: &[Site]) -> Vec<Task> {
        let members = catalog.members();
        let rebalances = members.rebalance.is_some();
        let need = |(group, configuration): (GroupId, Configuration), replicas| Need {
            group,
            configuration,
            replicas,
        };
        let internal = |group: (GroupId, Configuration), most| {
            let replicas = plan::internal_replicas(sites, &group.1, most);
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
            kinds.flat_map(|needs| Plan::make(sites, needs, rebalances)).collect();
        tasks.sort_by_key(|task| task.begin.is_some());
        tasks
    }

    /// How many groups have a move under way or to come.
    pub(super) fn count_moves(&self, catalog: &Catalog) -> usize {
        self.tasks(catalog, &self.sites(catalog)).len()
    }

    pub(crate) async fn list_moves(&self) -> Result<ListMovesResponse, Error> {
        let catalog = self.current_catalog(PATIENCE).await?;
        let mut tasks = self.tasks(&catalog, &self.sites(&catalog));
        let remaining = tasks.len() as u32;
        tasks.truncate(LISTED);
        let reports = self.gather_on(tasks.iter().map(|task| task.group)).await;
        let describe = |task: &Task| {
            let (from, to) = task.ends();
            let end_on =
                |node: Option<NodeId>| Some(reports.replica(task.group, node?)?.end_offset);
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
                lag: primary.map(|it| {
                    it.end_offset.saturating_sub(end_on(to).unwrap_or(0).max(it.start_offset))
                }),
                obstacle: match advance(task, catalog.durability(task.group), &reports, |_| false) {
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

    /// The present voters, without the one that goes.
    fn staying(&self) -> Vec<NodeId> {
        let (leaving, mut voters) = (self.ends().0, self.configuration.voters());
        voters.retain(|&node| Some(node) != leaving);
        voters
    }
}
