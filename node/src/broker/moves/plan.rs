//! Which replica is to go where.
//!
//! It first gives each group the voters that it is to have, off the nodes that are draining. A
//! rebalance then takes every step that spreads a group over more racks, or else a topic or all
//! replicas more evenly, and last does the same for preferred primaries. Each such step, or pair of
//! steps, lowers a sum of squares, so they come to an end.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stamplog_storage::GroupId;
use stamplog_vsr::{Configuration, NodeId, Step};

use super::Task;

const NO_NODE: &str = "no node that is up can take its replica; start or add one";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Site {
    pub(super) node: NodeId,
    pub(super) rack: String,
    pub(super) is_up: bool,
    pub(super) is_draining: bool,
}

impl Site {
    fn takes_replicas(&self) -> bool {
        self.is_up && !self.is_draining
    }
}

pub(super) struct Need {
    pub(super) group: GroupId,
    pub(super) configuration: Configuration,
    pub(super) replicas: usize,
}

/// How many voters the metadata or a coordinator is to have. They grow only to an odd number, since
/// an even one survives no more failures and needs more nodes to be up.
pub(super) fn internal_replicas(
    sites: &[Site],
    configuration: &Configuration,
    most: usize,
) -> usize {
    let voters = configuration.next_voters();
    let staying = sites.iter().filter(|site| !site.is_draining);
    let usable = staying.clone().filter(|site| site.is_up || voters.contains(&site.node)).count();
    let odd = (usable.clamp(1, most) - 1) | 1;
    odd.max(voters.len()).min(staying.count()).clamp(1, most)
}

/// How much each node has, of one topic and in all.
#[derive(Default)]
struct Counts {
    of_topic: BTreeMap<(u64, NodeId), i64>,
    total: BTreeMap<NodeId, i64>,
}

impl Counts {
    fn get(&self, group: GroupId, node: NodeId) -> (i64, i64) {
        (
            *self.of_topic.get(&(group.topic, node)).unwrap_or(&0),
            *self.total.get(&node).unwrap_or(&0),
        )
    }

    fn shift(&mut self, group: GroupId, from: Option<NodeId>, to: Option<NodeId>) {
        for (node, change) in from.map(|it| (it, -1)).into_iter().chain(to.map(|it| (it, 1))) {
            *self.of_topic.entry((group.topic, node)).or_default() += change;
            *self.total.entry(node).or_default() += change;
        }
    }

    /// Above (0, 0) if a move between these nodes would even things out.
    fn gain(&self, group: GroupId, from: NodeId, to: NodeId) -> (i64, i64) {
        let (from, to) = (self.get(group, from), self.get(group, to));
        (from.0 - to.0 - 1, from.1 - to.1 - 1)
    }
}

pub(super) struct Plan<'a> {
    sites: &'a [Site],
    replicas: Counts,
    primaries: Counts,
}

impl<'a> Plan<'a> {
    /// The next step of each group that needs one. All `needs` are balanced together.
    pub(super) fn make(sites: &'a [Site], needs: Vec<Need>, rebalances: bool) -> Vec<Task> {
        let mut plan = Self { sites, replicas: Counts::default(), primaries: Counts::default() };
        for Need { group, configuration, .. } in &needs {
            let voters = configuration.next_voters();
            plan.primaries.shift(*group, None, voters.first().copied());
            voters.into_iter().for_each(|node| plan.replicas.shift(*group, None, Some(node)));
        }
        let task = |need: &Need, begin| Task {
            group: need.group,
            configuration: need.configuration.clone(),
            begin,
        };
        let (moving, mut resting): (Vec<_>, Vec<_>) =
            needs.iter().partition(|it| it.configuration.is_moving());
        let mut tasks: Vec<_> = moving.into_iter().map(|need| task(need, None)).collect();
        let mut pass =
            |tasks: &mut Vec<Task>,
             next: fn(&mut Self, &Need) -> Option<Result<Step, &'static str>>| {
                resting.retain(|need| {
                    next(&mut plan, need).map(|it| tasks.push(task(need, Some(it)))).is_none()
                });
            };
        pass(&mut tasks, Self::mend);
        if rebalances {
            pass(&mut tasks, |plan, need| plan.spread(need).map(Ok));
            // A move may change the preferred primary.
            if tasks.is_empty() {
                tasks =
                    plan.prefer_all(resting).map(|(need, it)| task(need, Some(Ok(it)))).collect();
            }
        }
        tasks
    }

    /// A voter that is no node of the cluster is as good as dead and draining.
    fn site(&self, node: NodeId) -> Option<&'a Site> {
        self.sites.iter().find(|site| site.node == node)
    }

    /// How many of `voters`, other than `node` and `except`, are in the rack of `node`.
    fn neighbours(&self, voters: &[NodeId], node: NodeId, except: Option<NodeId>) -> i64 {
        let rack = |node| self.site(node).map(|site| &site.rack).filter(|rack| !rack.is_empty());
        let others = voters.iter().filter(|&&other| other != node && Some(other) != except);
        others.filter(|&&other| rack(node).is_some() && rack(other) == rack(node)).count() as i64
    }

    fn outsiders(&self, voters: &[NodeId]) -> impl Iterator<Item = NodeId> {
        let sites = self.sites.iter().filter(|site| site.takes_replicas());
        sites.map(|site| site.node).filter(|node| !voters.contains(node))
    }

    fn begin(&mut self, group: GroupId, leaving: Option<NodeId>, joining: Option<NodeId>) -> Step {
        self.replicas.shift(group, leaving, joining);
        Step::Begin { leaving, joining }
    }

    /// A step towards the right number of voters, of which none is draining.
    fn mend(
        &mut self,
        &Need { group, ref configuration, replicas, .. }: &Need,
    ) -> Option<Result<Step, &'static str>> {
        let voters = configuration.voters();
        let is_draining = |node| self.site(node).is_none_or(|site| site.is_draining);
        let is_down = |node| self.site(node).is_none_or(|site| !site.is_up);
        let cost =
            |node, except| (self.neighbours(&voters, node, except), self.replicas.get(group, node));
        let leaving =
            voters.iter().copied().filter(|&it| is_draining(it) || voters.len() > replicas);
        let leaving = leaving.max_by_key(|&it| (is_draining(it), is_down(it), cost(it, None)));
        if voters.len() > replicas {
            return Some(Ok(self.begin(group, leaving, None)));
        }
        if leaving.is_none() && voters.len() == replicas {
            return None;
        }
        let joining = self.outsiders(&voters).min_by_key(|&node| cost(node, leaving));
        Some(joining.map(|node| self.begin(group, leaving, Some(node))).ok_or(NO_NODE))
    }

    fn spread(&mut self, Need { group, configuration, .. }: &Need) -> Option<Step> {
        let voters = &configuration.voters();
        let swaps =
            self.outsiders(voters).flat_map(|to| voters.iter().map(move |&from| (from, to)));
        let gain = |&(from, to): &(NodeId, NodeId)| {
            let racks =
                self.neighbours(voters, from, None) - self.neighbours(voters, to, Some(from));
            (racks, self.replicas.gain(*group, from, to))
        };
        let (from, to) = swaps.max_by_key(gain).filter(|best| gain(best) > (0, (0, 0)))?;
        Some(self.begin(*group, Some(from), Some(to)))
    }

    /// The voters that could take over from a group's preferred primary, each with that one.
    fn handovers(&self, need: &Need) -> impl Iterator<Item = (NodeId, NodeId)> {
        let voters = need.configuration.voters();
        let from = voters[0];
        let fit = |&it: &NodeId| self.site(it).is_some_and(Site::takes_replicas);
        voters.into_iter().skip(1).filter(fit).map(move |to| (from, to))
    }

    fn best_handover(&self, need: &Need) -> Option<((i64, i64), NodeId, NodeId)> {
        let rated = |(from, to)| (self.primaries.gain(need.group, from, to), from, to);
        self.handovers(need).map(rated).max().filter(|best| best.0 > (0, 0))
    }

    /// The best come first, so that the second half of a detour is taken before the first is undone.
    fn prefer_all<'n>(
        &mut self,
        mut needs: Vec<&'n Need>,
    ) -> impl Iterator<Item = (&'n Need, Step)> {
        needs.sort_by_cached_key(|need| Reverse(self.best_handover(need).map(|best| best.0)));
        let mut steps = Vec::new();
        for &need in &needs {
            if let Some((_, from, to)) = self.best_handover(need) {
                self.primaries.shift(need.group, Some(from), Some(to));
                steps.push((need, to));
            }
        }
        if steps.is_empty() {
            steps.extend(self.detour(&needs));
        }
        steps.into_iter().map(|(need, to)| (need, Step::Prefer(to)))
    }

    /// A handover that gains nothing, to a node that can pass one on to where they are lacking.
    fn detour<'n>(&self, needs: &[&'n Need]) -> Option<(&'n Need, NodeId)> {
        let mut handovers = BTreeMap::new();
        for &need in needs {
            handovers.extend(
                self.handovers(need).map(|(from, to)| ((need.group.topic, from, to), need)),
            );
        }
        handovers.iter().find_map(|(&(topic, from, via), &need)| {
            let mut onward =
                handovers.range((topic, via, NodeId(0))..=(topic, via, NodeId(u32::MAX)));
            let gains =
                onward.any(|(&(.., to), _)| self.primaries.gain(need.group, from, to).0 > 0);
            gains.then_some((need, via))
        })
    }
}

#[cfg(test)]
mod tests;
