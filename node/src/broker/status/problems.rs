//! Puts into words what the nodes' reports show to be wrong.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;

use stamplog_storage::GroupId;
use stamplog_vsr::{Configuration, NodeId};

use crate::broker::report::Reports;
use crate::error::name_nodes;

/// How many runs of partition numbers a problem lists.
const LISTED_RUNS: usize = 8;

pub(super) fn node_problems(reports: &Reports) -> Vec<String> {
    let mut problems = Vec::new();
    for (node, report) in &reports.nodes {
        match report {
            Err(why) if why.is_empty() => problems.push(format!("node {node} is down")),
            Err(why) => problems.push(format!("node {node} is down: {why}")),
            Ok(report) => {
                problems.extend(report.problems.iter().map(|p| format!("node {node}: {p}")));
                let cut_off = report.unreachable.iter().filter(|&&n| reports.is_up(NodeId(n)));
                problems
                    .extend(cut_off.map(|other| format!("node {node} cannot reach node {other}")));
            }
        }
    }
    problems
}

/// Why a group has no confirmed primary, if it has none.
pub(in crate::broker) fn why_unavailable(
    reports: &Reports,
    group: GroupId,
    configuration: &Configuration,
) -> Option<String> {
    if reports.primary(group).is_some() {
        return None;
    }
    let mut down = configuration.voters();
    let (replicas, quorum) = (down.len(), configuration.quorum());
    down.retain(|&node| !reports.is_up(node));
    down.sort();
    let (named, verb) = (name_nodes(&down), if down.len() == 1 { "is" } else { "are" });
    Some(match replicas - down.len() {
        0 if replicas == 1 => format!("its only replica is on {named}, which is down"),
        up if up < quorum => {
            format!(
                "no quorum: it needs {quorum} of its {replicas} replicas, and {named} {verb} down"
            )
        }
        _ => match reports.replicas(group).map(|(_, r)| &r.obstacle).find(|o| !o.is_empty()) {
            Some(obstacle) => obstacle.clone(),
            None => "no primary is confirmed".to_owned(),
        },
    })
}

/// What is wrong with a group, beyond the nodes that it can do without.
pub(super) fn group_problems(
    reports: &Reports,
    group: GroupId,
    configuration: &Configuration,
) -> Vec<String> {
    let mut problems = Vec::from_iter(why_unavailable(reports, group, configuration));
    let primary = reports.primary(group);
    for &node in configuration.nodes().iter().filter(|&&node| reports.is_up(node)) {
        let behind = primary.is_some_and(|(_, report)| report.behind.contains(&node.0));
        match reports.replica(group, node) {
            None => problems.push(format!("node {node} has not opened its replica")),
            Some(report) if !report.problems.is_empty() => {
                problems.extend(report.problems.iter().map(|p| format!("on node {node}, {p}")));
            }
            Some(_) if behind => problems.push(format!("node {node} is catching up")),
            Some(_) => {}
        }
    }
    problems
}

/// The partitions of one topic that have each problem, as runs of numbers.
#[derive(Default)]
pub(super) struct Tally(BTreeMap<String, Vec<RangeInclusive<u32>>>);

impl Tally {
    /// Partitions must come in order.
    pub(super) fn add(&mut self, partition: u32, problems: Vec<String>) {
        for problem in problems {
            let runs = self.0.entry(problem).or_default();
            match runs.last_mut() {
                Some(run) if partition <= run.end() + 1 => *run = *run.start()..=partition,
                _ => runs.push(partition..=partition),
            }
        }
    }

    /// A line for each problem.
    pub(super) fn lines(self, topic: impl Display) -> impl Iterator<Item = String> {
        let line = move |(problem, runs): (String, Vec<_>)| {
            format!("{} of {topic}: {problem}", name_partitions(&runs))
        };
        self.0.into_iter().map(line)
    }
}

fn name_partitions(runs: &[RangeInclusive<u32>]) -> String {
    let size = |runs: &[RangeInclusive<u32>]| -> u32 {
        runs.iter().map(|run| run.end() - run.start() + 1).sum()
    };
    let (listed, rest) = runs.split_at(runs.len().min(LISTED_RUNS));
    let numbers = listed.iter().map(|run| match (run.start(), run.end()) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    });
    let numbers = numbers.collect::<Vec<_>>().join(", ");
    match (size(listed), size(rest)) {
        (1, _) => format!("partition {numbers}"),
        (_, 0) => format!("partitions {numbers}"),
        (_, more) => format!("partitions {numbers} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_with_one_problem_share_a_line_of_bounded_length() {
        let mut tally = Tally::default();
        for partition in 0..10_000 {
            let problems = [
                ("all", true),
                ("one", partition == 7),
                ("runs", [1, 2, 3, 9].contains(&partition)),
                ("spread", partition % 5 == 0),
            ];
            let found = problems.iter().filter(|(_, has)| *has);
            tally.add(partition, found.map(|(name, _)| name.to_string()).collect());
        }
        assert_eq!(
            tally.lines("s/t").collect::<Vec<_>>(),
            [
                "partitions 0-9999 of s/t: all",
                "partition 7 of s/t: one",
                "partitions 1-3, 9 of s/t: runs",
                "partitions 0, 5, 10, 15, 20, 25, 30, 35 and 1992 more of s/t: spread",
            ]
        );
    }
}
