//! Whether a group may take the next step of its move, by what its replicas report.

use stamplog_vsr::planted::Bug;
use stamplog_vsr::{Configuration, NodeId, Obstacle, Quorums, Step, Waiver};

use super::Task;
use crate::broker::report::Reports;
use crate::broker::status::why_unavailable;
use crate::error::name_nodes;
use crate::peer::wire::decode_waiver;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Take(Step),
    /// For a copy or an election.
    Wait,
    Stuck(String),
}

/// `is_lost` says whether a newcomer is no longer worth waiting for.
pub(super) fn advance(task: &Task, reports: &Reports, is_lost: impl Fn(NodeId) -> bool) -> Verdict {
    let Task { group, configuration, begin } = task;
    let step = match *begin {
        Some(Err(why)) => return Verdict::Stuck(why.to_owned()),
        Some(Ok(step)) => step,
        None if configuration.is_joint() => Step::Finish,
        None => Step::Join,
    };
    let epochs = || {
        reports.replicas(*group).map(|(_, it)| it.configuration.as_ref().map_or(0, |it| it.epoch))
    };
    // The catalog has moved on since the plan, or has yet to recall what a recovery has lost.
    if epochs().any(|epoch| epoch > configuration.epoch()) {
        return Verdict::Wait;
    }
    if Bug::HastyMove.is_planted() {
        return Verdict::Take(step);
    }
    let (leaving, joining) = task.ends();
    let primary = reports.primary(*group).map(|(_, report)| report);
    let up = configuration.nodes().iter().copied().filter(|&node| reports.is_up(node));
    let has_quorum =
        Quorums::new(configuration, Waiver::default()).is_met(configuration.set_of(up));
    let old_up = configuration.voters().into_iter().filter(|&node| reports.is_up(node)).count();
    // Only the new voters' quorum is missing.
    let is_in_the_way = primary.is_none() && !has_quorum && old_up >= configuration.quorum();
    if begin.is_none() && (is_in_the_way || joining.is_some_and(is_lost)) {
        return Verdict::Take(Step::Abandon);
    }
    let Some(primary) = primary else {
        let electing = Obstacle::Electing.to_string();
        let is_electing = reports.replicas(*group).any(|(_, report)| report.obstacle == electing);
        return match why_unavailable(reports, *group, configuration) {
            Some(why) if !has_quorum || !is_electing => Verdict::Stuck(why),
            _ => Verdict::Wait,
        };
    };
    if let Some(node) = joining.filter(|node| begin.is_none() && primary.behind.contains(&node.0)) {
        return match reports
            .nodes
            .get(&node)
            .and_then(|it| it.as_ref().ok())
            .map(|it| it.problems.first())
        {
            Some(None) => Verdict::Wait,
            Some(Some(why)) => Verdict::Stuck(format!("on node {node}, {why}")),
            None => Verdict::Stuck(format!("node {node} is down")),
        };
    }
    let has_served =
        primary.configuration.as_ref().map_or(0, |it| it.epoch) == configuration.epoch();
    if !has_served {
        return Verdict::Wait;
    }

    // The group must be able to go on where the move leads.
    let mut voters = configuration.next_voters();
    voters.retain(|&node| Some(node) != leaving);
    voters.extend(joining.filter(|_| begin.is_some()));
    let waiver = decode_waiver(primary.remains.and_then(|it| it.waiver)).unwrap_or_default();
    if waiver.is_open() {
        let has_voter = voters.iter().any(|&node| waiver.counts(configuration, node));
        let why = "it goes on without a quorum, on the very node that is to go; replace the lost ones first";
        return if has_voter { Verdict::Take(step) } else { Verdict::Stuck(why.to_owned()) };
    }
    let absent: Vec<_> = voters
        .iter()
        .copied()
        .filter(|it| Some(*it) != joining && primary.behind.contains(&it.0))
        .collect();
    match Configuration::new(0, voters.clone())
        .is_some_and(|next| voters.len() - absent.len() >= next.quorum())
    {
        true => Verdict::Take(step),
        false => Verdict::Stuck(format!("it would have no quorum without {}", name_nodes(&absent))),
    }
}
