//! Whether a group may take the next step of its move, by what its replicas report.

use stamplog_proto::peer::{ReplicaReport, Suspicion};
use stamplog_vsr::planted::Bug;
use stamplog_vsr::{Durability, NodeId, Obstacle, Quorums, Step, Waiver};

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

fn epoch_of(report: &ReplicaReport) -> u64 {
    report.configuration.as_ref().map_or(0, |configuration| configuration.epoch)
}

fn waiver_of(report: &ReplicaReport) -> Waiver {
    decode_waiver(report.remains.and_then(|remains| remains.waiver)).unwrap_or_default()
}

/// `is_lost` says whether a newcomer is no longer worth waiting for.
pub(super) fn advance(
    task: &Task,
    durability: Durability,
    reports: &Reports,
    is_lost: impl Fn(NodeId) -> bool,
) -> Verdict {
    let Task { group, configuration, begin } = task;
    let step = match *begin {
        Some(Err(why)) => return Verdict::Stuck(why.to_owned()),
        Some(Ok(step)) => step,
        None if configuration.is_joint() => Step::Finish,
        None => Step::Join,
    };
    // The catalog has moved on since the plan, or has yet to recall what a recovery has lost.
    if reports.replicas(*group).any(|(_, report)| epoch_of(report) > configuration.epoch()) {
        return Verdict::Wait;
    }
    if Bug::HastyMove.is_planted() {
        return Verdict::Take(step);
    }
    let (newcomer, primary) = (task.ends().1.filter(|_| begin.is_none()), reports.primary(*group));
    let up = configuration.nodes().iter().copied().filter(|&node| reports.is_up(node));
    let has_quorum =
        Quorums::new(configuration, Waiver::default()).is_met(configuration.set_of(up));
    let is_hopeless = (primary.is_none() && !has_quorum) || newcomer.is_some_and(is_lost);
    if begin.is_none() && is_hopeless && can_go_back(task, durability, reports) {
        return Verdict::Take(Step::Abandon);
    }
    let Some((leader, primary)) = primary else {
        let electing = Obstacle::Electing.to_string();
        let is_electing = reports.replicas(*group).any(|(_, report)| report.obstacle == electing);
        return match why_unavailable(reports, *group, configuration) {
            Some(why) if !has_quorum || !is_electing => Verdict::Stuck(why),
            _ => Verdict::Wait,
        };
    };
    if let Some(node) = newcomer.filter(|node| primary.behind.contains(&node.0)) {
        let why = why_not_copying(task, reports, node).or(why_not_copying(task, reports, leader));
        return why.map_or(Verdict::Wait, Verdict::Stuck);
    }
    if epoch_of(primary) != configuration.epoch() {
        return Verdict::Wait;
    }
    let why = why_not_there(task, primary).or_else(|| why_leaver_is_needed(task, reports, primary));
    why.map_or(Verdict::Take(step), Verdict::Stuck)
}

/// Whether the old voters could go on by themselves. If not, the newcomer may have the last copy,
/// which abandoning the move would delete.
fn can_go_back(
    Task { group, configuration, .. }: &Task,
    durability: Durability,
    reports: &Reports,
) -> bool {
    let replicas = || reports.replicas(*group).filter(|it| epoch_of(it.1) == configuration.epoch());
    let waiver = replicas().map(|(_, report)| waiver_of(report)).max_by_key(|it| it.recency());
    let remembers = |report: &ReplicaReport| {
        let remains = report.remains.unwrap_or_default();
        // A power cut takes nothing that a `persisted` replica has acknowledged.
        let is_harmless =
            remains.suspicion() == Suspicion::Tail && durability == Durability::Persisted;
        !remains.stalled && (remains.suspicion() == Suspicion::None || is_harmless)
    };
    let voters = configuration.voters();
    let mut sound = replicas().filter(|(node, it)| voters.contains(node) && remembers(it));
    match waiver.filter(|waiver| waiver.is_open()) {
        Some(waiver) => sound.any(|(node, _)| waiver.counts(configuration, node)),
        None => sound.count() >= configuration.quorum(),
    }
}

/// What keeps `node` from sending or taking the log.
fn why_not_copying(task: &Task, reports: &Reports, node: NodeId) -> Option<String> {
    let Some(Ok(whole)) = reports.nodes.get(&node) else {
        return Some(format!("node {node} is down"));
    };
    let why = match reports.replica(task.group, node) {
        Some(report) => report.trouble.as_ref().or(whole.problems.first())?,
        None => whole.problems.first().map_or("the replica is not open yet", String::as_str),
    };
    Some(format!("on node {node}, {why}"))
}

/// Why the group could not go on where the move leads.
fn why_not_there(task: &Task, primary: &ReplicaReport) -> Option<String> {
    let (mut voters, joining, waiver) = (task.staying(), task.ends().1, waiver_of(primary));
    if waiver.is_open() {
        let stays = voters.iter().chain(&joining).any(|&it| waiver.counts(&task.configuration, it));
        let why = "it goes on without a quorum, on the very node that is to go; replace the lost ones first";
        return (!stays).then(|| why.to_owned());
    }
    let all = voters.len() + usize::from(joining.is_some());
    voters.retain(|node| primary.behind.contains(&node.0));
    (2 * voters.len() >= all)
        .then(|| format!("it would have no quorum without {}", name_nodes(&voters)))
}

/// A replica with a hole votes like any other, but the one that is to go may be all that can fill it.
/// A hole of its own changes nothing, since nobody knows how far the holes reach.
fn why_leaver_is_needed(task: &Task, reports: &Reports, primary: &ReplicaReport) -> Option<String> {
    let report = |node| reports.replica(task.group, node);
    let (leaving, joining) = task.ends();
    let leaving = leaving.filter(|&node| reports.is_up(node))?;
    let is_wiped =
        |it: &ReplicaReport| it.remains.unwrap_or_default().suspicion() == Suspicion::Wiped;
    // A newcomer is judged once it has its copy.
    if (task.begin.is_some() && joining.is_some()) || report(leaving).is_some_and(is_wiped) {
        return None;
    }
    let mut staying = task.staying();
    staying.extend(joining);
    let is_sound = |&node: &NodeId| {
        report(node).is_some_and(|it| !it.has_hole) && !primary.behind.contains(&node.0)
    };
    if staying.iter().any(is_sound) {
        return None;
    }
    let why = staying.iter().find_map(|&node| why_not_copying(task, reports, node));
    let why = why.as_deref().unwrap_or("the others are catching up");
    Some(format!("node {leaving} may have the only sound replica: {why}"))
}

#[cfg(test)]
mod tests {
    use stamplog_proto::peer::{Remains, ReportResponse};
    use stamplog_storage::GroupId;
    use stamplog_vsr::Durability::{Persisted, Replicated};
    use stamplog_vsr::{Configuration, Incarnation};

    use super::*;
    use crate::cluster::{configuration_to_wire, group_to_wire};

    fn answer(task: &Task, report: ReplicaReport) -> ReportResponse {
        let configuration = Some(configuration_to_wire(&task.configuration));
        let report =
            ReplicaReport { group: Some(group_to_wire(task.group)), configuration, ..report };
        ReportResponse { replicas: vec![report], ..Default::default() }
    }

    /// The verdict on a move from node 0 to node 1, if they say this. One that says nothing is lost.
    fn verdict(durability: Durability, said: [Option<ReplicaReport>; 2]) -> Verdict {
        let step = Step::Begin { leaving: Some(NodeId(0)), joining: Some(NodeId(1)) };
        let first = Configuration::new(0, vec![NodeId(0)]).unwrap();
        let configuration = first.after(step, 1, false, Incarnation(1)).unwrap();
        let task = Task { group: GroupId::METADATA, configuration, begin: None };
        let answers = said.map(|it| it.map(|it| answer(&task, it)).ok_or_else(String::new));
        let reports = Reports::of([NodeId(0), NodeId(1)].into_iter().zip(answers));
        advance(&task, durability, &reports, |it| !reports.is_up(it))
    }

    fn replica(suspicion: Suspicion) -> ReplicaReport {
        let remains = Remains { suspicion: suspicion.into(), ..Remains::default() };
        ReplicaReport { remains: Some(remains), ..ReplicaReport::default() }
    }

    #[test]
    fn a_newcomer_gets_its_vote_only_once_the_primary_vouches_for_it() {
        let verdict = |behind| {
            let primary = ReplicaReport { leads: true, behind, ..replica(Suspicion::None) };
            verdict(Replicated, [Some(primary), Some(replica(Suspicion::None))])
        };
        assert_eq!(verdict(vec![1]), Verdict::Wait);
        assert_eq!(verdict(vec![]), Verdict::Take(Step::Join));
    }

    fn with_hole(has_hole: bool) -> ReplicaReport {
        let trouble = has_hole.then(|| "a hole".to_owned());
        ReplicaReport { has_hole, trouble, ..replica(Suspicion::None) }
    }

    #[test]
    fn the_only_sound_replica_stays() {
        let verdict =
            |old, new| verdict(Persisted, [Some(ReplicaReport { leads: true, ..old }), Some(new)]);
        let why = "node 0 may have the only sound replica: on node 1, a hole";
        let full = ReplicaReport { trouble: Some("no space".to_owned()), ..with_hole(false) };
        for old in [with_hole(false), with_hole(true), full.clone()] {
            assert_eq!(verdict(old, with_hole(true)), Verdict::Stuck(why.to_owned()));
        }
        for (old, new) in [
            (with_hole(true), with_hole(false)),
            (with_hole(false), full),
            (replica(Suspicion::Wiped), with_hole(true)),
        ] {
            assert_eq!(verdict(old, new), Verdict::Take(Step::Join));
        }
    }

    #[test]
    fn only_a_current_replica_or_a_lost_node_lets_a_move_go_on_beside_holes() {
        // Node 0 is to go, and has not opened its replica. Of the others, only node 3 has no hole.
        let step = Step::Begin { leaving: Some(NodeId(0)), joining: None };
        let verdict = |is_up: bool, behind| {
            let configuration = Configuration::new(0, (0..4).map(NodeId).collect()).unwrap();
            let task = Task { group: GroupId::METADATA, configuration, begin: Some(Ok(step)) };
            let primary = ReplicaReport { leads: true, behind, ..with_hole(true) };
            let staying =
                [primary, with_hole(true), with_hole(false)].map(|it| Ok(answer(&task, it)));
            let leaving = is_up.then(ReportResponse::default).ok_or_else(String::new);
            let reports = Reports::of((0..).map(NodeId).zip([leaving].into_iter().chain(staying)));
            advance(&task, Persisted, &reports, |_| false)
        };
        let why = "node 0 may have the only sound replica: on node 1, a hole";
        assert_eq!(verdict(true, vec![3]), Verdict::Stuck(why.to_owned()));
        assert_eq!(verdict(true, vec![]), Verdict::Take(step));
        assert_eq!(verdict(false, vec![3]), Verdict::Take(step));
    }

    #[test]
    fn a_move_is_abandoned_only_if_the_newcomer_cannot_have_the_last_copy() {
        let abandons = |durability, old: Option<Suspicion>| match verdict(
            durability,
            [old.map(replica), None],
        ) {
            Verdict::Stuck(_) => false,
            Verdict::Take(Step::Abandon) => true,
            other => panic!("{other:?}"),
        };
        assert!(abandons(Replicated, Some(Suspicion::None)));
        assert!(abandons(Persisted, Some(Suspicion::Tail)));
        assert!(!abandons(Replicated, Some(Suspicion::Tail)));
        assert!(!abandons(Persisted, Some(Suspicion::Wiped)));
        assert!(!abandons(Persisted, None));
    }
}
